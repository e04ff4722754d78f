#include <algorithm>
#include <initializer_list>
#include <numeric>
#include <string>

#include "base/error.hpp"
#include "engram/owned_layout.hpp"
#include "io/names.hpp"

namespace llmcore {
namespace {

/// The keys of a convention, without the architecture before them. One that it does not store is empty.
struct Convention {
  std::string_view name{};
  std::string_view layer_ids{};
  std::string_view max_order{};  ///< Without these three, the shape is DeepSeek V4.1's.
  std::string_view heads{};
  std::string_view width{};
  std::string_view multipliers{};
  std::string_view moduli{};
  std::string_view column_starts{};
  std::string_view token_map{};
  std::string_view pad_id{};
  std::string_view pad_token{};  ///< Has yet to go through the token map.
  std::string_view end_of_text{};
  std::string_view compressed_vocab_size{};
  std::string_view rows{};
  std::string_view encoding{};
  /// The tensor that holds all the tables. Otherwise each layer has its own.
  std::string_view joint_tensor{};
};

constexpr Convention ds4{
    .name = "ds4",
    .layer_ids = "engram.layer_ids",
    .multipliers = "engram.multipliers",
    .moduli = "engram.primes",
    .token_map = "engram.token_map",
    .pad_id = "engram.pad_id",
    .compressed_vocab_size = "engram.compressed_vocab_size",
    .rows = "engram.rows",
    .encoding = "engram.encoding",
};

constexpr Convention llama_engram{
    .name = "llama.cpp engram",
    .layer_ids = "engram.layer_ids",
    .max_order = "engram.max_ngram_size",
    .heads = "engram.head_count",
    .width = "engram.key_length",
    .multipliers = "engram.multipliers",
    .moduli = "engram.primes",
    .column_starts = "engram.offsets",
    .token_map = "engram.token_map",
    .pad_id = "engram.pad_id",
};

constexpr Convention llama_ple{
    .name = "llama.cpp ple",
    .layer_ids = "ple.layers",
    .max_order = "ple.ngram_size",
    .heads = "ple.heads_per_ngram",
    .width = "embedding_length_per_layer_input",
    .multipliers = "ple.layer_multipliers",
    .moduli = "ple.head_vocab_sizes",
    .column_starts = "ple.head_offsets",
    .token_map = "engram.token_map",
    .pad_token = "engram.pad_token_id",
    .joint_tensor = "per_layer_token_embd.weight",
};

/// Qwen hashes tokens as they are, and pads with its end of text.
constexpr Convention qwen_ple = [] {
  Convention convention = llama_ple;
  convention.token_map = {};
  convention.pad_token = convention.end_of_text = "ple.eos_token_id";
  return convention;
}();

constexpr std::uint32_t ggml_i8 = 24;

/// The metadata under the model's architecture.
class Keys {
 public:
  explicit Keys(const GgufFile& file)
      : file_(file), architecture_(take(file.get<std::string>("general.architecture"))) {}

  const std::string& architecture() const { return architecture_; }
  std::string full(std::string_view key) const { return formatted("{}.{}", architecture_, key); }
  bool has(std::string_view key) const { return !key.empty() && file_.find(full(key)); }
  bool has_any(std::initializer_list<std::string_view> keys) const {
    return std::any_of(keys.begin(), keys.end(), [this](std::string_view key) { return has(key); });
  }

  template <typename T>
  T get(std::string_view key) const {
    return take(file_.get<T>(full(key)));
  }
  template <typename T>
  std::optional<T> find(std::string_view key) const {
    return has(key) ? std::optional(get<T>(key)) : std::nullopt;
  }

  /// The items of an array that is there, counted without converting them.
  std::uint64_t length(std::string_view key) const {
    const GgufValue& value = *file_.find(full(key));
    if (value.type() != GgufType::array)
      refuse(key, formatted("expected an array, found a value of type {}", to_string(value.type())));
    return value.size();
  }

  /// An array that must have `count` items.
  template <typename T>
  std::vector<T> array(std::string_view key, std::size_t count) const {
    if (length(key) != count) refuse(key, formatted("expected {} items, found {}", count, length(key)));
    return get<std::vector<T>>(key);
  }

