#pragma once

// What the CPU device's operations share.

#include <limits>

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

/// Entry `i` of an optional list of indices, which stands for 0, 1, 2 and so on where it is absent. A
/// negative index becomes a huge one.
inline std::size_t index_at(const Buffer<std::int32_t>& indices, std::size_t i) {
  return indices ? static_cast<std::size_t>(compute::host_vector(indices)[i]) : i;
}

inline float* as_floats(std::byte* scratch) { return reinterpret_cast<float*>(scratch); }

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// The state of one queue. Its memory grows to what the operations need and is kept.
struct Context {
  Isa isa;
  const ActivationKernels& kernels;
  Workers workers;
  /// For what the loops of one operation hand on to each other.
  AlignedBytes shared_scratch{};
};

// One of these executes each operation.
void execute(const compute::Upload& op, Context& context);
void execute(const compute::Download& op, Context& context);
void execute(const compute::Decode& op, Context& context);
void execute(const compute::Gather& op, Context& context);
void execute(const compute::Multiply& op, Context& context);
void execute(const compute::Fold& op, Context& context);
void execute(const Norm& op, Context& context);
void execute(const AttentionInputs& op, Context& context);
void execute(const Attention& op, Context& context);
void execute(const Routing& op, Context& context);
void execute(const ExpertSum& op, Context& context);
void execute(const CopyRows& op, Context& context);
void execute(const LogSoftmax& op, Context& context);
void execute(const ReduceLogits& op, Context& context);
void execute(const TargetLogProbabilities& op, Context& context);

}  // namespace llmcore::cpu
