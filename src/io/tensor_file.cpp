#include "llmcore/io/tensor_file.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/arithmetic.hpp"
#include "io/checkpoints/checkpoint.hpp"
#include "io/file_kind.hpp"
#include "io/json.hpp"
#include "io/names.hpp"
#include "io/system/file.hpp"
#include "io/system/path.hpp"
#include "quant/lowering.hpp"

namespace llmcore {
namespace {

constexpr std::size_t piece_bytes = std::size_t{8} << 20;
static_assert(piece_bytes >= BlockLayout::max_block_bytes &&
              TensorFile::piece_values >= BlockLayout::max_elements);

/// Quantized models of many experts list several hundred thousand tensors.
constexpr std::uint64_t max_index_bytes = std::uint64_t{128} << 20;
constexpr std::uint64_t max_config_bytes = std::uint64_t{32} << 20;
constexpr JsonLimits index_limits{.compounds = 2 * GgufFile::max_tensors};

StoredTensor stored(const auto& tensor, std::string type, std::vector<std::uint64_t> shape,
                    std::size_t shard) {
  return {.name = tensor.name,
          .type = std::move(type),
          .format = tensor.problem.empty() ? tensor.format : std::nullopt,
          .problem = tensor.problem,
          .shape = std::move(shape),
          .rows = tensor.rows(),
          .columns = tensor.columns(),
          .shard = shard,
          .offset = tensor.offset,
          .size = tensor.size};
}

StoredTensor stored(const checkpoints::Weight& weight) {
  StoredTensor tensor{.name = weight.name,
                      .type = weight.type,
                      .format = Format(),
                      .shape = weight.shape,
                      .rows = 1,
                      .columns = weight.shape.back(),
                      .shard = weight.codes.tensor->shard,
                      .offset = weight.codes.tensor->offset,
                      .is_composite = true};
  for (std::size_t i = 0; i + 1 < weight.shape.size(); ++i) tensor.rows *= weight.shape[i];
  for (const StoredTensor* part : weight.tensors) tensor.size += part->size;
  return tensor;
}

/// A broken link counts, as a model's cache may lack the file that it leads to.
bool is_listed(const std::string& path) { return path_exists(path) || os::is_link(path); }

/// The file in a Hugging Face folder that holds or lists its tensors.
std::string weights_in(const std::string& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (std::string path = path_in(folder, name); is_listed(path)) return path;
  }
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (path_exists(path_in(folder, name)))
      fail(ErrorCode::unsupported, "{} has {}, but only model.safetensors can be read", quoted(folder), name);
  }
  fail(ErrorCode::not_found, "{} is a directory without model.safetensors or model.safetensors.index.json",
       quoted(folder));
}

}  // namespace

class TensorFile::State {
 public:
  explicit State(std::string opened) : name(std::move(opened)), label(printable(name)) {}

  void add_container(const std::string& path, const std::shared_ptr<const InputBytes>& input) {
    const FileKind kind = kind_of_file(input->start());
    if (kind == FileKind::gguf) {
      add_gguf(path, input);
    } else if (kind == FileKind::safetensors) {
      add_safetensors(path, input, [](const std::string&) { return true; });
    } else {
      add_index(path);
    }
    within(label, [&] { index = index_tensors(tensors); });
  }

  /// Puts the weights of a quantized folder in the place of their tensors.
  void join_weights(const std::string& folder) {
    parts_ = std::exchange(tensors, {});
    const auto json = [&](const std::string& file) {
      std::optional<Json> parsed;
      const std::string path = path_in(folder, file);
      if (!is_listed(path)) return parsed;
      read_json_file(
          path, max_config_bytes, [&](const Json& value) { parsed = value; }, index_limits);
      paths.push_back(path);
      return parsed;
    };
    checkpoint = within(printable(folder), [&] {
      return checkpoints::recognize({json, parts_, [&](std::string_view part) { return index.find(part); },
                                     [&](const StoredTensor& part) { return copy_of(part); }});
    });
    std::set<const StoredTensor*> replaced;
    std::map<const StoredTensor*, const checkpoints::Weight*> by_codes;
    for (const checkpoints::Weight& weight : checkpoint.weights) {
      replaced.insert(weight.tensors.begin(), weight.tensors.end());
      replaced.insert(index.find(weight.name));
      by_codes[weight.codes.tensor] = weights_[weight.name] = &weight;
    }
    for (const StoredTensor& part : parts_) {
      if (by_codes.contains(&part)) tensors.push_back(stored(*by_codes[&part]));
      if (!replaced.contains(&part)) tensors.push_back(part);
    }
    if (checkpoint.weights.empty()) parts_ = {};
    within(label, [&] { index = index_tensors(tensors); });
  }

