#pragma once

// What the CPU device's operations share.

#include "compute/handles.hpp"
#include "cpu/ops/activations.hpp"
#include "cpu/tiles/weights.hpp"
#include "cpu/workers.hpp"

namespace llmcore::cpu {

inline const Weights& weights_of(const Matrix& matrix) { return compute::weights_of<Weights>(matrix); }

/// Null if the matrix has none. One without rows has no `Weights`, yet may be a copy's reader.
inline const float* column_scales_of(const Matrix& matrix) {
  return matrix.rows() == 0 ? nullptr : weights_of(matrix).column_scales();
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
  AlignedBytes logit_scratch{};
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
