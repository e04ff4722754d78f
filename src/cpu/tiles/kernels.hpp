#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/tiles/tile.hpp"
#include "llmcore/compute/precision.hpp"

namespace llmcore::cpu {

/// A batch meets one tile at a time. A lone vector may meet two distant ones, which share the work of
/// following the strip.
inline constexpr std::size_t most_pass_tiles = 2;

/// The memory to start loading during a pass: for each tile, `bytes` from `first + tile * spacing`.
struct Ahead {
  std::uintptr_t first = 0;  ///< It may lie past the end of the matrix.
  std::size_t spacing = 0;
  std::size_t bytes = 0;
};

/// One strip of a tile or two, and the vectors that meet it.
struct Pass {
  const TileFormat* format = nullptr;
  const Strip* strip = nullptr;
  const std::byte* words[most_pass_tiles]{};
  /// The columns that count. The weights beside them may be anything, and their inputs are zero.
  std::size_t begin = 0;
  std::size_t end = 0;
  /// Quantized vectors, in which the slice that holds column `begin` is `input_offset` bytes from the start.
  const std::byte* const* inputs = nullptr;
  std::size_t input_offset = 0;
  std::size_t vectors = 0;
  /// [vector][row]. A pass adds to them.
  float* sums = nullptr;
  Ahead ahead{};
  std::byte* scratch = nullptr;
};

/// The size of a pass's scratch, in words.
inline constexpr std::size_t pass_scratch_words = most_pass_tiles * strip_columns;

/// The kernels for a format at one precision. A sum has the same bits from both that multiply.
struct Method {
  /// Converts `slices` slices of a vector, the first of which is slice number `first` of a row. A NaN or an
  /// infinity among them makes every sum of the vector NaN or infinite.
  void (*quantize)(const TileFormat& format, const float* values, std::size_t first, std::size_t slices,
                   std::byte* input) = nullptr;
  std::size_t input_slice_bytes = 0;
  void (*multiply_batch)(const Pass& pass) = nullptr;
  void (*multiply_lone)(const Pass& pass) = nullptr;
  std::size_t lone_tiles = 1;
};

/// Products with inputs of 8 bits (`fast`) or 16 (`high`), for a format that has levels.
struct IntegerKernels {
  Method (*method_for)(const TileFormat& format, Precision precision, bool all_strips_packed);
};

struct FloatKernels {
  /// `in_bf16` rounds plain numbers of 16 bits, and the inputs that meet them, to BF16.
  Method (*method_for)(const TileFormat& format, bool in_bf16, bool in_place);
  /// Writes the values of one row of the first tile, for the pass's whole slices.
  void (*decode_row)(const Pass& pass, std::size_t row, float* values);
};

/// The bytes of a stored row that become four words at once.
inline constexpr std::size_t window_bytes = 16;

/// A word that is put together from others: the union of its `Bits`, XORed with `flip`.
struct AssembledWord {
  std::uint32_t moves = 0;
  std::uint32_t flip = 0;
};

struct WordKernels {
  /// Transposes the windows that start at `offsets` in each row of a tile. Meanwhile it starts to load
  /// half as many bytes from `ahead`.
  void (*load)(const std::byte* first_row, std::size_t row_stride, const std::uint32_t* offsets,
               std::size_t windows, std::uintptr_t ahead, std::byte* words);
  /// Each word takes the next of `moves`, which read `from`.
  void (*assemble)(const AssembledWord* recipes, std::size_t count, const Bits* moves, const std::byte* from,
                   std::byte* words);
  /// For each of `count` vectors, writes one tile's sums times `factors`, and sets them to zero.
  void (*take_sums)(float* sums, std::size_t sums_stride, const float* factors, std::size_t count,
                    float* output, std::size_t output_stride);
};

}  // namespace llmcore::cpu
