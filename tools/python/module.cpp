// The Python package: the library's calls on NumPy arrays. docs/other-languages.md shows them.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <mutex>

#include "arrays.hpp"
#include "llmcore/llmcore.hpp"

namespace llmcore::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using Ids = std::vector<std::int32_t>;

/// A name, a ggml type, or a layout file: as its text, its contents or its path.
using FormatArgument = std::variant<std::string, std::uint32_t, nb::dict, Path>;

Format format_of(const FormatArgument& format) {
  if (const auto* type = std::get_if<std::uint32_t>(&format)) return take(Format::from_ggml_id(*type));
  if (const auto* path = std::get_if<Path>(&format)) return take(layout_from_file(path->string()));
  const auto* layout = std::get_if<nb::dict>(&format);
  const auto text = layout ? nb::cast<std::string>(nb::module_::import_("json").attr("dumps")(*layout))
                           : std::get<std::string>(format);
  if (text.ends_with(".json")) return take(layout_from_file(text));
  return take(text.find('{') == std::string::npos ? Format::from_name(text) : layout_from_json(text));
}

Format format_with_rows(const FormatArgument& argument) {
  const Format format = format_of(argument);
  if (format.row_scaled())
    refuse(std::string(format.name()) +
           " keeps its scales apart from its rows, so it has no array of blocks");
  return format;
}

/// An array of blocks as a matrix.
struct Blocks {
  Input<std::uint8_t> bytes;
  /// Of the values.
  Shape shape;
  MatrixView view;

  /// Plain numbers may also come in their own type, as gguf-py gives them.
  Blocks(const ArrayLike& given, const FormatArgument& argument) {
    const Format format = format_with_rows(argument);
    nb::object array = numpy("asarray")(given);
    const nb::object type = array.attr("dtype");
    const std::string name =
        nb::cast<std::string>(type.attr("kind")) + std::to_string(8 * nb::cast<int>(type.attr("itemsize")));
    if (name == format.name() && nb::cast<bool>(type.attr("isnative")))
      array = numpy("ascontiguousarray")(array).attr("view")("u1");
    bytes = input<std::uint8_t>(array);
    shape = shape_of(bytes);
    if (shape.back() % format.block_bytes() != 0) {
      refuse("a row of " + std::to_string(shape.back()) + " bytes is not whole blocks of " +
             std::to_string(format.block_bytes()));
    }
    shape.back() = shape.back() / format.block_bytes() * format.block_elements();
    view = {format, rows_of(shape), shape.back(), std::as_bytes(span_of(bytes))};
  }
};

Precision precision_of(std::string_view name) {
  if (name == "exact") return Precision::exact;
  if (name != "high" && name != "fast") refuse("the precision must be 'exact', 'high' or 'fast'");
  return name == "high" ? Precision::high : Precision::fast;
}

std::shared_ptr<Executor> pool_of(std::size_t threads) {
  return threads == 1 ? nullptr : take(make_thread_pool(threads));
}

/// Kept, for its plans.
const Backend& calling_thread() {
  static const Backend& backend = *new Backend(take(Backend::cpu()));
  return backend;
}

/// An object for one thread at a time, which Python's threads may share once the lock is released.
template <typename T>
struct Exclusive {
  T object;
  std::mutex mutex{};

  template <typename Work>
  auto with(const Work& work) {
    const std::lock_guard lock(mutex);
    return work(object);
  }
};

void bind_formats(nb::module_& module) {
  module.def("formats", [] {
    std::vector<std::string_view> names;
    for (const NamedFormat& named : named_formats()) names.push_back(named.name);
    return names;
  });
  module.def(
      "dequantize",
      [](const ArrayLike& given, const FormatArgument& format) {
        const Blocks blocks(given, format);
        const Backend& backend = calling_thread();
        return filled<float>(blocks.shape,
                             [&](std::span<float> values) { return backend.decode(blocks.view, values); });
      },
      "blocks"_a, "format"_a, "The exact values of uint8 blocks, whose last extent is a row's bytes.");
  module.def(
      "quantize",
      [](const ArrayLike& given, const FormatArgument& argument,
         const std::optional<ArrayLike>& given_importances, std::size_t threads) {
        const Input<float> values = input<float>(given);
        const Input<float> importances =
            given_importances ? input<float>(*given_importances) : Input<float>();
        const Format format = format_with_rows(argument);
        Shape shape = shape_of(values);
        const std::size_t columns = std::exchange(shape.back(), format.row_bytes(shape.back()));
        const std::shared_ptr<Executor> pool = pool_of(threads);
        const EncodeOptions options{pool.get(),
                                    given_importances ? span_of(importances) : std::span<const float>()};
        return filled<std::uint8_t>(shape, [&](std::span<std::uint8_t> blocks) {
          return encode(format, rows_of(shape), columns, span_of(values), std::as_writable_bytes(blocks),
                        options);
        });
      },
      "values"_a, "format"_a, nb::kw_only(), "importances"_a = nb::none(), "threads"_a = 1,
      "The inverse of dequantize. `importances` weigh the error of each column.");
}