  std::uint32_t number(std::string_view key, std::uint32_t absent, std::uint32_t least,
                       std::uint32_t most) const {
    const std::uint32_t value = find<std::uint32_t>(key).value_or(absent);
    if (value < least || value > most)
      refuse(key, formatted("expected {} to {}, found {}", least, most, value));
    return value;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const {
    fail(ErrorCode::invalid_data, "key {}: {}", quoted(full(key)), problem);
  }

  /// Names all that are missing at once, and points out one that is stored under another prefix.
  void require(std::initializer_list<std::string_view> keys) const {
    std::vector<std::string> missing;
    std::string hint;
    for (const std::string_view key : keys) {
      if (key.empty() || has(key)) continue;
      missing.push_back(quoted(full(key)));
      for (const GgufValue& value : file_.metadata()) {
        if (!hint.empty() || !value.key().ends_with(key)) continue;
        hint = formatted("; it has {}, whose prefix is not the architecture", quoted(value.key()));
      }
    }
    if (missing.empty()) return;
    fail(ErrorCode::not_found, "the file lacks the key{} {}{}", missing.size() > 1 ? "s" : "",
         joined(missing), hint);
  }

 private:
  const GgufFile& file_;
  std::string architecture_;
};

bool has_key_containing(const GgufFile& file, std::string_view part) {
  return std::any_of(file.metadata().begin(), file.metadata().end(),
                     [&](const GgufValue& value) { return value.key().find(part) != std::string::npos; });
}

/// Goes by keys that only one convention has, under any prefix, so that a broken file is measured against
/// the convention that it meant.
const Convention& convention_of(const GgufFile& file, const Keys& keys) {
  const auto has_any = [&](std::initializer_list<std::string_view> parts) {
    return std::any_of(parts.begin(), parts.end(), [&](auto part) { return has_key_containing(file, part); });
  };
  if (has_any({".ple."})) {
    const bool unmapped =
        keys.has(qwen_ple.end_of_text) && !keys.has_any({llama_ple.token_map, llama_ple.pad_token});
    return unmapped || keys.architecture().starts_with("qwen") ? qwen_ple : llama_ple;
  }
  if (has_any({ds4.encoding})) return ds4;
  if (has_any({llama_engram.max_order, llama_engram.heads, llama_engram.width})) return llama_engram;
  return has_any({ds4.rows, ds4.compressed_vocab_size}) ? ds4 : llama_engram;
}

class ModelReader {
 public:
  explicit ModelReader(const GgufFile& file) : file_(file), keys_(file), names_(convention_of(file, keys_)) {}

  EngramDescription read() {
    check_encoding();
    keys_.require({names_.layer_ids, names_.max_order, names_.heads, names_.width, names_.multipliers,
                   names_.moduli, names_.column_starts, names_.token_map, names_.pad_id, names_.pad_token,
                   names_.compressed_vocab_size, names_.rows, names_.encoding});
    read_constants();
    read_vocabulary();
    read_special_ids();
    engram::check_layout(layout_);

    EngramDescription model{.convention = names_.name,
                            .image_token = keys_.find<std::int32_t>("ple.image_token_id")};
    const std::vector<std::uint64_t> first_rows = read_first_rows();
    for (std::size_t layer = 0; layer < first_rows.size(); ++layer)
      model.tables.push_back(locate(layer, first_rows[layer]));
    model.layout = std::move(layout_);
    return model;
  }

 private:
  void check_encoding() const {
    const auto encoding = keys_.find<std::string>(ds4.encoding);
    if (!encoding || *encoding == EngramDescription::packed_row_encoding) return;
    fail(ErrorCode::unsupported, "key {}: unknown encoding {}; the known one is {}",
         quoted(keys_.full(ds4.encoding)), quoted(*encoding), EngramDescription::packed_row_encoding);
  }

  /// A file in ds4's convention may state its shape too, with llama.cpp's keys.
  const Convention& shape_names() const { return names_.max_order.empty() ? llama_engram : names_; }

