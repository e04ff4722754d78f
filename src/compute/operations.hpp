#pragma once

// What a device executes. By the time one sees an operation, the recorder has checked it: its buffers and
// matrices are that device's and long enough, ranges have explicit ends, every buffer of vectors has an
// explicit stride, and there is at least one value to write. Only what buffers contain is unchecked.

#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/matrix.hpp"
#include "llmcore/compute/product.hpp"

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

// The rest serve the scorer, which keeps every index in range. Index buffers have no stride.

/// output[v] = (input[v] - mean) / sqrt(variance + epsilon) * gain + bias. Input and output may be the same.
struct LayerNorm {
  Buffer<float> input{};
  Buffer<float> output{};
  std::size_t count = 0;
  std::size_t width = 0;
  Buffer<float> gain{};
  Buffer<float> bias{};
  float epsilon = 1e-5f;
};

/// output[to[v]] = input[from[v]]. Without `from` or `to`, that index is v. It stores keys and values in
/// cache slots, and fetches them back.
struct CopyRows {
  Buffer<float> input{};
  Buffer<float> output{};
  std::size_t count = 0;
  std::size_t width = 0;
  Buffer<std::int32_t> from{};
  Buffer<std::int32_t> to{};
};

/// Attention over a prefix tree. Vectors are `heads * head_width` wide. Query v attends to the vectors of
/// `keys` and `values` whose slots are path_slots[path_bounds[2v]] up to path_slots[path_bounds[2v + 1]]:
/// at least one, at most `longest_path`, and in the order of their positions, which is the order to sum in.
struct Attention {
  Buffer<float> queries{};
  Buffer<float> keys{};
  Buffer<float> values{};
  Buffer<float> output{};
  std::size_t count = 0;
  std::size_t heads = 0;
  std::size_t head_width = 0;
  /// Multiplies each product of a query and a key.
  float scale = 1;
  Buffer<std::int32_t> path_slots{};
  Buffer<std::int32_t> path_bounds{};
  std::size_t longest_path = 0;
};

/// output[v] = input[v] - log(sum(exp(input[v]))). Input and output may be the same.
struct LogSoftmax {
  Buffer<float> input{};
  Buffer<float> output{};
  std::size_t count = 0;
  std::size_t width = 0;
};

/// Reduces the logits `head × input[v]` without storing them. Either output may be absent.
struct ReduceLogits {
  Matrix head{};
  Buffer<float> input{};
  std::size_t count = 0;
  Precision precision = Precision::high;
  /// [v] = log(sum(exp(logits))), as vectors of one value.
  Buffer<float> log_normalizers{};
  /// [v] = the row of the greatest logit, the lowest among equals.
  Buffer<std::int32_t> best_tokens{};
};

/// output[i] = head[targets[i]] · hidden[slots[i]] - log_normalizers[slots[i]], in F32. Without
/// `log_normalizers`, which holds vectors of one value, nothing is subtracted.
struct TargetLogProbabilities {
  Matrix head{};
  Buffer<float> hidden{};
  Buffer<float> log_normalizers{};
  Buffer<std::int32_t> slots{};
  Buffer<std::int32_t> targets{};
  std::size_t count = 0;
  Buffer<float> output{};
};

using Operation = std::variant<Upload, Download, Decode, Gather, Multiply, Fold, LayerNorm, CopyRows,
                               Attention, LogSoftmax, ReduceLogits, TargetLogProbabilities>;

}  // namespace llmcore::compute