void bind_files(nb::module_& module) {
  const auto names = [](const TensorFile& file) {
    std::vector<std::string_view> found;
    for (const StoredTensor& tensor : file.tensors()) found.push_back(tensor.name);
    return found;
  };
  const auto shape = [](const TensorFile& file, std::string_view name) {
    const std::vector<std::uint64_t>& extents = take(file.tensor(name))->shape;
    return Shape(extents.begin(), extents.end());
  };
  nb::class_<TensorFile>(module, "TensorFile",
                         "The tensors of a GGUF or safetensors file, or of a folder, by name.")
      .def("keys", names)
      .def("__iter__",
           [=](const TensorFile& file) {
             return nb::typed<nb::iterator, std::string>(nb::iter(nb::cast(names(file))));
           })
      .def("__len__", [](const TensorFile& file) { return file.tensors().size(); })
      .def("__contains__",
           [](const TensorFile& file, std::string_view name) { return file.find(name) != nullptr; })
      .def(
          "__getitem__",
          [=](const TensorFile& file, std::string_view name) {
            const Backend& backend = calling_thread();
            return filled<float>(shape(file, name), [&](std::span<float> values) {
              return decode_tensor(backend, file, name, values);
            });
          },
          "name"_a, "The tensor's values, with any scale of its own applied.")
      .def(
          "shape",
          [=](const TensorFile& file, std::string_view name) {
            return nb::typed<nb::tuple, int, nb::ellipsis>(nb::cast(shape(file, name)));
          },
          "name"_a)
      .def(
          "type", [](const TensorFile& file, std::string_view name) { return take(file.tensor(name))->type; },
          "name"_a)
      .def(
          "blocks",
          [=](const TensorFile& file, std::string_view name) {
            const MatrixView view = take(file.matrix(name));
            if (!view.factors.empty())
              refuse(std::string(name) +
                     " has a scale apart from its blocks; index the file, or prepare it by name");
            Shape extents = shape(file, name);
            if (extents.empty() || view.format.row_scaled()) {
              extents = {view.bytes.size()};
            } else {
              extents.back() = view.format.row_bytes(view.columns);
            }
            return Array<const std::uint8_t>(view.bytes.data(), extents.size(), extents.data());
          },
          "name"_a, nb::rv_policy::reference_internal,
          "The stored bytes of each row, read-only and not copied. They keep the file open.");
  module.def(
      "open", [](const Path& path) { return unlocked([&] { return TensorFile::open(path.string()); }); },
      "path"_a);
}

struct PreparedMatrix {
  Backend backend;
  Matrix matrix;
};