  void add_raw(const std::string& path, const Format& format, std::uint64_t rows, std::uint64_t columns,
               std::optional<std::uint64_t> offset) {
    // An offset may lead past a header on purpose.
    raw_ = std::make_shared<InputBytes>(path, [&](std::span<const std::byte> start) {
      if (offset.value_or(0) == 0 || kind_of_file(start) == FileKind::foreign)
        require_headerless(start,
                           "a raw matrix has no header, so save an array with its `tofile`, or name a tensor "
                           "in place of a format and a shape");
    });
    within(label, [&] {
      if (columns % format.block_elements() != 0) {
        fail(ErrorCode::invalid_argument, "{} columns are not a multiple of {}'s block of {}", columns,
             format.name(), format.block_elements());
      }
      const auto size = format.matrix_bytes(rows, columns);
      if (!size) fail(ErrorCode::limit_exceeded, "the size of a {}x{} matrix overflows", rows, columns);
      const std::uint64_t available = raw_->size() - std::min(raw_->size(), offset.value_or(0));
      if (*size > available || offset > raw_->size() || (!offset && *size < available)) {
        if (!offset) refuse_lookalike(raw_->start());
        fail(ErrorCode::invalid_data, "a {}x{} {} matrix has {} bytes, but the file has {}{}", rows, columns,
             format.name(), *size, available,
             offset              ? formatted(" after offset {}", *offset)
             : *size < available ? "; if it is only a part of the file, give its offset"
                                 : "");
      }
      tensors = {{.name = path,
                  .type = std::string(format.name()),
                  .format = format,
                  .shape = {rows, columns},
                  .rows = rows,
                  .columns = columns,
                  .offset = offset.value_or(0),
                  .size = *size}};
    });
    paths = {path};
    index = index_tensors(tensors);
  }

  const StoredTensor& usable(std::string_view tensor) const {
    return within(label, [&]() -> const StoredTensor& { return decodable(index.at(tensor)); });
  }

  const StoredTensor& single(const StoredTensor& tensor) const {
    if (!tensor.is_composite) return tensor;
    fail(ErrorCode::unsupported, "{}: tensor {} is a composite of several, so it has no bytes of its own",
         label, quoted(tensor.name));
  }

  CompositeView composite(const StoredTensor& tensor) const {
    if (!tensor.is_composite)
      fail(ErrorCode::invalid_argument, "{}: tensor {} is no composite", label, quoted(tensor.name));
    return checked_view(tensor, [&](const StoredTensor& part) { return view(part).bytes; });
  }

  /// Reads the codes as they are needed, where rows lie apart.
  void decode_pieces(const StoredTensor& tensor, Range rows,
                     const std::function<void(const MatrixView&)>& use) const {
    const StoredTensor& codes = *weights_.at(tensor.name)->codes.tensor;
    std::vector<std::vector<std::byte>> terms;
    Lowering lowering(checked_view(tensor, [&](const StoredTensor& part) {
      return &part == &codes ? std::span<const std::byte>() : terms.emplace_back(copy_of(part));
    }));
    const std::size_t step = round_up(divide_up(piece_values / 4, tensor.columns), Lowering::band_rows);
    Range window{0, 0};
    std::vector<std::byte> bytes;
    std::vector<float> values;
    for (Range band{0, rows.begin}; band.end < rows.end;) {
      band = {band.end, std::min(rows.end, (band.end / step + 1) * step)};
      if (const Range needed = lowering.code_window(band, codes.size); needed != window) {
        window = needed;
        bytes.resize(window.size());
        read(codes, window.begin, bytes);
        lowering.set_code_window(window.begin, bytes);
      }
      values.resize(band.size() * tensor.columns);
      lowering.decode(band, values.data());
      for (std::span<const float> rest = values; !rest.empty();) {
        const std::size_t left_in_row = (rest.size() - 1) % tensor.columns + 1;
        const std::size_t width = std::min(left_in_row, piece_values);
        const std::size_t height = width == tensor.columns ? std::min(rest.size(), piece_values) / width : 1;
        use({Format(), height, width, std::as_bytes(rest.first(height * width))});
        rest = rest.subspan(height * width);
      }
    }
  }

  MatrixView view(const StoredTensor& tensor) const {
    if (!raw_) return take(gguf ? gguf->matrix(tensor.name) : safetensors[tensor.shard].matrix(tensor.name));
    return {*tensor.format, tensor.rows, tensor.columns, raw_->map().subspan(tensor.offset, tensor.size)};
  }

  void read(const StoredTensor& tensor, std::uint64_t offset, std::span<std::byte> out) const {
    if (raw_) return raw_->read_part(tensor, offset, out);
    take(gguf ? gguf->read(tensor.name, offset, out)
              : safetensors[tensor.shard].read(tensor.name, offset, out));
  }

