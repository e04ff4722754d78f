#include "scorer/model_file.hpp"

#include <algorithm>
#include <cstring>
#include <initializer_list>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/scorer/sentence_model.hpp"

namespace llmcore::scorer {
namespace {

constexpr ErrorCode invalid = ErrorCode::invalid_data;

std::string_view required_metadata(const SafetensorsFile& file, std::string_view key) {
  const auto value = file.find(key);
  if (!value) fail(invalid, "not a sentence model: its metadata has no {}", quoted(key));
  return *value;
}

void check_format(const SafetensorsFile& file) {
  const std::string_view format = required_metadata(file, "format");
  if (!is_sentence_model(file)) {
    fail(invalid, "not a sentence model: expected the format {} or {}, found {}", character_format,
         gpt2_format, quoted(format));
  }
  const std::string_view version = required_metadata(file, "version");
  const std::string_view latest = format == gpt2_format ? column_scales_version : first_version;
  if (version != first_version && version != latest)
    fail(ErrorCode::unsupported, "expected at most version {} of the format, found {}", latest,
         quoted(version));
  if (file.find("tied_embeddings").value_or("true") != "true" || file.find_tensor("head.weight")) {
    fail(ErrorCode::unsupported, "expected tied_embeddings, with tok.weight as the head and no head.weight");
  }
}

/// Other exports of this family have terms that the format cannot express. Ignoring one gives wrong scores.
void refuse_extra_terms(const Json& config) {
  for (const std::string_view key : {"ngram_buckets", "lm_term"}) {
    const auto value = config.find(key);
    if (!value || value->text() == "false" || (value->node->is_number() && value->number() == 0)) continue;
    fail(ErrorCode::unsupported, "models with {} are not supported", key);
  }
}

SentenceModelConfig parse_config(std::string_view text) {
  const Json json = Json::parse(text);
  const auto extent = [&](std::string_view key) { return json[key].integer<std::size_t>(); };
  const auto flag = [&](std::string_view key) { return json.find(key) && json[key].boolean(); };
  const SentenceModelConfig config{.vocab_size = extent("vocab"),
                                   .layers = extent("n_layer"),
                                   .heads = extent("n_head"),
                                   .width = extent("n_embd"),
                                   .context_length = extent("context"),
                                   .gelu_tanh = flag("gelu_tanh"),
                                   .self_normalized = flag("self_normalized"),
                                   .context_chars = json.find("context_chars") ? extent("context_chars") : 0};
  refuse_extra_terms(json);
  check_config(config);
  return config;
}

const SafetensorsTensor& checked_tensor(const SafetensorsFile& file, const std::string& name,
                                        const std::vector<std::uint64_t>& shape,
                                        std::initializer_list<std::string_view> dtypes) {
  const SafetensorsTensor* tensor = file.find_tensor(name);
  if (!tensor) fail(invalid, "tensor {} is missing", quoted(name));
  if (std::find(dtypes.begin(), dtypes.end(), tensor->dtype) == dtypes.end()) {
    fail(invalid, "tensor {}: expected {}, found {}", quoted(name), joined(dtypes, " or "),
         quoted(tensor->dtype));
  }
  if (tensor->shape != shape) {
    fail(invalid, "tensor {}: expected the shape {}, found {}", quoted(name), json_text(shape),
         json_text(tensor->shape));
  }
  return *tensor;
}

bool has_column_scales(const SafetensorsFile& file, const Parameter& matrix) {
  return file.find("version") == column_scales_version && file.find_tensor(matrix.column_scales_name());
}

void check_tensors(const SafetensorsFile& file, const SentenceModelConfig& config) {
  for (const Parameter& parameter : parameters_of(config)) {
    if (!parameter.is_matrix) {
      checked_tensor(file, parameter.name, parameter.shape, {"F32"});
    } else if (checked_tensor(file, parameter.name, parameter.shape, {"I8", "F16", "F32"}).dtype == "I8") {
      checked_tensor(file, parameter.scales_name(), {parameter.shape[0]}, {"F32"});
      if (has_column_scales(file, parameter))
        checked_tensor(file, parameter.column_scales_name(), {parameter.shape[1]}, {"F16"});
    }
  }
  if (const std::string surplus = formatted("blocks.{}.qkv.weight", config.layers);
      file.find_tensor(surplus)) {
    fail(invalid, "n_layer is {}, but there is a tensor {}", config.layers, quoted(surplus));
  }
}

/// Fails if any of the floats, as wide as `Bits`, has every bit of its `exponent` set.
template <typename Bits, Bits exponent>
void check_finite(std::string_view name, std::span<const std::byte> bytes) {
  const auto is_special = [&](std::size_t index) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + index * sizeof bits, sizeof bits);
    return (bits & exponent) == exponent;
  };
  Bits any = 0;  // No early exit, so that the loop is vectorised.
  for (std::size_t i = 0; i < bytes.size() / sizeof(Bits); ++i) any |= is_special(i);
  if (!any) return;
  std::size_t first = 0;
  while (!is_special(first)) ++first;
  fail(invalid, "tensor {}: value {} is not finite", quoted(name), first);
}