void bind_products(nb::module_& module) {
  nb::class_<PreparedMatrix>(module, "Matrix", "Weights that a backend has prepared.")
      .def_prop_ro("shape",
                   [](const PreparedMatrix& w) { return std::tuple(w.matrix.rows(), w.matrix.columns()); })
      .def_prop_ro("nbytes", [](const PreparedMatrix& w) { return w.matrix.owned_bytes(); })
      .def(
          "matmul",
          [](const PreparedMatrix& w, const ArrayLike& given, std::string_view precision) {
            const Input<float> x = input<float>(given);
            Shape shape = shape_of(x);
            if (std::exchange(shape.back(), w.matrix.rows()) != w.matrix.columns())
              refuse("expected vectors of " + std::to_string(w.matrix.columns()) + " values");
            const Precision wanted = precision_of(precision);
            return filled<float>(
                shape, [&](std::span<float> y) { return w.backend.matmul(w.matrix, span_of(x), y, wanted); });
          },
          "x"_a, "precision"_a = "high", "x @ weights.T");
  nb::class_<Backend>(module, "Backend",
                      "A device: 'cpu', 'vulkan' or 'metal'. With 0 threads, it takes all processors.")
      .def(
          "__init__",
          [](Backend* backend, std::string_view name, std::size_t threads) {
            new (backend) Backend(take(Backend::open(name, {pool_of(threads)})));
          },
          "name"_a = "cpu", "threads"_a = 1)
      .def_prop_ro("name", [](const Backend& backend) { return backend.info().name; })
      .def(
          "prepare",
          [](const Backend& backend, const TensorFile& file, std::string_view name) {
            return PreparedMatrix{backend, unlocked([&] { return prepare_tensor(backend, file, name); })};
          },
          "file"_a, "name"_a)
      .def(
          "prepare",
          [](const Backend& backend, const ArrayLike& given, const FormatArgument& format) {
            const Blocks blocks(given, format);
            return PreparedMatrix{backend, unlocked([&] { return backend.prepare(blocks.view); })};
          },
          "blocks"_a, "format"_a);
}

struct ModelScorer : Exclusive<Scorer> {
  std::size_t vocab_size = 0;
};

void bind_scorer(nb::module_& module) {
  nb::class_<ModelScorer>(module, "Scorer",
                          "A model's log-probabilities, in nats. It keeps the positions of earlier calls.")
      .def(
          "__init__",
          [](ModelScorer* scorer, const Path& path, const std::optional<Backend>& backend,
             std::string_view precision, bool typing) {
            const SentenceModelOptions options{backend, precision_of(precision)};
            const SentenceModel model =
                unlocked([&] { return SentenceModel::load_file(path.string(), options); });
            new (scorer)
                ModelScorer{{take(Scorer::create(model, {typing ? ScoreRules::typing() : ScoreRules{}}))},
                            model.config().vocab_size};
          },
          "model"_a, nb::kw_only(), "backend"_a = nb::none(), "precision"_a = "high", "typing"_a = false)
      .def_ro("vocab_size", &ModelScorer::vocab_size)
      .def(
          "score",
          [](ModelScorer& scorer, const std::string& context, const std::vector<std::string>& texts) {
            return filled<double>({texts.size()}, [&](std::span<double> scores) {
              return scorer.with([&](Scorer& s) { return s.score(context, texts, scores); });
            });
          },
          "context"_a, "texts"_a, "For a model with a token for each character.")
      .def(
          "score_ids",
          [](ModelScorer& scorer, const ArrayLike& given_context, const std::vector<ArrayLike>& given_texts) {
            const Ids context = integers(given_context);
            std::vector<Ids> texts;
            for (const ArrayLike& text : given_texts) texts.push_back(integers(text));
            return filled<double>({texts.size()}, [&](std::span<double> scores) {
              return scorer.with([&](Scorer& s) { return s.score_ids(context, texts, scores); });
            });
          },
          "context"_a, "texts"_a)
      .def(
          "next_log_probabilities",
          [](ModelScorer& scorer, const ArrayLike& given) {
            const Ids ids = integers(given);
            return filled<float>({scorer.vocab_size}, [&](std::span<float> values) {
              return scorer.with([&](Scorer& s) { return s.next_log_probabilities(ids, values); });
            });
          },
          "ids"_a);
}

