#pragma once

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
};

/// Plans a strip of `slices` slices that starts at padded column `first` of a row. The layout need not have
/// a scale.
StripPlan plan_strip(const BlockLayout& layout, const TileFormat& format, std::size_t first,
                     std::size_t slices, Placement placement, std::size_t word_bytes);

/// The same for plain numbers of two or four bytes.
StripPlan plan_plain_strip(std::size_t number_bytes, std::size_t slices, Placement placement,
                           std::size_t word_bytes);

}  // namespace llmcore::cpu
