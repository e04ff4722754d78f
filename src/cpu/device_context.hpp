#pragma once

// What the CPU device's operations share.

#include <memory>
#include <optional>
#include <utility>

#include "compute/handles.hpp"
#include "cpu/activation_kernels.hpp"
#include "cpu/decoder.hpp"
#include "cpu/isa.hpp"
#include "cpu/weights.hpp"
#include "cpu/workers.hpp"

namespace llmcore::cpu {

/// The bytes of a matrix that is used in place. Its decoder takes many rows in one call.
struct BorrowedBytes {
  MatrixView view;
  std::shared_ptr<const Decoder> decoder;
};

class HostMatrix final : public compute::DeviceMatrix {
 public:
  HostMatrix(std::shared_ptr<const compute::Device> device, const MatrixView& view,
             std::unique_ptr<Weights> weights, std::optional<BorrowedBytes> borrowed)
      : DeviceMatrix(std::move(device), view), weights_(std::move(weights)), borrowed_(std::move(borrowed)) {}

  std::size_t owned_bytes() const override { return weights_->owned_bytes(); }
  const Weights& weights() const { return *weights_; }
  const std::optional<BorrowedBytes>& borrowed() const { return borrowed_; }

 private:
  std::unique_ptr<Weights> weights_;
  std::optional<BorrowedBytes> borrowed_;
};

inline const Weights& weights_of(const Matrix& matrix) {
  return compute::weights_of<HostMatrix>(matrix).weights();
}

/// Null if the matrix has none. One without rows is not a `HostMatrix`, yet may be a copy's reader.
inline const float* column_field_of(const Matrix& matrix) {
  return matrix.rows() == 0 ? nullptr : weights_of(matrix).column_field();
}

/// A buffer's vectors from `first` on, each without its first `skipped` values.
template <typename T = const float>
Vectors<T> vectors_of(const Buffer<float>& buffer, std::size_t first = 0, std::size_t skipped = 0) {
  if (!buffer) return {};
  return {compute::host_vector(buffer, first) + skipped, buffer.stride()};
}

/// The state of one queue. Its memory grows to what the operations need and is kept.
struct Context {
  Isa isa;
  const ActivationKernels& kernels;
  Workers workers;
  AlignedBytes rounded_inputs{};
  AlignedBytes logit_blocks{};
};

// One of these executes each operation.
void execute(const compute::Upload& op, Context& context);
void execute(const compute::Download& op, Context& context);
void execute(const compute::Decode& op, Context& context);
void execute(const compute::Gather& op, Context& context);
void execute(const compute::Multiply& op, Context& context);
void execute(const compute::Fold& op, Context& context);
void execute(const compute::LayerNorm& op, Context& context);
void execute(const compute::CopyRows& op, Context& context);
void execute(const compute::Attention& op, Context& context);
void execute(const compute::LogSoftmax& op, Context& context);
void execute(const compute::ReduceLogits& op, Context& context);
void execute(const compute::TargetLogProbabilities& op, Context& context);

}  // namespace llmcore::cpu