constexpr auto check_finite_f16 = check_finite<std::uint16_t, 0x7C00>;
constexpr auto check_finite_f32 = check_finite<std::uint32_t, 0x7F800000>;

}  // namespace

std::vector<Parameter> parameters_of(const SentenceModelConfig& config) {
  const std::uint64_t width = config.width;
  std::vector<Parameter> list{{"tok.weight", {config.vocab_size, width}, true},
                              {"pos.weight", {config.context_length, width}}};
  const auto norm = [&](const std::string& name) {
    list.push_back({name + ".weight", {width}});
    list.push_back({name + ".bias", {width}});
  };
  const auto linear = [&](const std::string& name, std::uint64_t rows, std::uint64_t columns) {
    list.push_back({name + ".weight", {rows, columns}, true});
    list.push_back({name + ".bias", {rows}});
  };
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = formatted("blocks.{}.", layer);
    norm(block + "ln1");
    linear(block + "qkv", 3 * width, width);
    linear(block + "proj", width, width);
    norm(block + "ln2");
    linear(block + "fc", 4 * width, width);
    linear(block + "out", width, 4 * width);
  }
  norm("ln_f");
  return list;
}

std::uint64_t count_parameters(const SentenceModelConfig& config) {
  std::uint64_t total = 0;
  for (const Parameter& parameter : parameters_of(config)) total += parameter.values();
  return total;
}

void check_config(const SentenceModelConfig& config) {
  const auto within_limits = [](std::string_view key, std::size_t value, std::size_t least,
                                std::size_t most) {
    if (value < least) fail(invalid, "{} must be at least {}, found {}", key, least, value);
    if (value > most) fail(ErrorCode::limit_exceeded, "{} is {}, over the limit of {}", key, value, most);
  };
  within_limits("vocab", config.vocab_size, SentenceModel::reserved_ids, SentenceModelConfig::max_vocab_size);
  within_limits("n_layer", config.layers, 1, SentenceModelConfig::max_layers);
  within_limits("n_embd", config.width, 1, SentenceModelConfig::max_width);
  within_limits("n_head", config.heads, 1, SentenceModelConfig::max_width);
  within_limits("context", config.context_length, 1, 65536);
  if (config.width % config.heads != 0) {
    fail(invalid, "n_head ({}) does not divide n_embd ({})", config.heads, config.width);
  }
}

bool is_sentence_model(const SafetensorsFile& file) {
  const auto format = file.find("format");
  return format == character_format || format == gpt2_format;
}

ModelFile::ModelFile(const SafetensorsFile& file) : file_(file) {
  check_format(file_);
  const std::string_view config = required_metadata(file_, "config");
  config_ = within("config", [&] { return parse_config(config); });
  if (format() == character_format) required_metadata(file_, "vocab");
  check_tensors(file_, config_);
}

Vocabulary ModelFile::read_vocabulary() const {
  if (format() != character_format) return {};
  return within("vocab", [&] { return Vocabulary(metadata("vocab"), config_.vocab_size); });
}

std::vector<float> ModelFile::read_floats(const std::string& name) const {
  std::vector<float> values(file_.find_tensor(name)->size / sizeof(float));
  take(file_.read(name, 0, std::as_writable_bytes(std::span(values))));
  check_finite_f32(name, std::as_bytes(std::span(values)));
  return values;
}

MatrixView ModelFile::read_matrix(const std::string& name, AlignedBytes& staging) const {
  const SafetensorsTensor& tensor = *file_.find_tensor(name);
  const std::string column_scales = Parameter{name}.column_scales_name();
  const RowScaledLayout& int8 =
      has_column_scales(file_, {name}) ? int8_with_column_scales : layouts::q8_row_f32;
  const Format format = tensor.dtype == "I8" ? int8 : *tensor.format;
  const std::size_t size = *format.matrix_bytes(tensor.rows(), tensor.columns());
  if (staging.size() < size) staging = AlignedBytes(size);
  const std::span<std::byte> bytes(staging.data(), size);
  take(file_.read(name, 0, bytes.first(tensor.size)));
  if (format.row_scaled()) {
    const std::vector<float> scales = read_floats(Parameter{name}.scales_name());
    std::memcpy(bytes.data() + tensor.size, scales.data(), scales.size() * sizeof(float));
    if (int8.column_field) {
      const auto field = bytes.subspan(int8.column_field_offset(tensor.rows(), tensor.columns()));
      take(file_.read(column_scales, 0, field));
      check_finite_f16(column_scales, field);
    }
  } else {
    (format == numbers::f16 ? check_finite_f16 : check_finite_f32)(name, bytes);
  }
  return {format, tensor.rows(), tensor.columns(), bytes};
}

}  // namespace llmcore::scorer
