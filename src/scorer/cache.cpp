#include "scorer/cache.hpp"

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace llmcore::scorer {
namespace {

/// A slot's keys and values, padded to an odd number of cache lines: one head's keys in successive slots
/// would otherwise compete for a few sets of the processor's cache.
std::size_t key_value_stride(const Model& model) {
  constexpr std::size_t line = 16;
  return (divide_up(2 * slot_elements(model.heads, model.cache_type), line) | 1) * line;
}

}  // namespace

std::size_t Cache::slot_bytes(const Model& model) {
  return (model.config.layers * key_value_stride(model) + model.config.width + 1) * sizeof(float);
}

void Cache::grow(std::size_t slots, compute::Recorder& recorder) {
  // One buffer at a time, so that there are never two whole caches.
  const auto enlarge = [&](Buffer<float>& rows, std::size_t width) {
    const Buffer<float> larger = take(model_.backend.allocate(slots * width));
    if (slots_ > 0) {
      recorder.record(CopyRows{.input = rows, .output = larger, .count = slots_, .width = width});
      recorder.run();
    }
    rows = larger;
  };
  for (Buffer<float>& layer : layers_) enlarge(layer, key_value_stride(model_));
  enlarge(hidden_, model_.config.width);
  enlarge(log_normalizers_, 1);
  slots_ = slots;
}

KeyValueCache Cache::layer(std::size_t index) const {
  const std::size_t stride = key_value_stride(model_);
  return {layers_[index].view(0, stride),
          layers_[index].view(slot_elements(model_.heads, model_.cache_type), stride), slots_,
          model_.cache_type};
}

}  // namespace llmcore::scorer
