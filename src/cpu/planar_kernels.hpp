#pragma once

#include <cstddef>
#include <cstdint>

#include "compute/planar.hpp"
#include "cpu/isa.hpp"
#include "cpu/weights.hpp"

// The CPU's planar form, and the kernels on it.
//
// A *tile* is two vectors' worth of rows, and each 32-bit lane belongs to one row. So no kernel adds across
// lanes, and one instruction applies the scales of many rows.
// A *quad* is the four codes of consecutive columns that fill a lane.
// A *slice* is 32 columns of a tile: eight quads, which take one vector for each bit of the code.
// A *part* is one vector's worth of the rows of a tile.
// A *cell* is the 16 or 32 columns of a slice that share a scale. A group of any other length is padded to
// whole cells, and meets zeros in the input there.
// A *stretch* is four slices within one block, for kernels that keep sub-scales in integers.

namespace llmcore::cpu {

inline constexpr std::size_t slice_columns = 32;
inline constexpr std::size_t stretch_columns = 128;
inline constexpr std::size_t tile_vectors = 2;

constexpr std::size_t tile_rows_of(Isa isa) { return tile_vectors * vector_bytes_of(isa) / 4; }

/// The codes are dealt into this many distant streams, by part and by even or odd slice, because a core reads
/// several streams from memory faster than one.
inline constexpr std::size_t code_streams = 2 * tile_vectors;

/// The most vectors in one job.
inline constexpr std::size_t planar_job_vectors = 64;

/// The working memory of one job.
inline constexpr std::size_t planar_scratch_bytes = std::size_t{48} << 10;

/// How the columns of a row are dealt into cells.
struct CellGrid {
  std::size_t group_length = 0;
  std::size_t cell_columns = 0;
  std::size_t cells_per_group = 0;
  std::size_t cells_per_block = 0;

  std::size_t padded_group_length() const { return cells_per_group * cell_columns; }
  /// How many columns some whole groups take once padded.
  std::size_t padded(std::size_t columns) const { return columns / group_length * padded_group_length(); }
};

/// One number for each block, as [tile][block][row].
struct BlockRun {
  const std::byte* numbers = nullptr;
  ScaleType type{};
};

/// One byte for each cell, as [tile][cell][row].
struct CellRun {
  const std::byte* codes = nullptr;
  std::int32_t bias = 0;
};

/// A code, or its level where there are levels, stands for multiplier * code - bias.
struct CodeMeaning {
  float multiplier = 1;
  float bias = 0;
  /// Codes of four bits are first looked up here if `largest_level` is not zero.
  std::uint8_t levels[16]{};
  int largest_level = 0;
  /// The exact values, at least 16, if the format has a codebook.
  const float* codebook = nullptr;
  /// The first 16 of them, as [byte][code].
  std::uint8_t codebook_bytes[4][16]{};
};

/// A prepared matrix of codes. Runs that the format lacks are null.
struct CodedTiles {
  std::byte* codes = nullptr;  ///< Only the packing kernels write them.
  std::size_t stream_bytes = 0;
  int code_bits = 0;  ///< 1 to 6, or 8.
  CodeMeaning meaning{};
  CellGrid grid{};
  std::size_t slices = 0;  ///< In a tile.
  std::size_t blocks = 0;  ///< In a row, padding included.
  BlockRun scales{};
  BlockRun minimums{};
  float min_multiplier = 1;
  CellRun sub_scales{};
  CellRun sub_minimums{};
  /// Blocks are whole stretches without padding, and their sub-scales and sub-minimums lie within +-255.
  /// Jobs then take whole blocks.
  bool has_stretches = false;
};

/// A prepared matrix of plain numbers, as [tile][column][row].
struct DenseTiles {
  const std::byte* numbers = nullptr;
  ScaleType type{};
  std::size_t columns = 0;
};

/// Products whose inputs are rounded to 8 bits (`fast`) or 16 (`high`). Here and below, a job's columns
/// count the padding of cells.
struct PlanarIntegerKernels {
  /// Writes `input_cell_bytes` for the values of each cell.
  void (*round)(const CodedTiles&, Precision, const float* values, std::size_t cells, std::byte* input);
  std::size_t (*input_cell_bytes)(const CodedTiles&, Precision);
  /// A job may begin or end inside a slice, so each input needs a cell of zeros before it and after it.
  void (*multiply)(const CodedTiles&, const ProductJob&);
};

/// Products whose inputs are F32.
struct PlanarFloatKernels {
  void (*multiply_coded)(const CodedTiles&, const ProductJob&);
  void (*multiply_dense)(const DenseTiles&, const ProductJob&);
  /// Writes the exact values of some slices of one row.
  void (*decode)(const CodedTiles&, std::size_t row, std::size_t first_slice, std::size_t slices,
                 float* values);
};

struct PlanarPackKernels {
  /// Fills one tile from a byte per code, the rows being `row_stride` bytes apart.
  void (*pack)(const CodedTiles&, std::size_t tile, const std::uint8_t* codes, std::size_t row_stride);
  /// The same for codes of one bit that come eight to a byte. It reads each row in whole units of 16 bytes.
  void (*pack_bits)(const CodedTiles&, std::size_t tile, const std::uint8_t* bits, std::size_t row_stride);
};

}  // namespace llmcore::cpu
