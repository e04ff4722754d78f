#include "scorer/model.hpp"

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

}  // namespace

Model load_model(const ModelFile& file, const Backend& backend, Precision precision) {
  Model model{.backend = backend,
              .precision = precision,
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
  return model;
}

}  // namespace llmcore::scorer