  /// Either the columns are all of them, or there is one row.
  MatrixView read_piece(const StoredTensor& tensor, Range rows, Range columns,
                        std::vector<std::byte>& bytes) const {
    const Format& format = *tensor.format;
    bytes.resize(*format.matrix_bytes(rows.size(), columns.size()));
    std::span<std::byte> rest = bytes;
    const auto append = [&](std::uint64_t offset, std::size_t count) {
      read(tensor, offset, rest.first(count));
      rest = rest.subspan(count);
    };
    append(rows.begin * format.row_bytes(tensor.columns) + format.row_bytes(columns.begin),
           rows.size() * format.row_bytes(columns.size()));
    if (const RowScaledLayout* layout = format.row_scaled()) {
      const std::size_t scale = layout->scale.bytes();
      append(layout->row_scales_offset(tensor.rows, tensor.columns) + rows.begin * scale,
             rows.size() * scale);
      if (layout->column_field)
        append(layout->column_field_offset(tensor.rows, tensor.columns) + 2 * columns.begin, rest.size());
    }
    return {format, rows.size(), columns.size(), bytes};
  }

  std::string name;
  std::string label;
  std::vector<std::string> paths;
  std::optional<GgufFile> gguf;
  std::vector<SafetensorsFile> safetensors;
  std::vector<StoredTensor> tensors;
  NameIndex<StoredTensor> index;
  checkpoints::Checkpoint checkpoint;

 private:
  std::vector<std::byte> copy_of(const StoredTensor& tensor) const {
    std::vector<std::byte> bytes(tensor.size);
    read(tensor, 0, bytes);
    return bytes;
  }

  CompositeView checked_view(
      const StoredTensor& tensor,
      const std::function<std::span<const std::byte>(const StoredTensor&)>& bytes_of) const {
    const checkpoints::Weight& weight = *weights_.at(tensor.name);
    const CompositeView joined = weight.view(bytes_of);
    if (const Result<void> valid = detail::validate_composite(joined, weight.codes.tensor->size); !valid) {
      const auto& groups = weight.group_of_column;
      fail(ErrorCode::invalid_data, "{}: tensor {}{}: {}", label, quoted(tensor.name),
           groups ? formatted(" with {}", quoted(groups->tensor->name)) : "", valid.error().message);
    }
    return joined;
  }

  void add_gguf(const std::string& path, const std::shared_ptr<const InputBytes>& input) {
    gguf = GgufFile({&input, 1});
    for (const std::string& shard : gguf->shard_paths()) paths.push_back(shard.empty() ? path : shard);
    tensors.reserve(gguf->tensors().size());
    for (const GgufTensor& t : gguf->tensors()) {
      const std::string type = t.format ? std::string(t.format->name()) : formatted("type {}", t.ggml_id);
      tensors.push_back(stored(t, type, {t.extents.rbegin(), t.extents.rend()}, t.shard));
      tensors.back().size_is_exact = t.format.has_value();
    }
  }

  void add_safetensors(const std::string& path, const std::shared_ptr<const InputBytes>& input,
                       const std::function<bool(const std::string& name)>& wanted) {
    safetensors.push_back(SafetensorsFile(input));
    for (const SafetensorsTensor& t : safetensors.back().tensors()) {
      const bool is_named = t.format && !t.dtype.starts_with("F8") && t.format->name() != "custom";
      if (wanted(t.name))
        tensors.push_back(
            stored(t, is_named ? std::string(t.format->name()) : t.dtype, t.shape, paths.size()));
    }
    paths.push_back(path);
  }

  /// Where two shards hold a name, the index says which counts.
  void add_index(const std::string& path) {
    std::map<std::string, std::string> shard_of;
    std::map<std::string, std::size_t> shards;
    const auto read_map = [&](const Json& json) {
      for (const auto& [tensor, shard] : json["weight_map"].members()) {
        if (!stays_inside(shard.string()))
          shard.refuse(formatted("the shard {} is outside the index's folder", quoted(shard.string())));
        shards[shard_of[tensor] = normal_path(shard.string())];
      }
    };
    read_json_file(path, max_index_bytes, read_map, index_limits);
    for (auto& [shard, position] : shards) {
      const std::string shard_path = path_in(parent_of(path), shard);
      position = safetensors.size();
      add_safetensors(shard_path, std::make_shared<InputBytes>(InputFile(shard_path)),
                      [&, &file = shard](const std::string& tensor) {
                        return shard_of.try_emplace(tensor, file).first->second == file;
                      });
    }
    for (const auto& [tensor, shard] : shard_of) {
      if (safetensors[shards[shard]].find_tensor(tensor)) continue;
      fail(ErrorCode::invalid_data, "{}: tensor {} is missing from its shard {}", printable(path),
           quoted(tensor), quoted(shard));
    }
    paths.push_back(path);
  }

