#pragma once

// What a device executes. By the time one sees an operation, the recorder has checked it: its buffers and
// matrices are that device's and long enough, ranges have explicit ends, every buffer of vectors has an
// explicit stride, and there is at least one value to write. Only what buffers contain is unchecked.
// In a `CopyRows`, both `input_count` and `output_count` are explicit.

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "llmcore/compute/attention.hpp"
#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/logits.hpp"
#include "llmcore/compute/matrix.hpp"
#include "llmcore/compute/product.hpp"
#include "llmcore/compute/vectors.hpp"

namespace llmcore::compute {

/// Transfers move bytes; a buffer of ids appears in them as one of floats, whose elements are as long.
/// The host's side is valid until the wait, and does not change before it.
struct Upload {
  std::span<const std::byte> source{};
  Buffer<float> target{};
};

struct Download {
  Buffer<float> source{};
  std::span<std::byte> target{};
};

struct Decode {
  Matrix matrix{};
  Range rows{};
  Buffer<float> output{};
};

/// output[v] = matrix[ids[v]], or += with `accumulate`. An id out of range stands for a row of NaN.
struct Gather {
  Matrix matrix{};
  Buffer<std::int32_t> ids{};
  std::size_t count = 0;
  Buffer<float> output{};
  bool accumulate = false;
};

/// The number of vectors that a product reads, and that it writes.
inline std::size_t input_count(const Product& product) {
  return product.count * (product.experts.input_per_expert ? product.experts.used : 1);
}
inline std::size_t output_count(const Product& product) { return product.count * product.experts.used; }

/// One product, or two if `second` has a matrix.
/// Without experts, a product's `experts` are the default ones. With `gated`, `first` writes nothing: its
/// activated values multiply those of `second` before the residual.
struct Multiply {
  Product first{};
  Product second{};
  bool gated = false;
};

/// copy.output[v] = input[v] times the reader's column field, if it has one. They may be the same view.
struct Fold {
  Buffer<float> input{};
  std::size_t count = 0;
  FoldedCopy copy{};
};

using Operation =
    std::variant<Upload, Download, Decode, Gather, Multiply, Fold, Norm, AttentionInputs, Attention, Routing,
                 ExpertSum, CopyRows, LogSoftmax, ReduceLogits, TargetLogProbabilities>;

}  // namespace llmcore::compute
