#pragma once

#include <vector>

#include "llmcore/quant/layouts.hpp"

namespace llmcore::test {

constexpr Code packed_code(std::uint32_t bits, std::uint32_t base_bits, std::uint32_t count,
                           std::int32_t bias = 0) {
  return detail::unsigned_code({bits, base_bits, {{{count, static_cast<std::int32_t>(bits)}}}}, bias);
}

/// Layouts at the limits of the descriptor, which `random_layout` does not reach.
inline std::vector<BlockLayout> unusual_layouts() {
  const Field f16_first = detail::f16_at(0);
  return {
      // One block of the greatest length, and the same with a scale for every second element.
      {.elements = 65536,
       .block_bytes = 2 + 24576,
       .element = packed_code(3, 16, 65536, 4),
       .scale = f16_first},
      {.elements = 65536,
       .block_bytes = 2 + 16384 + 16384,
       .element = packed_code(2, 16, 65536),
       .scale = f16_first,
       .sub = SubBlocks{32768, packed_code(4, 16 + 131072, 32768, 3)}},
      // Codes 41 bytes apart, so that no load reaches two of them.
      {.elements = 32,
       .block_bytes = 1400,
       .element = detail::unsigned_code({5, 21, {{{32, 329}}}}, 16),
       .scale = f16_first},
      // A few codes in a block too large to share a period with its neighbours.
      {.elements = 3, .block_bytes = 5000, .element = packed_code(7, 39976, 3), .scale = f16_first},
      // Every element is the same bit.
      {.elements = 48,
       .block_bytes = 3,
       .element = detail::unsigned_code({1, 23, {{{48, 0}}}}),
       .scale = f16_first},
      // The smallest block: a code and a scale in one byte.
      {.elements = 1,
       .block_bytes = 1,
       .element = packed_code(5, 0, 1, 9),
       .sub = SubBlocks{1, packed_code(3, 5, 1)}},
      // The largest constants.
      {.elements = 32,
       .block_bytes = 36,
       .element = packed_code(8, 32, 32, -32767),
       .scale = f16_first,
       .min = detail::f16_at(2),
       .multiplier = 32767,
       .min_multiplier = -32767},
      // A codebook of integers but for a negative zero.
      {.elements = 32,
       .block_bytes = 10,
       .element = packed_code(2, 16, 32),
       .scale = f16_first,
       .codebook = {0.0F, 1.0F, -0.0F, -1.0F}},
  };
}

}  // namespace llmcore::test
