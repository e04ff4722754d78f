#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "cpu/planar_kernels.hpp"

// What prepared matrices of codes and of plain numbers share.
namespace llmcore::cpu {

/// Writes `count` items from each of `rows` rows as [item][row], with zeros for the rows that the tile
/// lacks. `item(row, index)` gives a number that fits a `Stored`.
template <class Stored, class Item>
void interleave_rows(std::size_t tile_rows, std::size_t rows, std::size_t count, std::byte* tile, Item item) {
  if (rows < tile_rows) std::memset(tile, 0, count * tile_rows * sizeof(Stored));
  constexpr std::size_t pass = 128;  // Items whose output stays in the first-level cache.
  for (std::size_t first = 0; first < count; first += pass) {
    const std::size_t end = std::min(count, first + pass);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t index = first; index < end; ++index) {
        const auto stored = static_cast<Stored>(item(row, index));
        std::memcpy(tile + (index * tile_rows + row) * sizeof stored, &stored, sizeof stored);
      }
    }
  }
}

/// Shares tiles between threads. Each call `fill(first, end)` gets enough to repay setting up its buffers.
template <class Fill>
void for_tile_ranges(Executor* executor, std::size_t tiles, const Fill& fill) {
  const std::size_t ranges = std::min(tiles, 4 * concurrency_of(executor));
  parallel_for(executor, ranges, [&](std::size_t i) { fill(tiles * i / ranges, tiles * (i + 1) / ranges); });
}

inline Tiling planar_tiling(std::size_t tile_rows, std::size_t column_step) {
  return {
      .row_step = tile_rows, .column_step = column_step, .job_rows = 64, .job_vectors = planar_job_vectors};
}

}  // namespace llmcore::cpu
