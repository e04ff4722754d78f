#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/tiles/kernels.hpp"
#include "llmcore/quant/block_layout.hpp"

namespace llmcore::cpu {

enum class Placement { prepared, in_place };

/// How one strip's words are made from stored rows. First the windows are transposed. Then words are
/// assembled from those: all of a prepared strip's, or in place the few that kernels cannot read as they lie,
/// which follow the windows' words.
struct StripPlan {
  Strip strip{};
  /// Offsets into the stored row, from the block that the first strip starts with.
  std::vector<std::uint32_t> windows{};
  std::vector<AssembledWord> words{};
  std::vector<Bits> moves{};
  /// How many of the assembled words the first slices need.
  std::array<std::uint32_t, strip_slices + 1> words_for_slices{};
};

/// Plans the strip that starts at padded column `first` of a row. The layout need not have a scale.
StripPlan plan_strip(const BlockLayout& layout, const TileFormat& format, std::size_t first,
                     Placement placement, std::size_t vector_bytes);

/// The same for plain numbers of two or four bytes.
StripPlan plan_plain_strip(std::size_t number_bytes, Placement placement, std::size_t vector_bytes);

}  // namespace llmcore::cpu
