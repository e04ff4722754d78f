#pragma once

// From hidden states to tokens and log-probabilities, on the device.

#include <cstddef>
#include <cstdint>

#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/matrix.hpp"
#include "llmcore/compute/precision.hpp"

namespace llmcore {

/// `output[v] = input[v] - log(sum(exp(input[v])))`. The output may be the input itself.
struct LogSoftmax {
  Buffer<float> input{};
  Buffer<float> output{};
  std::size_t count = 1;
  std::size_t width = 0;
};

/// Reduces the logits `head × input[v]` without storing them. Either output may be absent.
struct ReduceLogits {
  Matrix head{};
  Buffer<float> input{};
  std::size_t count = 1;
  Precision precision = Precision::high;
  /// Gets log(sum(exp(logits))), as vectors of one value.
  Buffer<float> log_normalizers{};
  /// Gets the row of the greatest logit, the lowest among equals. It is in range even if the logits are NaN.
  Buffer<std::int32_t> best_tokens{};
};

/// `output[i] = head[targets[i]] · input[from[i]] - log_normalizers[from[i]]`, for `count` chosen tokens.
/// A target or an index out of range gives NaN.
struct TargetLogProbabilities {
  Matrix head{};
  /// `input_count` vectors.
  Buffer<float> input{};
  std::size_t input_count = 0;
  /// From `ReduceLogits`. Without them the output is the logit.
  Buffer<float> log_normalizers{};
  Buffer<std::int32_t> from{};
  Buffer<std::int32_t> targets{};
  std::size_t count = 1;
  Buffer<float> output{};
  /// That of the `ReduceLogits`. The CPU then rounds the input in the same way, so that the error cancels
  /// for a likely token. A GPU always works in F32.
  Precision precision = Precision::high;
};

}  // namespace llmcore