void bind_drafter(nb::module_& module) {
  using Shared = Exclusive<Drafter>;
  using DraftLists = std::tuple<Ids, std::vector<float>, Ids>;
  nb::class_<DraftTable>(module, "DraftTable")
      .def(
          "__init__",
          [](DraftTable* table, const Path& path) {
            new (table) DraftTable(unlocked([&] { return DraftTable::open(path.string()); }));
          },
          "path"_a);
  nb::class_<DraftMemory>(module, "DraftMemory", "What finished requests leave for later ones.")
      .def(
          "__init__",
          [](DraftMemory* memory, std::size_t vocab_size, std::size_t limit) {
            new (memory) DraftMemory(take(DraftMemory::create({vocab_size, limit})));
          },
          "vocab_size"_a, "memory_limit"_a = DraftMemoryOptions{}.memory_limit)
      .def(
          "remember",
          [](DraftMemory& memory, const ArrayLike& given_prompt, const ArrayLike& given_output) {
            const Ids prompt = integers(given_prompt), output = integers(given_output);
            unlocked([&] { return memory.remember(prompt, output); });
          },
          "prompt"_a, "output"_a);
  nb::class_<Shared>(module, "Drafter", "Guesses how one request goes on.")
      .def(
          "__init__",
          [](Shared* drafter, const std::optional<DraftTable>& table,
             const std::optional<DraftMemory>& memory, std::optional<std::size_t> max_tokens,
             std::optional<double> theta, bool tree) {
            new (drafter) Shared{take(Drafter::create(
                {.table = table, .max_tokens = max_tokens, .theta = theta, .tree = tree, .memory = memory}))};
          },
          "table"_a = nb::none(), nb::kw_only(), "memory"_a = nb::none(), "max_tokens"_a = nb::none(),
          "theta"_a = nb::none(), "tree"_a = false)
      .def(
          "append",
          [](Shared& drafter, const ArrayLike& given) {
            const Ids tokens = integers(given);
            unlocked([&] { return drafter.with([&](Drafter& d) { return d.append(tokens); }); });
          },
          "tokens"_a)
      .def(
          "truncate",
          [](Shared& drafter, std::size_t length) { drafter.with([&](Drafter& d) { d.truncate(length); }); },
          "length"_a)
      .def(
          "draft",
          [](Shared& drafter) {
            const auto lists = [](Drafter& d) -> Result<DraftLists> {
              const Result<Draft> draft = d.draft();
              if (!draft) return draft.error();
              const auto list = [](auto span) { return std::vector(span.begin(), span.end()); };
              return DraftLists{list(draft->tokens), list(draft->probabilities), list(draft->parents)};
            };
            return unlocked([&] { return drafter.with(lists); });
          },
          "The tokens, their probabilities, and the index of the token that each follows, or -1.");
}

void bind_engram(nb::module_& module) {
  nb::class_<EngramHasher>(module, "EngramHasher", "The hash of an Engram layout file.")
      .def(
          "__init__",
          [](EngramHasher* hasher, const Path& path) {
            const OwnedEngramLayout layout = unlocked([&] { return engram_layout_from_file(path.string()); });
            new (hasher) EngramHasher(take(EngramHasher::create(layout.view())));
          },
          "path"_a)
      .def(
          "hash",
          [](const EngramHasher& hasher, const ArrayLike& given, const ArrayLike& mask) {
            const Ids tokens = integers(given);
            const std::vector alive = integers<std::uint8_t>(mask);
            return filled<std::uint32_t>({tokens.size(), hasher.layout().layers, hasher.layout().columns()},
                                         [&](std::span<std::uint32_t> ids) {
                                           EngramHistory history;
                                           return hasher.hash(history, tokens, ids, alive);
                                         });
          },
          "tokens"_a, "mask"_a = nb::tuple(),
          "The row ids of a sequence, as [token, layer, column]. A 0 in `mask` is a dead position.");
  nb::class_<EngramModel>(module, "EngramModel", "The hash and the tables of a GGUF model.")
      .def(
          "__init__",
          [](EngramModel* model, const Path& path) {
            new (model) EngramModel(unlocked([&] { return EngramModel::open(path.string()); }));
          },
          "path"_a)
      .def_prop_ro("hasher", &EngramModel::hasher)
      .def(
          "read",
          [](const EngramModel& model, const ArrayLike& given) {
            const Input<std::uint32_t> row_ids = input<std::uint32_t>(given);
            Shape shape = shape_of(row_ids);
            const Shape token{model.layout().layers, model.layout().columns()};
            if (shape.size() < 3 || !std::equal(token.begin(), token.end(), shape.end() - 2))
              refuse("expected the ids of whole tokens, as [token, " + std::to_string(token[0]) + ", " +
                     std::to_string(token[1]) + "]");
            shape.push_back(model.width());
            return filled<float>(
                shape, [&](std::span<float> values) { return model.read(span_of(row_ids), values); });
          },
          "row_ids"_a, "The values of the rows that `hasher.hash` names.");
}

}  // namespace
}  // namespace llmcore::python

NB_MODULE(_llmcore, module) {
  using namespace llmcore::python;
  nanobind::set_leak_warnings(false);  // A daemon thread may hold objects at exit.
  module.attr("version") = llmcore::version;
  for (const auto bind : {bind_formats, bind_files, bind_products, bind_scorer, bind_drafter, bind_engram})
    bind(module);
}
