#pragma once

#include "base/arithmetic.hpp"
#include "cpu/kernels/planar_scales.hpp"

// What the integer and the float products share: a job's working memory and its walk over the tiles.
namespace llmcore::cpu::LLMCORE_ISA {

/// The number of input vectors that meet a panel at once.
inline constexpr std::size_t batch_width = 4;

/// The sums of one tile for one input vector.
struct TileSums {
  F32 parts[tile_vectors];
};

/// A *span* is a stretch of one tile whose scales, and for a batch whose codes, are unpacked together.
inline constexpr std::size_t span_slices = 16;

/// Small enough to stay in the first-level cache.
struct Workspace {
  static constexpr std::size_t panel_bytes = 16 << 10;

  alignas(cache_line) std::byte panel[panel_bytes];
  CellScales scales[3 * span_slices];  ///< Two for each slice, and room for other forms of scales.
  TileSums sums[planar_job_vectors];
};
static_assert(sizeof(Workspace) <= planar_scratch_bytes);

/// The slices that hold a job's columns. The job may leave out one cell at either end.
struct SliceCover {
  std::size_t first;
  std::size_t end;
  std::size_t columns_before;
  std::size_t columns_after;

  explicit SliceCover(const ProductJob& job)
      : first(job.first_column / slice_columns),
        end(divide_up(job.first_column + job.columns, slice_columns)),
        columns_before(job.first_column % slice_columns),
        columns_after((end - first) * slice_columns - columns_before - job.columns) {}
};

/// Calls `visit(v, part)`, unrolled, for each part of the sums of `Vectors` inputs.
template <std::size_t Vectors, class Visit>
[[gnu::always_inline]] inline void for_each_sum(Visit visit) {
  for_each_index<Vectors * tile_vectors>([&](std::size_t i) { visit(i / tile_vectors, i % tile_vectors); });
}

/// Calls `add_tile(tile, workspace)` for each tile of the job, and writes out what it adds to the sums.
template <class AddTile>
inline void for_each_tile(const ProductJob& job, AddTile add_tile) {
  auto& workspace = *reinterpret_cast<Workspace*>(job.scratch);
  for (std::size_t row = 0; row < job.rows; row += tile_rows) {
    for (std::size_t vector = 0; vector < job.vectors; ++vector) workspace.sums[vector] = {};
    add_tile((job.first_row + row) / tile_rows, workspace);
    for (std::size_t vector = 0; vector < job.vectors; ++vector) {
      store(job.sums + vector * job.sums_stride + row, workspace.sums[vector]);
    }
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA
