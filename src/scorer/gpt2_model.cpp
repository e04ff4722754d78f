// Loads a model file, whose shape is GPT-2's.

#include <algorithm>
#include <cmath>

#include "backend/state.hpp"
#include "base/error.hpp"
#include "scorer/loading.hpp"
#include "scorer/model_file.hpp"

namespace llmcore::scorer {
namespace {

/// Whether the last norm betrays outlier channels, which set the scale of a rounded input and leave the
/// others few bits. GPT-2's greatest gain is 15 times the median.
bool has_outliers(std::vector<float> gains) {
  for (float& gain : gains) gain = std::abs(gain);
  std::sort(gains.begin(), gains.end());
  return gains.back() > 4 * gains[gains.size() / 2];
}

/// Spends bits where the error of a score comes from. The choice depends on the model alone, so that a
/// position has one result and one cost in every text.
void assign_precisions(Model& model, std::vector<float> last_gains, Precision asked) {
  // A GPU's `high` may be F16, which has 11 bits. Its kernels for the head also vary with the batch, so only
  // in F32 does a target's logit agree with the one in the normaliser.
  const bool on_gpu = !device_of(model.backend)->is_host();
  const Precision usual = on_gpu && asked == Precision::high ? Precision::exact : asked;
  const Precision finer = usual == Precision::fast ? Precision::high : Precision::exact;
  for (Block& block : model.blocks) {
    for (Linear* linear : {&block.query, &block.attended, &block.up, &block.down}) linear->precision = usual;
  }
  const bool outliers = has_outliers(std::move(last_gains));
  const RowScaledLayout* int8_head = model.tokens.format().row_scaled();
  const bool head_meets_outliers = outliers && int8_head && !int8_head->column_field;
  model.head.precision = head_meets_outliers ? finer : usual;
  if (on_gpu) model.head.precision = Precision::exact;
  if (usual != Precision::high) return;

  if (outliers) {  // They come through every norm.
    for (Block& block : model.blocks) block.query.precision = block.up.precision = Precision::exact;
  }
  // The residual stream starts small, so what is added first weighs most, and GELU makes the input of `down`
  // spiky. These five products would make two thirds of a score's variance.
  Block& first = model.blocks.front();
  first.query.precision = first.attended.precision = first.up.precision = first.down.precision =
      Precision::exact;
  if (model.blocks.size() > 1) model.blocks[1].down.precision = Precision::exact;
}

}  // namespace

Model load_gpt2(const SafetensorsFile& stored, Uploader& uploader, Precision precision) {
  const ModelFile file(stored);
  const SentenceModelConfig& config = file.config();
  Model model{.backend = uploader.backend(),
              .config = config,
              .vocabulary = file.read_vocabulary(),
              .license = std::string(file.license()),
              .attribution = std::string(file.attribution()),
              .heads = {config.heads, config.heads, config.width / config.heads},
              .norm_kind = NormKind::layer,
              .epsilon = 1e-5f,
              .activation = config.gelu_tanh ? Activation::gelu_tanh : Activation::gelu};
  AlignedBytes staging;
  const auto matrix = [&](const std::string& name) {
    return uploader.matrix(name, file.read_matrix(name, staging));
  };
  const auto floats = [&](const std::string& name) { return uploader.buffer(file.read_floats(name)); };
  const auto norm = [&](const std::string& name) {
    return Gains{floats(name + ".weight"), floats(name + ".bias")};
  };
  const auto linear = [&](const std::string& name) {
    return Linear{matrix(name + ".weight"), floats(name + ".bias")};
  };

  model.head.weight = model.tokens = matrix("tok.weight");
  model.positions = floats("pos.weight");
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = formatted("blocks.{}.", layer);
    model.blocks.push_back({.attention_norm = norm(block + "ln1"),
                            .query = linear(block + "qkv"),
                            .attended = linear(block + "proj"),
                            .feed_forward_norm = norm(block + "ln2"),
                            .up = linear(block + "fc"),
                            .down = linear(block + "out")});
  }
  model.final_norm = norm("ln_f");
  assign_precisions(model, file.read_floats("ln_f.weight"), precision);
  return model;
}

}  // namespace llmcore::scorer
