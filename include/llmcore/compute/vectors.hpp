#pragma once

// Operations that treat each of `count` vectors alone.

#include <array>
#include <cstddef>
#include <cstdint>

#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/product.hpp"

namespace llmcore {

enum class NormKind {
  rms,    ///< x / sqrt(mean(x²) + epsilon)
  layer,  ///< The same, after subtracting the mean of x.
};

/// `output[v] = normalised(input[v]) × gain + bias`. The output may be the input itself.
struct Norm {
  Buffer<float> input{};
  Buffer<float> output{};
  std::size_t count = 1;
  std::size_t width = 0;
  Buffer<float> gain{};
  /// Optional.
  Buffer<float> bias{};
  NormKind kind = NormKind::rms;
  float epsilon = 1e-5f;
  /// For readers of `width` columns. Empty entries are skipped.
  std::array<FoldedCopy, 4> folded_copies{};
};

/// `output[to[v]] = input[from[v]]`, bit for bit. Without `from` or `to`, that index is v.
struct CopyRows {
  Buffer<float> input{};
  Buffer<float> output{};
  std::size_t count = 1;
  std::size_t width = 0;
  /// Indices below `input_count`. Any other stands for a vector of NaN.
  Buffer<std::int32_t> from{};
  std::size_t input_count = 0;
  /// Different indices below `output_count`. Any other writes nothing.
  Buffer<std::int32_t> to{};
  std::size_t output_count = 0;
};

/// Chooses each token's experts: the `used` with the greatest logits, best first, the lowest id among equals.
/// The ids are always different and in range. A NaN among the logits makes the weights NaN.
struct Routing {
  static constexpr std::size_t max_experts = 1024;

  /// A vector of `experts` values for each token.
  Buffer<float> logits{};
  std::size_t count = 1;
  std::size_t experts = 0;
  std::size_t used = 1;
  /// Each gets a vector of `used` values for each token. `ids` is what `Experts` reads.
  Buffer<std::int32_t> ids{};
  Buffer<float> weights{};
  /// Whether the weights are the softmax of the chosen logits alone, or their part of the softmax of all.
  bool renormalize = true;
};

/// `output[t] = Σ weights[t][k] × input[t × used + k] + residual[t]`, for each of `count` tokens.
struct ExpertSum {
  Buffer<float> input{};
  Buffer<float> weights{};
  Buffer<float> output{};
  std::size_t count = 1;
  std::size_t used = 1;
  std::size_t width = 0;
  /// Optional. It may be `output` itself.
  Buffer<float> residual{};
};

}  // namespace llmcore
