#pragma once

// Which of a model's tensors are encoded, and in what format.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "llmcore/io/tensor_file.hpp"

namespace llmcore::cli {

struct MatrixChoice {
  /// The matrices of weights, in file order.
  std::vector<const StoredTensor*> weights{};
  /// The other tensors of two or more dimensions, and for the user a line on each reason to keep them.
  std::vector<const StoredTensor*> kept{};
  std::vector<std::string> notes{};
};

/// Sorts the matrices of `file`, whatever their rows' lengths. `skip` has globs of names to keep as they are.
/// Fails if no weights are left.
MatrixChoice choose_matrices(const TensorFile& file, std::span<const std::string> skip = {});

inline bool fits(const StoredTensor& tensor, const Format& format) {
  return tensor.columns % format.block_elements() == 0;
}

/// What a tensor takes if it cannot have `format`: `fallback` if it fits that, or else the nearest of ggml's
/// formats that fits and has more bits than both.
Format substitute_for(const StoredTensor& tensor, const Format& format,
                      const std::optional<Format>& fallback);

/// Such as "3, such as 'blk.0.attn_q.weight' (576x576)". `tensors` is not empty.
std::string count_with_example(std::span<const StoredTensor* const> tensors);

}  // namespace llmcore::cli
