#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore {

/// What some blocks hold, block after block. The spans are borrowed; those of parts that the layout lacks are
/// empty.
struct BlockContents {
  /// For each element, the integer that its code stores: before the multiplier and the bias, or the codebook.
  std::span<const std::int16_t> codes{};
  /// For each block, `d` and `m`. They are rounded to the nearest number that their fields can hold.
  std::span<const float> scales{};
  std::span<const float> mins{};
  /// For each sub-block, the integers that its codes store. An 8-bit float is given by its bits, 0 to 255.
  std::span<const std::int16_t> sub_scales{};
  std::span<const std::int16_t> sub_mins{};
};

/// The inverse of the walker: fills `out`, a whole number of blocks, with the caller's own codes and scales.
/// Q8_1 and Q8_K get their sums, and other bits that the layout does not use are zero. A code or a scale that
/// does not fit is `invalid_argument`; a layout whose parts share bits is `unsupported`.
/// After a failure `out` holds nothing of use.
Result<void> pack(const BlockLayout& layout, const BlockContents& contents, std::span<std::byte> out);

/// Encodes `values`, row after row, into `out`, which holds `format.matrix_bytes(rows, columns)` bytes.
/// For a block layout, a short search picks the scales and codes with the least squared error.
/// A value that is not finite, or whose scale is too large for the format, is `invalid_argument`; scales too
/// small for it become zero. Decoder functions and plain integers are `unsupported`.
/// After a failure `out` holds nothing of use. The bytes do not depend on `executor`.
Result<void> encode(const Format& format, std::size_t rows, std::size_t columns,
                    std::span<const float> values, std::span<std::byte> out, Executor* executor = nullptr);

}  // namespace llmcore
