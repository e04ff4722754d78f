#pragma once

#include "cpu/kernels/planar_codes.hpp"

// Turns a tile's block scales and sub-scales into two floats per row and cell. After this step nothing is
// left of a format but the width of its codes.
namespace llmcore::cpu::LLMCORE_ISA {

/// `scale * s` and, if the format has one, `minimum * t`.
struct CellScales {
  F32 scale[tile_vectors];
  F32 minimum[tile_vectors];
};

inline std::size_t cells_per_slice(const CodedTiles& matrix) {
  return matrix.grid.cell_columns == slice_columns ? 1 : 2;
}

/// Reads `lanes` numbers, starting with number `index`.
[[gnu::always_inline]] inline F32 load_numbers(const std::byte* numbers, ScaleType type, std::size_t index) {
  if (type == ScaleType::f16) [[likely]]
    return load_f16(numbers + 2 * index);
  return type == ScaleType::bf16 ? load_bf16(numbers + 2 * index) : load<F32>(numbers + 4 * index);
}

inline constexpr std::size_t scale_prefetch_distance = 512;

[[gnu::always_inline]] inline void load_block(const BlockRun& run, std::size_t block,
                                              F32 (&to)[tile_vectors]) {
  const std::size_t bytes = tile_rows * (run.type == ScaleType::f32 ? 4 : 2);
  prefetch(run.numbers + block * bytes, 1, scale_prefetch_distance);
#pragma GCC unroll 4
  for (std::size_t part = 0; part < tile_vectors; ++part) {
    to[part] = load_numbers(run.numbers, run.type, block * tile_rows + part * lanes);
  }
}

[[gnu::always_inline]] inline F32 load_cell(const CellRun& run, std::size_t cell, std::size_t part) {
  const std::byte* codes = run.codes + cell * tile_rows;
  if (part == 0) prefetch(codes, 1, scale_prefetch_distance);
  return to_float(load_u8(codes + part * lanes) - run.bias);
}

template <bool SubScales, bool Minimum>
inline void expand_cells(const CodedTiles& matrix, std::size_t tile, std::size_t first_cell,
                         std::size_t cells, CellScales* __restrict to) {
  const std::size_t cells_per_block = matrix.grid.cells_per_block;
  const CellRun sub_scales = matrix.sub_scales;
  const CellRun sub_minimums = matrix.sub_minimums;
  std::size_t block = tile * matrix.blocks + first_cell / cells_per_block;
  std::size_t cells_left = cells_per_block - first_cell % cells_per_block;
  std::size_t cell = tile * matrix.slices * cells_per_slice(matrix) + first_cell;
  for (const std::size_t end = cell + cells; cell < end; ++block, cells_left = cells_per_block) {
    F32 scales[tile_vectors];
    F32 minimums[tile_vectors];
    load_block(matrix.scales, block, scales);
    if constexpr (Minimum) load_block(matrix.minimums, block, minimums);
    const std::size_t block_end = min(end, cell + cells_left);
    do {
#pragma GCC unroll 4
      for (std::size_t part = 0; part < tile_vectors; ++part) {
        to->scale[part] = SubScales ? scales[part] * load_cell(sub_scales, cell, part) : scales[part];
        if constexpr (Minimum) {
          to->minimum[part] =
              SubScales ? minimums[part] * load_cell(sub_minimums, cell, part) : minimums[part];
        }
      }
      ++to;
    } while (++cell < block_end);
  }
}

/// Writes the CellScales of some slices of a tile.
inline void expand_scales(const CodedTiles& matrix, std::size_t tile, std::size_t first_slice,
                          std::size_t slices, CellScales* to) {
  const std::size_t per_slice = cells_per_slice(matrix);
  const std::size_t first = first_slice * per_slice;
  const std::size_t cells = slices * per_slice;
  if (matrix.sub_scales.codes != nullptr) {
    if (matrix.minimums.numbers != nullptr) return expand_cells<true, true>(matrix, tile, first, cells, to);
    return expand_cells<true, false>(matrix, tile, first, cells, to);
  }
  if (matrix.minimums.numbers != nullptr) return expand_cells<false, true>(matrix, tile, first, cells, to);
  expand_cells<false, false>(matrix, tile, first, cells, to);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
