#pragma once

// The formats that no descriptor fits: the seven that look up several elements at once in a grid, and TQ1_0,
// whose bytes are base-3 fractions.

#include <cstddef>
#include <cstdint>
#include <span>

#include "llmcore/quant/format.hpp"

namespace llmcore {

/// Value `i` of a block is `values[codes[i]] * unit * (scale * sub_scales[i / 16])`, and all of it is exact.
struct GridFormat {
  static constexpr std::uint32_t elements = 256;
  static constexpr std::uint32_t sub_scale_count = elements / BlockDecoder::group_elements;

  struct Unpacked {
    std::int8_t codes[elements];
    std::uint8_t sub_scales[sub_scale_count];  ///< Odd.
    std::uint16_t scale;                       ///< An F16.
  };

  /// The same unpacking with the values looked up and the scales multiplied out, as a `Format` holds it.
  BlockDecoder decoder{};
  /// Writes the codes and the sub-scales, and returns the scale.
  std::uint16_t (*unpack)(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) = nullptr;
  /// A power of two.
  float unit = 1;
  /// How many consecutive elements share a sub-scale: 16, 32 or 256.
  std::uint32_t group_elements = 0;
  /// Ascending. At most 16.
  std::span<const std::int8_t> values{};
  /// How many bits a sub-scale has above its lowest.
  std::uint32_t sub_scale_bits = 0;
  /// If not zero, how many consecutive codes have the same lowest bit.
  std::uint32_t offset_elements = 0;

  /// Describes an `Unpacked` by the bits that can differ. A sub-scale is twice its code plus one.
  BlockLayout unpacked_layout() const;
};

namespace grids {
extern const GridFormat tq1_0, iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s;
}

/// The format behind `decoder`, or null if that is the caller's own.
const GridFormat* find_grid_format(const BlockDecoder& decoder);

}  // namespace llmcore