  void read_constants() {
    const std::size_t layers = keys_.length(names_.layer_ids);
    if (layers == 0 || layers > EngramLayout::max_layers) {
      keys_.refuse(names_.layer_ids,
                   formatted("expected 1 to {} layers, found {}", EngramLayout::max_layers, layers));
    }
    layout_.layer_ids = keys_.array<std::uint32_t>(names_.layer_ids, layers);
    for (const std::uint32_t id : layout_.layer_ids) {
      if (std::count(layout_.layer_ids.begin(), layout_.layer_ids.end(), id) == 1) continue;
      keys_.refuse(names_.layer_ids, formatted("layer {} is listed more than once", id));
    }
    EngramLayout& numbers = layout_.numbers;
    numbers.layers = static_cast<std::uint32_t>(layers);
    numbers.max_order = keys_.number(shape_names().max_order, deepseek_v41_engram.max_order, 2,
                                     EngramLayout::max_supported_order);
    numbers.heads = keys_.number(shape_names().heads, deepseek_v41_engram.heads, 1, EngramLayout::max_heads);
    layout_.multipliers = keys_.array<std::uint64_t>(names_.multipliers, layers * numbers.max_order);
    layout_.moduli = keys_.array<std::uint32_t>(names_.moduli, numbers.ids_per_token());
    layout_.rows = names_.rows.empty() ? sums_of_moduli() : keys_.array<std::uint32_t>(names_.rows, layers);
  }

  std::vector<std::uint32_t> sums_of_moduli() const {
    std::vector<std::uint32_t> sums;
    const std::size_t columns = layout_.numbers.columns();
    for (std::size_t first = 0; first < layout_.moduli.size(); first += columns) {
      const auto moduli = std::span(layout_.moduli).subspan(first, columns);
      const std::uint64_t sum = std::accumulate(moduli.begin(), moduli.end(), std::uint64_t{0});
      if (sum > UINT32_MAX)
        keys_.refuse(names_.moduli, formatted("expected a layer's sum below 2^32, found {}", sum));
      sums.push_back(static_cast<std::uint32_t>(sum));
    }
    return sums;
  }

  void read_vocabulary() {
    EngramLayout& numbers = layout_.numbers;
    if (names_.token_map.empty()) {
      numbers.vocab_size = numbers.compressed_vocab_size = unmapped_vocab_size();
      return;
    }
    const std::vector<std::int32_t>& map = layout_.token_map =
        keys_.get<std::vector<std::int32_t>>(names_.token_map);
    if (map.empty()) keys_.refuse(names_.token_map, "the vocabulary is empty");
    numbers.vocab_size = static_cast<std::uint32_t>(map.size());
    // Only ds4 writes the size for the map's sake; elsewhere it may count padding.
    if (const auto stated = keys_.find<std::uint32_t>("vocab_size");
        &names_ == &ds4 && stated && stated != map.size()) {
      keys_.refuse(names_.token_map,
                   formatted("expected vocab_size items, which is {}, found {}", *stated, map.size()));
    }
    const auto largest = static_cast<std::uint32_t>(std::max(0, *std::max_element(map.begin(), map.end())));
    numbers.compressed_vocab_size =
        keys_.find<std::uint32_t>(ds4.compressed_vocab_size).value_or(largest + 1);
  }

  /// As the rest of the model has it, or else the most that the multipliers allow.
  std::uint32_t unmapped_vocab_size() const {
    if (const auto stated = keys_.find<std::uint32_t>("vocab_size")) return *stated;
    if (const GgufValue* tokens = file_.find("tokenizer.ggml.tokens"))
      return static_cast<std::uint32_t>(tokens->size());
    const GgufTensor* embeddings = file_.find_tensor("token_embd.weight");
    const std::uint64_t multiplier =
        *std::max_element(layout_.multipliers.begin(), layout_.multipliers.end());
    const std::uint64_t size =
        embeddings ? embeddings->rows() : INT64_MAX / std::max<std::uint64_t>(multiplier, 1);
    return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(size, 1, INT32_MAX));
  }

