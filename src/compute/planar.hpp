#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

// What is left of a format once its bits are sorted into codes, sub-scales and block scales. GPUs tile those.

namespace llmcore {

class Format;

/// How a block's scale or minimum is held. Narrower stored types are widened without loss, but for a zero.
enum class ScaleType { f16, bf16, f32, u8 };

/// A block holds whole groups. With its `scale` and `minimum`, and the group's two integers, a weight is
///
///   c = multiplier * code - bias, or codebook[code]
///   s = sub_scale - sub_scale_bias, or 1        t = sub_minimum - sub_minimum_bias, or 1
///   weight = c * (scale * s) [+ min_multiplier * (minimum * t)],  or (c - minimum) * scale if that is a zero
///
/// In F32 and in this order, that gives the bits that decoding gives. All codes are unsigned.
struct PlanarFormat {
  int code_bits = 8;  ///< 1 to 8.
  std::int32_t multiplier = 1;
  std::int32_t bias = 0;
  std::vector<float> codebook{};  ///< Empty, or a value for each code.

  std::uint8_t code_flip = 0;  ///< A block layout's stored bits, XORed with this, are the code.

  std::size_t block_length = 0;  ///< In weights. It divides the stored block's length.
  std::size_t group_length = 0;
  ScaleType scale_type = ScaleType::f16;
  std::optional<ScaleType> minimum_type{};
  float min_multiplier = 1;
  bool minimum_is_zero = false;

  bool has_sub_scales = false;
  std::int32_t sub_scale_bias = 0;
  bool has_sub_minimums = false;  ///< Only with a minimum and sub-scales.
  std::int32_t sub_minimum_bias = 0;
};

/// Where an extractor writes. Runs that the format lacks may be null. So may the codes of a block layout,
/// for a caller that reads them itself.
struct PlanarRuns {
  std::uint8_t* codes = nullptr;         ///< One per weight.
  std::uint8_t* sub_scales = nullptr;    ///< One per group.
  std::uint8_t* sub_minimums = nullptr;  ///< One per group.
  std::uint32_t* scales = nullptr;       ///< One per block: the bits of a `scale_type`.
  std::uint32_t* minimums = nullptr;     ///< One per block: the bits of a `minimum_type`.
};

/// Sorts stored blocks into runs. One object serves any number of threads.
class PlanarExtractor {
 public:
  virtual ~PlanarExtractor() = default;

  const PlanarFormat& format() const { return format_; }

  /// Reads the whole stored blocks that hold `length` weights, which may be several rows.
  virtual void extract(const std::byte* stored, std::size_t length, const PlanarRuns& runs) const = 0;

 protected:
  PlanarFormat format_;
};

/// For a valid block layout or decoder-function format. Null for plain numbers and row-scaled formats.
std::unique_ptr<PlanarExtractor> make_planar_extractor(const Format& format);

/// Small integers that stand for a code's values: c = unit * (levels[code] - zero), exactly but for the sign
/// of a zero. They let integer dot products serve a codebook.
struct IntegerLevels {
  std::vector<std::uint8_t> levels{};
  float unit = 1;
  float zero = 0;
};

/// Null if the values do not lie on a grid of at most 256 points, as those of NF4 do not.
std::optional<IntegerLevels> integer_levels_of(const std::vector<float>& codebook);

}  // namespace llmcore
