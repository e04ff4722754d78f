#pragma once

#include <cstddef>
#include <vector>

#include "compute/recorder.hpp"
#include "scorer/model.hpp"

namespace llmcore::scorer {

/// The results of the prefix tree's nodes, on the model's device, with a row for each slot.
class Cache {
 public:
  static std::size_t slot_bytes(const Model& model);

  /// Borrows the model. It has no slots yet.
  explicit Cache(const Model& model) : model_(model), layers_(model.config.layers) {}

  /// Keeps what the slots hold, even if it fails. `recorder` is empty.
  void grow(std::size_t slots, compute::Recorder& recorder);

  std::size_t slots() const { return slots_; }
  KeyValueCache layer(std::size_t index) const;
  const Buffer<float>& hidden() const { return hidden_; }
  const Buffer<float>& log_normalizers() const { return log_normalizers_; }

 private:
  const Model& model_;
  std::size_t slots_ = 0;
  std::vector<Buffer<float>> layers_;  ///< A row has the keys, and then the values.
  Buffer<float> hidden_;
  Buffer<float> log_normalizers_;
};

}  // namespace llmcore::scorer