  void read_special_ids() {
    EngramLayout& numbers = layout_.numbers;
    numbers.end_of_text_id = keys_.find<std::int32_t>(names_.end_of_text);
    if (names_.pad_token.empty()) {
      numbers.pad_id = keys_.get<std::int32_t>(names_.pad_id);
      return;
    }
    const std::uint32_t token = keys_.number(names_.pad_token, 0, 0, numbers.vocab_size - 1);
    numbers.pad_id = layout_.token_map.empty() ? static_cast<std::int32_t>(token) : layout_.token_map[token];
  }

  /// The row of its tensor at which each layer starts. Its columns must follow one another from there.
  std::vector<std::uint64_t> read_first_rows() const {
    std::vector<std::uint64_t> first_rows(layout_.numbers.layers);
    if (names_.column_starts.empty()) return first_rows;
    const std::vector<std::uint64_t> starts =
        keys_.array<std::uint64_t>(names_.column_starts, layout_.moduli.size());
    const std::size_t columns = layout_.numbers.columns();
    std::uint64_t next = 0;
    for (std::size_t i = 0; i < starts.size(); next += layout_.moduli[i++]) {
      if (i % columns == 0)
        next = first_rows[i / columns] = names_.joint_tensor.empty() ? 0 : std::max(next, starts[i]);
      if (starts[i] == next) continue;
      keys_.refuse(names_.column_starts,
                   formatted("expected column {} to start at row {}, found {}", i, next, starts[i]));
    }
    return first_rows;
  }

  EngramTableSource locate(std::size_t layer, std::uint64_t first_row) const {
    const std::string name = names_.joint_tensor.empty()
                                 ? formatted("blk.{}.engram_embd.weight", layout_.layer_ids[layer])
                                 : std::string(names_.joint_tensor);
    const GgufTensor* tensor = file_.find_tensor(name);
    if (!tensor) fail(ErrorCode::not_found, "the file lacks the tensor {}", quoted(name));
    decodable(*tensor);
    return naming("tensor", name, [&] { return table_in(*tensor, first_row, layout_.rows[layer]); });
  }

  EngramTableSource table_in(const GgufTensor& tensor, std::uint64_t first_row, std::uint64_t rows) const {
    const bool packed = keys_.has(ds4.encoding);
    const std::span<const float> factors = take(file_.factors(tensor.name));
    if (factors.size() > 1) fail(ErrorCode::unsupported, "expected one scale, found {}", factors.size());
    if (packed && tensor.ggml_id != ggml_i8) {
      fail(ErrorCode::invalid_data, "expected type i8 for {}, found {}",
           EngramDescription::packed_row_encoding, tensor.format->name());
    }
    const std::size_t width = keys_.find<std::uint32_t>(shape_names().width).value_or(EngramRow::width);
    const std::size_t columns = packed ? EngramRow::bytes : width;
    if (tensor.columns() != columns) {
      fail(ErrorCode::invalid_data, "expected rows of {} elements, found {}", columns, tensor.columns());
    }
    // A convention that does not state the rows may pad the tensor.
    if (first_row > tensor.rows() || rows > tensor.rows() - first_row ||
        (!names_.rows.empty() && rows != tensor.rows())) {
      fail(ErrorCode::invalid_data, "expected {} rows from row {}, found {} in all", rows, first_row,
           tensor.rows());
    }
    return {.path = file_.shard_paths()[tensor.shard],
            .offset = tensor.offset + first_row * tensor.format->row_bytes(columns),
            .rows = rows,
            .width = width,
            .format = packed ? std::nullopt : tensor.format,
            .factor = factors.empty() ? 1 : factors[0]};
  }

  const GgufFile& file_;
  Keys keys_;
  const Convention& names_;
  OwnedEngramLayout layout_;
};

}  // namespace

bool mentions_engram(const GgufFile& file) {
  return has_key_containing(file, ".engram.") || has_key_containing(file, ".ple.");
}

Result<EngramDescription> engram_description(const GgufFile& file) {
  return guarded("", [&] {
    if (mentions_engram(file)) return ModelReader(file).read();
    fail(ErrorCode::not_found, "the model has no Engram layers: it has neither the key {} nor {}",
         ds4.layer_ids, llama_ple.layer_ids);
  });
}

}  // namespace llmcore
