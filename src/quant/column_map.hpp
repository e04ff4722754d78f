#pragma once

// What the blocks of a lowered weight (lowering.hpp) can say, and stored blocks cannot.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "llmcore/quant/block_layout.hpp"
#include "quant/row_phases.hpp"

namespace llmcore {

/// How the columns of some blocks stand for those of a matrix. The others are padding, and meet zeros.
struct ColumnMap {
  static constexpr std::uint32_t padding = UINT32_MAX;

  /// The matrix's own, or 0 if they are those of the blocks.
  std::size_t columns = 0;
  /// For each column of the blocks, the matrix's or `padding`. Empty if the matrix's come first, in order.
  std::vector<std::uint32_t> sources{};
  /// If it has any, the matrix is the shifted form of the one that its users see.
  RowPhases phases{};
};

/// As a layout's `min_multiplier`, which no valid layout has: its `min` is a zero, so that a value is
/// `(c - min) * scale`.
inline constexpr std::int32_t min_is_zero = 0;

constexpr bool has_zero(const BlockLayout& layout) {
  return layout.min && layout.min_multiplier == min_is_zero;
}

}  // namespace llmcore
