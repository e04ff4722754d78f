#include <map>

#include "base/error.hpp"
#include "describe_engram.hpp"
#include "draft_support.hpp"
#include "io/file_kind.hpp"
#include "io/system/file.hpp"
#include "io/system/path.hpp"
#include "sentence_models.hpp"
#include "support/console.hpp"
#include "support/facts.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "support/tensors.hpp"

namespace llmcore::cli {
namespace {

struct Description {
  std::vector<Fact> facts{};
  std::vector<Fact> metadata{};
  /// A draft table has none.
  std::optional<TensorFile> file{};
};

/// A tokenizer's lists run to megabytes, so long lists are shown by their first items.
JsonValue json_of(const GgufValue& value, std::size_t most_items) {
  switch (value.type()) {
    case GgufType::boolean: return take(value.as<bool>());
    case GgufType::string: return take(value.as<std::string>());
    case GgufType::f32:
    case GgufType::f64: return take(value.as<double>());
    case GgufType::u64: return take(value.as<std::uint64_t>());
    case GgufType::array: break;
    default: return take(value.as<std::int64_t>());
  }
  JsonValue::array_t items;
  for (const GgufValue& item : take(value.items(most_items))) items.push_back(json_of(item, most_items));
  if (value.size() <= most_items) return items;
  return {{"length", value.size()}, {"first", std::move(items)}};
}

Fact fact_of(const GgufValue& value) {
  constexpr std::size_t most_items = 64;
  constexpr std::size_t most_items_for_people = 4;
  if (value.type() == GgufType::string) return fact(value.key(), take(value.as<std::string>()));
  const std::string text = value.type() == GgufType::f32 ? formatted("{}", take(value.as<float>()))
                                                         : json_text(json_of(value, most_items_for_people));
  return {value.key(), json_of(value, most_items), text};
}

void append(std::vector<Fact>& facts, const std::vector<Fact>& more) {
  facts.insert(facts.end(), more.begin(), more.end());
}

std::vector<Fact> totals(std::span<const StoredTensor> tensors) {
  std::uint64_t values = 0;
  std::uint64_t bytes = 0;
  std::size_t unsized = 0;
  std::map<std::string, std::size_t> types;
  for (const StoredTensor& tensor : tensors) {
    values += tensor.rows * tensor.columns;
    bytes += tensor.size_is_exact ? tensor.size : 0;
    unsized += tensor.size_is_exact ? 0 : 1;
    ++types[tensor.type];
  }
  JsonValue::object_t counts;
  std::vector<std::string> words;
  for (const auto& [type, count] : types) {
    counts.emplace_back(type, count);
    words.push_back(formatted("{} {}", count, type));
  }
  return {fact("tensor_count", tensors.size()),
          {"types", counts, joined(words)},
          fact("values", values),
          {"tensor_bytes", bytes,
           formatted("{}{}", size_text(bytes),
                     unsized == 0 ? "" : formatted(", without the {} of unknown type", unsized))}};
}

Description describe_gguf(const GgufFile& file) {
  Description description{{fact("kind", "GGUF"), fact("version", file.version()),
                           fact("alignment", file.alignment()), fact("shards", file.shard_paths().size())}};
  append(description.facts, describe_engram(file));
  for (const GgufValue& value : file.metadata()) description.metadata.push_back(fact_of(value));
  return description;
}

Description describe_safetensors(const SafetensorsFile& file) {
  const auto model = take(SentenceModel::summarize(file));
  Description description{{fact("kind", model ? "sentence model" : "safetensors")}};
  if (model) {
    append(description.facts, describe_sentence_model(*model));
    return description;
  }
  for (const auto& entry : file.metadata()) description.metadata.push_back(fact(entry.key, entry.value));
  return description;
}

double bits_per_weight(std::uint64_t bytes, std::uint64_t values) {
  return 8 * static_cast<double>(bytes) / static_cast<double>(values);
}

/// The bits are those of the quantized weights, with their scales, zeros and tables.
Description describe_quantized(const TensorFile& file) {
  std::uint64_t values = 0;
  std::uint64_t bytes = 0;
  for (const StoredTensor& tensor : file.tensors()) {
    if (!tensor.is_composite) continue;
    take(file.composite(tensor.name));
    values += tensor.rows * tensor.columns;
    bytes += tensor.size;
  }
  Description description{{fact("kind", "quantized safetensors"), fact("family", file.quantization()),
                           fact("shards", file.safetensors().size())}};
  if (values == 0) return description;
  const double bits = bits_per_weight(bytes, values);
  description.facts.push_back({"bits_per_weight", bits, formatted("{:.3f}", bits)});
  return description;
}

Description describe_tensors(const TensorFile& file) {
  Description description =
      !file.quantization().empty() ? describe_quantized(file) : within(file.name(), [&] {
        if (file.gguf()) return describe_gguf(*file.gguf());
        if (file.safetensors().size() == 1 &&
            (file.paths().size() == 1 || !file.paths()[1].ends_with(".index.json")))
          return describe_safetensors(file.safetensors()[0]);
        return Description{{fact("kind", "safetensors index"), fact("shards", file.safetensors().size())}};
      });
  append(description.facts, totals(file.tensors()));
  description.file = file;
  return description;
}

/// `input` keeps the bytes of a pipe, which the description borrows.
Description describe(const std::string& path, std::shared_ptr<InputBytes>& input) {
  if (path.ends_with(".index.json") || is_folder(path)) return describe_tensors(take(TensorFile::open(path)));
  input = std::make_shared<InputBytes>(path, [](std::span<const std::byte> start) {
    require_kind(start,
                 {FileKind::gguf, FileKind::safetensors, FileKind::shard_index, FileKind::draft_table});
  });
  if (kind_of_file(input->start()) == FileKind::draft_table) {
    Description description{{fact("kind", "draft table")}};
    append(description.facts, describe_draft_table(load_draft_table(input)));
    return description;
  }
  return describe_tensors(take(input->can_be_reopened()
                                   ? TensorFile::open(path)
                                   : TensorFile::from_bytes(input->map(), input->name())));
}

JsonValue object_of(const std::vector<Fact>& facts) {
  JsonValue::object_t object;
  for (const Fact& item : facts) object.emplace_back(item.key, item.json);
  return object;
}

void print_description_json(const Description& description) {
  JsonValue object = object_of(description.facts);
  if (description.file) {
    object["metadata"] = object_of(description.metadata);
    JsonValue& tensors = object["tensors"] = JsonValue::array();
    for (const StoredTensor& t : description.file->tensors()) {
      JsonValue tensor{{"name", t.name},     {"type", t.type},
                       {"shape", t.shape},   {"shard", t.shard},
                       {"offset", t.offset}, {"bytes", t.size_is_exact ? JsonValue(t.size) : nullptr}};
      if (t.is_composite) tensor["bits_per_weight"] = bits_per_weight(t.size, t.rows * t.columns);
      if (!t.problem.empty()) tensor["problem"] = t.problem;
      tensors.push_back(std::move(tensor));
    }
  }
  print(json_text(object));
}

/// The first `length` characters of `text` as a terminal shows it.
std::string shortened(std::string_view text, std::size_t length) {
  const std::string shown = printable(text.substr(0, 4 * length + 4));
  std::string_view rest = shown;
  for (std::size_t i = 0; i < length && !rest.empty(); ++i) pop_code_point(rest);
  return rest.empty() ? shown : formatted("{}...", shown.substr(0, shown.size() - rest.size()));
}

void print_facts(const std::vector<Fact>& facts, std::size_t longest_text) {
  Table table({{}, {}});
  for (const Fact& item : facts) table.add({item.key, shortened(item.text, longest_text)});
  table.print();
}

void print_tables(const Description& description) {
  print_facts(description.facts, 2000);
  if (!description.metadata.empty()) {
    print("");
    print_facts(description.metadata, 100);
  }
  if (!description.file || description.file->tensors().empty()) return;
  Table table({{"tensor"}, {"type"}, {"shape", Align::right}, {"size", Align::right}, {}});
  for (const StoredTensor& t : description.file->tensors()) {
    table.add({t.name, t.type, shape_text(t.shape),
               formatted("{}{}", t.size_is_exact ? "" : "at most ", size_text(t.size)),
               t.is_composite ? formatted("{:.3f} bits a weight", bits_per_weight(t.size, t.rows * t.columns))
                              : t.problem});
  }
  print("");
  table.print();
}

int run_info(const Arguments& arguments) {
  std::shared_ptr<InputBytes> input;
  (arguments.has("--json") ? print_description_json : print_tables)(describe(arguments.operands()[0], input));
  return 0;
}

const Registration info_command({
    .name = "info",
    .summary = "Describe a GGUF, safetensors, sentence-model or draft-table file",
    .usage = "FILE [--json]",
    .details = "Shapes are shown outermost first, so a matrix is ROWSxCOLS.",
    .example = "llmcore info tests/fixtures/scorer/demo.safetensors",
    .least_operands = 1,
    .most_operands = 1,
    .options = {json_option},
    .run = run_info,
});

}  // namespace
}  // namespace llmcore::cli
