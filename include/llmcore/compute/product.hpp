#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "llmcore/base/range.hpp"
#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/matrix.hpp"
#include "llmcore/compute/precision.hpp"

namespace llmcore {

enum class Activation {
  none,
  gelu,       ///< x Φ(x), with the error function.
  gelu_tanh,  ///< GPT-2's approximation of it.
  silu,       ///< x / (1 + exp(-x)).
};

/// A further copy of a product's output, multiplied by the column field of the matrix that will read it.
/// For a reader without a column field (anything but q8_2f) it is a plain copy.
struct FoldedCopy {
  /// Has as many columns as the product's matrix has rows.
  Matrix reader{};
  /// Shaped like the product's output.
  Buffer<float> output{};
};

/// Makes a product one over experts, whose matrices are stacked in its `matrix`. The product's `count` is
/// then that of tokens, and output vector `t * used + k` comes from expert `k` of token `t`.
///
/// `rows` counts within one expert, the bias has a vector for each expert, the residual is shaped like the
/// output, and there are no folded copies. A gate and its product name the same experts.
struct Experts {
  /// How many are stacked, each with an equal share of the rows. Zero in an ordinary product.
  std::size_t count = 0;
  /// How many each token goes to.
  std::size_t used = 1;
  /// A vector of `used` ids for each token. An id out of range gives an output vector of NaN.
  Buffer<std::int32_t> ids{};
  /// Whether there is an input vector for each output vector, as for the last product of a feed-forward
  /// layer. Otherwise there is one for each token.
  bool input_per_expert = false;
};

/// `output[v] = activation(matrix × input[v] + bias) + residual[v]` for each of `count` vectors.
///
/// `rows` and `columns` cut a smaller matrix out of `matrix`, and every buffer belongs to that smaller one:
/// an input vector has `columns.size()` values; output, bias and residual have `rows.size()`.
/// What a product writes may not overlap anything else it uses, except that `residual` may be `output`
/// itself.
struct Product {
  Matrix matrix{};
  Buffer<float> input{};
  Buffer<float> output{};
  std::size_t count = 1;
  Range rows{};
  /// At least one, starting and ending at multiples of the format's block length. Chunks add up through
  /// `residual`.
  Range columns{};
  Precision precision = Precision::high;
  /// Optional: one vector, shared by all.
  Buffer<float> bias{};
  Activation activation = Activation::none;
  /// Optional.
  Buffer<float> residual{};
  /// The input already carries the matrix's column field, from a `FoldedCopy` or `CommandList::fold`.
  bool input_is_folded = false;
  /// Empty entries are skipped.
  std::array<FoldedCopy, 4> folded_copies{};
  Experts experts{};
};

}  // namespace llmcore
