#include "llmcore/scorer/convert.hpp"

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/quant/encode.hpp"
#include "scorer/gpt2_checkpoint.hpp"

namespace llmcore {
namespace {

using scorer::Parameter;

Format format_for(const Parameter& parameter, ModelWeights weights) {
  if (!parameter.is_matrix || weights == ModelWeights::f32) return numbers::f32;
  if (weights == ModelWeights::f16) return numbers::f16;
  // GPT-2 multiplies a few nearly constant columns of its head by inputs hundreds of times the usual size.
  return parameter.name == "tok.weight" ? scorer::int8_with_column_scales : layouts::q8_row_f32;
}

/// The bytes of an int8 matrix are those of several tensors: the codes, and then the scales.
std::vector<SafetensorsTensor> tensors_for(const std::vector<Parameter>& parameters, ModelWeights weights) {
  std::vector<SafetensorsTensor> tensors;
  const auto add = [&](const Parameter& part, const char* dtype, std::size_t bytes) {
    tensors.push_back(
        {.name = part.name, .dtype = dtype, .shape = part.shape, .size = part.values() * bytes});
  };
  for (const Parameter& parameter : parameters) {
    const Format format = format_for(parameter, weights);
    if (const RowScaledLayout* layout = format.row_scaled()) {
      add(parameter, "I8", 1);
      add({parameter.scales_name(), {parameter.shape[0]}}, "F32", 4);
      if (layout->column_field) add({parameter.column_scales_name(), {parameter.shape[1]}}, "F16", 2);
    } else {
      add(parameter, format == numbers::f16 ? "F16" : "F32", format.block_bytes());
    }
  }
  return tensors;
}

std::vector<SafetensorsFile::Entry> metadata_for(const SentenceModelConfig& config, ModelWeights weights) {
  const JsonValue json{{"vocab", config.vocab_size},       {"n_layer", config.layers},
                       {"n_head", config.heads},           {"n_embd", config.width},
                       {"context", config.context_length}, {"gelu_tanh", config.gelu_tanh}};
  const bool is_int8 = weights == ModelWeights::int8;
  const char* const floats = weights == ModelWeights::f16 ? "f16" : "f32";
  return {{"format", std::string(scorer::gpt2_format)},
          {"version", std::string(is_int8 ? scorer::column_scales_version : scorer::first_version)},
          {"precision", is_int8 ? "int8" : floats},
          {"config", json_text(json)},
          {"tied_embeddings", "true"}};
}

std::vector<double> mean_row(std::span<const float> values, std::size_t columns) {
  std::vector<double> mean(columns);
  for (std::size_t start = 0; start < values.size(); start += columns) {
    for (std::size_t i = 0; i < columns; ++i) mean[i] += values[start + i];
  }
  const std::size_t rows = values.size() / columns;
  for (double& sum : mean) sum /= static_cast<double>(rows);
  return mean;
}

void add_to_rows(std::span<float> values, std::span<const double> row, double factor) {
  for (std::size_t start = 0; start < values.size(); start += row.size()) {
    for (std::size_t i = 0; i < row.size(); ++i) values[start + i] += static_cast<float>(factor * row[i]);
  }
}

void encode_model(const scorer::Gpt2Checkpoint& checkpoint, ModelWeights weights,
                  const std::function<void(std::span<const std::byte>)>& use,
                  const std::shared_ptr<Executor>& executor) {
  const Backend backend = take(Backend::cpu({executor}));
  std::vector<double> mean_token;
  for (const Parameter& parameter : scorer::parameters_of(checkpoint.config())) {
    std::vector<float> values = checkpoint.read(parameter, backend);
    const std::size_t columns = parameter.shape.back();
    const std::size_t rows = values.size() / columns;
    const Format format = format_for(parameter, weights);
    std::vector<std::byte> bytes(*format.matrix_bytes(rows, columns));
    within(formatted("{}: {}", printable(checkpoint.folder()), parameter.name), [&] {
      // The tokens' mean moves to the positions, which leaves the codes to what tells tokens apart. Their sum
      // stays the same, and all logits shift alike, which a softmax ignores.
      if (weights == ModelWeights::int8 && parameter.name == "tok.weight") {
        mean_token = mean_row(values, columns);
        add_to_rows(values, mean_token, -1);
      } else if (weights == ModelWeights::int8 && parameter.name == "pos.weight") {
        add_to_rows(values, mean_token, 1);
      }
      take(encode(format, rows, columns, values, bytes, executor.get()));
    });
    use(bytes);
  }
}

}  // namespace

Gpt2Conversion::Gpt2Conversion(const std::string& folder, ModelWeights weights)
    : checkpoint_(std::make_shared<scorer::Gpt2Checkpoint>(folder)),
      weights_(weights),
      parameters_(scorer::count_parameters(checkpoint_->config())),
      metadata_(metadata_for(checkpoint_->config(), weights)),
      tensors_(tensors_for(scorer::parameters_of(checkpoint_->config()), weights)) {}

Result<Gpt2Conversion> Gpt2Conversion::open(const std::string& folder, ModelWeights weights) {
  return guarded("", [&] { return Gpt2Conversion(folder, weights); });
}

const std::vector<std::string>& Gpt2Conversion::paths() const noexcept { return checkpoint_->paths(); }

Result<void> Gpt2Conversion::encode(const std::function<void(std::span<const std::byte>)>& use,
                                    const std::shared_ptr<Executor>& executor) const {
  return guarded("", [&] { encode_model(*checkpoint_, weights_, use, executor); });
}

}  // namespace llmcore
