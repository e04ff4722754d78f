#pragma once

// The formats that no descriptor fits: the seven that look up several elements at once in a grid, and TQ1_0,
// whose bytes are base-3 fractions.

#include <cstddef>
#include <cstdint>
#include <span>

#include "llmcore/quant/format.hpp"

namespace llmcore {

/// A block of 256 in integers: value `i` is `codes[i] * (d * unit * sub_scales[i / 16])`, and all of it is
/// exact.
struct GridFormat {
  static constexpr std::size_t elements = 256;
  static constexpr std::size_t sub_scale_count = elements / BlockDecoder::group_elements;

  /// The same unpacking with the scales multiplied out, as a `Format` holds it.
  BlockDecoder decoder{};
  /// Writes the codes and the sub-scales (1 to 31), and returns the F16 bits of `d`.
  std::uint16_t (*unpack)(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) = nullptr;
  /// A power of two.
  float unit = 1;
  /// How many consecutive elements share a sub-scale: 16, 32 or 256.
  std::uint32_t group_elements = 0;
  /// Every value that a code can have, ascending. At most 16.
  std::span<const std::int8_t> values{};
};

namespace grids {
extern const GridFormat tq1_0, iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s;
}

/// The format behind `decoder`, or null if that is the caller's own.
const GridFormat* find_grid_format(const BlockDecoder& decoder);

}  // namespace llmcore