  std::shared_ptr<const InputBytes> raw_;
  /// The tensors of a quantized folder as they are stored, and its weights by name.
  std::vector<StoredTensor> parts_;
  std::map<std::string_view, const checkpoints::Weight*> weights_;
};

Result<TensorFile> TensorFile::open(const std::string& path) {
  return guarded("", [&] {
    const std::string file = path != "-" && is_folder(path) ? weights_in(path) : path;
    const auto input = std::make_shared<InputBytes>(file, [&](std::span<const std::byte> start) {
      const FileKind kind = kind_of_file(start);
      const bool is_index =
          kind == FileKind::shard_index || (kind != FileKind::foreign && file.ends_with(".index.json"));
      if (!is_index || !is_regular_file(file) || file == "-")
        require_kind(start, {FileKind::gguf, FileKind::safetensors});
    });
    const auto state = std::make_shared<State>(input->name());
    state->add_container(file, input);
    if (file != path && !state->gguf) state->join_weights(path);
    return TensorFile(state);
  });
}

Result<TensorFile> TensorFile::from_bytes(std::span<const std::byte> bytes, const std::string& name) {
  return guarded("", [&] {
    const auto state = std::make_shared<State>(name);
    within(state->label, [&] { require_kind(bytes, {FileKind::gguf, FileKind::safetensors}); });
    state->add_container("", std::make_shared<InputBytes>(bytes, name));
    return TensorFile(state);
  });
}

Result<TensorFile> TensorFile::open_raw(const std::string& path, const Format& format, std::uint64_t rows,
                                        std::uint64_t columns, std::optional<std::uint64_t> offset) {
  return guarded("", [&] {
    take(detail::validate_format(format));
    const auto state = std::make_shared<State>(input_name(path));
    state->add_raw(path, format, rows, columns, offset);
    return TensorFile(state);
  });
}

const std::string& TensorFile::name() const { return state_->name; }
const std::vector<std::string>& TensorFile::paths() const { return state_->paths; }
const GgufFile* TensorFile::gguf() const { return state_->gguf ? &*state_->gguf : nullptr; }
std::span<const SafetensorsFile> TensorFile::safetensors() const { return state_->safetensors; }
const std::string& TensorFile::quantization() const { return state_->checkpoint.family; }
std::span<const StoredTensor> TensorFile::tensors() const { return state_->tensors; }
const StoredTensor* TensorFile::find(std::string_view name) const { return state_->index.find(name); }

Result<const StoredTensor*> TensorFile::tensor(std::string_view name) const {
  return guarded("", [&] { return &state_->usable(name); });
}

Result<MatrixView> TensorFile::matrix(std::string_view name) const {
  return guarded("", [&] { return state_->view(state_->single(state_->usable(name))); });
}

Result<CompositeView> TensorFile::composite(std::string_view name) const {
  return guarded("", [&] { return state_->composite(state_->usable(name)); });
}

Result<void> TensorFile::read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
  return guarded("", [&] { state_->read(state_->single(state_->index.at(name)), offset, out); });
}

Result<void> TensorFile::for_each_piece(std::string_view name, Range rows,
                                        const std::function<void(const MatrixView&)>& use) const {
  return guarded("", [&] {
    const StoredTensor& tensor = state_->usable(name);
    if (rows.end == Range::to_end) rows.end = tensor.rows;
    if (rows.begin > rows.end || rows.end > tensor.rows) {
      fail(ErrorCode::invalid_argument, "{}: tensor {}: rows {}:{} are out of range: the matrix has {}",
           state_->label, quoted(name), rows.begin, rows.end, tensor.rows);
    }
    if (tensor.columns == 0 || rows.size() == 0) return;
    if (tensor.is_composite) return state_->decode_pieces(tensor, rows, use);
    const std::span<const float> factors = gguf() ? take(gguf()->factors(name)) : std::span<const float>();
    const std::size_t run = tensor.rows / std::max<std::size_t>(factors.size(), 1);  // rows with one factor
    const Format& format = *tensor.format;
    const std::size_t blocks =
        std::min(piece_values / format.block_elements(), piece_bytes / format.block_bytes());
    const std::size_t values = blocks * format.block_elements();
    const std::size_t column_step = std::min<std::uint64_t>(tensor.columns, values);
    std::vector<std::byte> bytes;
    for (std::size_t row = rows.begin, end = 0; row < rows.end; row = end) {
      end = std::min({row + values / column_step, rows.end, (row / run + 1) * run});
      for (std::size_t column = 0; column < tensor.columns; column += column_step) {
        const Range columns{column, std::min<std::uint64_t>(column + column_step, tensor.columns)};
        MatrixView piece = state_->read_piece(tensor, {row, end}, columns, bytes);
        if (!factors.empty()) piece.factors = factors.subspan(row / run, 1);
        use(piece);
      }
    }
  });
}

}  // namespace llmcore
