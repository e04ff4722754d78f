#include "scorer/model.hpp"

#include <algorithm>
#include <cmath>

#include "backend/state.hpp"
#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "compute/recorder.hpp"

namespace llmcore::scorer {
namespace {

class Loader {
 public:
  Loader(const ModelFile& file, const Backend& backend) : file_(file), backend_(backend) {
    std::size_t total = 0;
    for (const Parameter& parameter : parameters_of(file.config())) {
      if (!parameter.is_matrix) total += round_up(parameter.values(), alignment);
    }
    floats_ = take(backend.allocate(total));
    pending_.reserve(total);
  }

  Matrix matrix(const std::string& name) { return take(backend_.prepare(file_.read_matrix(name, staging_))); }

  /// The F32 tensors share one buffer, which has its values after `finish`.
  Buffer<float> floats(const std::string& name) {
    const std::size_t start = pending_.size();
    const std::vector<float> values = file_.read_floats(name);
    pending_.insert(pending_.end(), values.begin(), values.end());
    pending_.resize(round_up(pending_.size(), alignment));
    return floats_.view(start);
  }

  Norm norm(const std::string& name) { return {floats(name + ".weight"), floats(name + ".bias")}; }
  Linear linear(const std::string& name) { return {matrix(name + ".weight"), floats(name + ".bias")}; }

  Block block(const std::string& name) {
    return {norm(name + ".ln1"), linear(name + ".qkv"), linear(name + ".proj"),
            norm(name + ".ln2"), linear(name + ".fc"),  linear(name + ".out")};
  }

  void finish() {
    compute::Recorder recorder(device_of(backend_));
    recorder.upload(pending_, floats_);
    recorder.run();
  }

 private:
  static constexpr std::size_t alignment = 16;

  const ModelFile& file_;
  Backend backend_;
  AlignedBytes staging_;
  std::vector<float> pending_;
  Buffer<float> floats_;
};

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
  const bool on_gpu = !model.backend.info().name.starts_with("cpu");
  const Precision usual = on_gpu && asked == Precision::high ? Precision::exact : asked;
  const Precision finer = usual == Precision::fast ? Precision::high : Precision::exact;
  for (Block& block : model.blocks) {
    for (Linear* linear : {&block.qkv, &block.proj, &block.fc, &block.out}) linear->precision = usual;
  }
  const bool outliers = has_outliers(std::move(last_gains));
  const RowScaledLayout* int8_head = model.tokens.format().row_scaled();
  const bool head_meets_outliers = outliers && int8_head && !int8_head->column_field;
  model.head_precision = head_meets_outliers ? finer : usual;
  if (on_gpu) model.head_precision = Precision::exact;
  if (usual != Precision::high) return;

  if (outliers) {  // They come through every norm.
    for (Block& block : model.blocks) block.qkv.precision = block.fc.precision = Precision::exact;
  }
  // The residual stream starts small, so what is added first weighs most, and GELU makes the input of `out`
  // spiky. These five products would make two thirds of a score's variance.
  Block& first = model.blocks.front();
  first.qkv.precision = first.proj.precision = first.fc.precision = first.out.precision = Precision::exact;
  if (model.blocks.size() > 1) model.blocks[1].out.precision = Precision::exact;
}

}  // namespace

Model load_model(const ModelFile& file, const Backend& backend, Precision precision) {
  Model model{.backend = backend,
              .config = file.config(),
              .vocabulary = file.read_vocabulary(),
              .license = std::string(file.license()),
              .attribution = std::string(file.attribution())};
  Loader loader(file, backend);
  model.tokens = loader.matrix("tok.weight");
  model.positions = loader.floats("pos.weight");
  for (std::size_t layer = 0; layer < model.config.layers; ++layer) {
    model.blocks.push_back(loader.block(formatted("blocks.{}", layer)));
  }
  model.ln_f = loader.norm("ln_f");
  loader.finish();
  assign_precisions(model, file.read_floats("ln_f.weight"), precision);
  return model;
}

}  // namespace llmcore::scorer
