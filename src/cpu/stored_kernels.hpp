#pragma once

#include <cstddef>

#include "cpu/decode_kernels.hpp"

namespace llmcore::cpu {

/// The integers that a product multiplies.
enum class DotKind {
  small_bytes,  ///< Codes from 0 to 127, and 8-bit inputs.
  bytes,        ///< Any int8 codes, and 8-bit inputs.
  words,        ///< Any int8 codes, and 16-bit inputs.
};

constexpr std::size_t input_size(DotKind kind) { return kind == DotKind::words ? 2 : 1; }

/// An input vector, rounded in the same groups as the weights. A vector of zeros follows each array.
template <class Byte, class Float>
struct RoundedArrays {
  Byte* codes = nullptr;
  /// NaN for a group with a value that is not finite.
  Float* scales = nullptr;
  /// The sum of each group's rounded values.
  Float* sums = nullptr;
};
using RoundedInput = RoundedArrays<const std::byte, const float>;
using RoundedOutput = RoundedArrays<std::byte, float>;

/// A weight is `(code * slope + addend) * scale + offset`.
struct GroupProduct {
  DotKind kind{};
  float slope = 1;
  float addend = 0;
  /// Room for a float per group, and slack.
  float* factors = nullptr;
};

/// Rows of floats are multiplied this many at a time.
inline constexpr std::size_t panel_rows = 4;

/// sums[v * sums_stride + r] += rows[r] . inputs[v], for r below `row_count`.
struct PanelProduct {
  /// F32, F16 or BF16.
  PlainNumber number = PlainNumber::f32;
  /// All readable, even beyond `row_count`.
  const std::byte* rows[panel_rows]{};
  std::size_t row_count = 0;
  std::size_t columns = 0;
  /// F32 vectors, one every `input_stride` bytes.
  const std::byte* inputs = nullptr;
  std::size_t input_stride = 0;
  std::size_t vectors = 0;
  float* sums = nullptr;
  std::size_t sums_stride = 0;
};

/// Products with weights that stay as they are stored. Group lengths are multiples of 16, at most 256, and
/// divide the size of a vector or are multiples of it.
struct StoredKernels {
  void (*round_groups)(DotKind kind, const float* values, std::size_t length, std::size_t count,
                       const RoundedOutput& rounded);
  /// Overwrites the slack of the groups' scales and offsets.
  float (*dot_groups)(const GroupProduct& product, const Groups& groups, const RoundedInput& input);
  void (*multiply_panel)(const PanelProduct& product);
};

}  // namespace llmcore::cpu
