#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "llmcore/base/executor.hpp"
#include "llmcore/base/range.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/quant/format.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore {

/// What some blocks hold, block after block. The spans are borrowed; those of parts that the layout lacks are
/// empty.
struct BlockContents {
  /// For each element, the integer that its code stores: before the multiplier and the bias, or the codebook.
  /// An 8-bit float is given by its bits, 0 to 255.
  std::span<const std::int16_t> codes{};
  /// For each block, `d` and `m`. They are rounded to the nearest number that their fields can hold.
  std::span<const float> scales{};
  std::span<const float> mins{};
  /// For each sub-block, the integers that its codes store, or the bits of floats.
  std::span<const std::int16_t> sub_scales{};
  std::span<const std::int16_t> sub_mins{};
};

/// The inverse of the walker: fills `out`, a whole number of blocks, with the caller's own codes and scales.
/// Q8_1 and Q8_K get their sums, and other bits that the layout does not use are zero. A code or a scale that
/// does not fit is `invalid_argument`; a layout whose parts share bits is `unsupported`.
/// After a failure `out` holds nothing of use.
Result<void> pack(const BlockLayout& layout, const BlockContents& contents, std::span<std::byte> out);

/// The spans are borrowed for the call.
struct EncodeOptions {
  Executor* executor = nullptr;
  /// How much a squared error counts in each column, such as the mean square of the input that it multiplies.
  /// There are none, one for each column, or as many for each of equal runs of rows, such as stacked experts.
  /// Only their ratios matter. Plain numbers and row-scaled matrices are just rounded, and ignore them.
  std::span<const float> importances{};
  /// The `MatrixView::factors` that the result will have. The values are divided by them.
  std::span<const float> factors{};
};

/// Encodes `values`, row after row, into `out`, which holds `format.matrix_bytes(rows, columns)` bytes.
/// For a block layout, a search picks the scales and codes, and finds values that the layout holds exactly.
/// A value that is not finite, or whose scale is too large for the format, is `invalid_argument`; scales too
/// small for it become zero (see `scale_range`). Decoder functions and plain integers are `unsupported`.
/// After a failure `out` holds nothing of use. The bytes depend on neither the threads nor the processor.
///
/// Exact values are found whichever codes their blocks use, and with up to 64 levels also after they were
/// saved as BF16. That is not promised for q8_2f, for groups of under 4 elements, or, with a minimum, for a
/// codebook of over 16 values, a sub-block of equal values, or a minimum so much larger than the scale that
/// F32 blurs the grid. Every code is used, even TQ2_0's fourth, which ggml decodes but never writes; but a
/// plain int8 element is -128 only where that makes a block exact.
Result<void> encode(const Format& format, std::size_t rows, std::size_t columns,
                    std::span<const float> values, std::span<std::byte> out, Executor* executor = nullptr);
Result<void> encode(const Format& format, std::size_t rows, std::size_t columns,
                    std::span<const float> values, std::span<std::byte> out, const EncodeOptions& options);

/// Where `encode_stream` gets its values and leaves its results. Each is called on the calling thread, and an
/// error from one ends the work.
struct EncodeStream {
  /// Fills `values` with these rows. They are asked for in order: once, or twice if there is a column field.
  std::function<Result<void>(Range rows, std::span<float> values)> read{};
  /// Optional. Receives the matrix's bytes in order.
  std::function<Result<void>(std::span<const std::byte> bytes)> write{};
  /// Optional. Sees the values in order, each piece beside its encoding as a matrix of its own.
  std::function<Result<void>(std::span<const float> values, const MatrixView& encoded)> inspect{};
};

/// Gives the bytes of `encode` while holding about a million values, or one row if that is longer.
/// The matrix must not be empty.
Result<void> encode_stream(const Format& format, std::size_t rows, std::size_t columns,
                           const EncodeStream& stream, const EncodeOptions& options = {});

/// The sizes of values that a format's scales serve.
struct ScaleRange {
  /// Values with a smaller RMS lose precision, because their scales underflow.
  float least_rms = 0;
  /// A magnitude up to which values fit.
  float most = 0;
  /// Whether the range is too short for ordinary weights, as NVFP4's and FP8's are. Give them a factor.
  bool is_narrow = false;

  /// The factor that brings values whose largest magnitude is `peak` to the top of the range.
  float factor_for(float peak) const;
};

/// Fails as `encode` does for a format that is invalid or has no encoder.
Result<ScaleRange> scale_range(const Format& format);

}  // namespace llmcore
