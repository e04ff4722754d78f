#pragma once

// The form in which the CPU multiplies every matrix.
//
// A *tile* is as many rows as two vectors have 32-bit lanes. It is held as *words*, each of which has four
// bytes of every row. So no kernel adds across lanes, and one instruction scales many rows.
//
//              columns ─▶
//              quad    quad          quad
//     row 0   │a b c d│e f g h│ ··· │       │ ─ lane 0      quad:   4 columns, whose codes share a word
//     row 1   │a b c d│e f g h│ ··· │       │ ─ lane 1      group:  16 or 32 columns that share a scale
//       ⋮                                                   slice:  32 columns, a kernel's step
//             └───────── slice ─────────────┘ × 8 = strip   strip:  256 columns, a kernel's call
//
// A `Strip` says in which bits of which word each quad and each scale lies, and kernels follow it. In place,
// the words are the stored bytes, transposed into scratch. `prepare` packs them once, without gaps. A format
// whose groups have another length has them padded to a multiple of 16 columns, which meet zeros.
//
//     window  16 stored bytes of each row, which are transposed together
//     pass    one strip of a tile or two, and the vectors that meet it
//     level   a code as the small integer that is multiplied
//     panel   a strip's levels or values, unpacked once for a batch
//     term    a group's scale or minimum

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// In vectors, like every height here.
inline constexpr std::size_t tile_height = 2;
inline constexpr std::size_t quad_columns = 4;
inline constexpr std::size_t slice_columns = 32;
inline constexpr std::size_t strip_columns = 256;
inline constexpr std::size_t least_group_columns = 16;

inline constexpr std::size_t slice_quads = slice_columns / quad_columns;
inline constexpr std::size_t strip_slices = strip_columns / slice_columns;
inline constexpr std::size_t most_strip_groups = strip_columns / least_group_columns;

/// `word >> right << left & mask`, of the word that starts `offset` bytes into a strip.
struct Bits {
  std::uint32_t offset = 0;
  std::uint32_t right = 0;
  std::uint32_t left = 0;
  std::uint32_t mask = 0;
};

/// One plane of a quad's codes: the same bits of each byte of a word.
struct QuadPlace {
  std::uint32_t offset = 0;
  std::uint32_t shift = 0;
};

/// The union of two runs of bits. The second may have no mask.
struct NumberPlace {
  Bits first{};
  Bits second{};
};

/// A group's scale or minimum is the product of a number of its block and one of its own.
struct TermPlace {
  NumberPlace block{};
  NumberPlace group{};
  /// How many groups are left in the block, counting this one.
  std::uint32_t block_groups = 0;
};

struct Strip {
  QuadPlace low[strip_columns / quad_columns]{};
  QuadPlace high[strip_columns / quad_columns]{};
  TermPlace scales[most_strip_groups]{};
  TermPlace minimums[most_strip_groups]{};
  /// The codes follow the scales, slice after slice and the low plane before the high one, and each byte is
  /// filled from its lowest bit with consecutive quads. Kernels that know this need not read `low` and
  /// `high`.
  bool is_packed = false;
};

/// What some bits stand for.
struct NumberType {
  enum class Kind {
    absent,      ///< 1.
    natural,     ///< Themselves.
    integer,     ///< (bits ^ flip) * multiplier - bias.
    byte_float,  ///< table[bits], which is also computed for magnitudes from `least` to `most`.
    small_book,  ///< table[bits], of 16 values.
    book,        ///< table[bits], of 256.
    f16,
    bf16,
    f32,
  };

  Kind kind = Kind::absent;
  std::uint32_t flip = 0;
  float multiplier = 1;
  float bias = 0;
  const float* table = nullptr;
  std::uint32_t mantissa_bits = 0;
  std::uint32_t exponent_bias = 0;
  std::uint32_t sign_bit = 0;
  std::uint32_t magnitude_mask = 0;
  std::uint32_t least = 0;
  std::uint32_t most = 0;
};

struct TermType {
  NumberType block{};
  NumberType group{};
  float factor = 1;
};

/// The elements as small integers, for integer dot products: unit * (level - zero) + remainder. They
/// are exact, or else rounded (rounding.hpp).
struct Levels {
  /// Without a table, the level is the code. `flip` is XORed into codes of eight bits.
  bool has_table = false;
  /// Of 12 bits and signed. Only rounded levels are.
  bool is_wide = false;
  /// By code, with the high bytes of wide levels in the second. For FP8, see `ByteFloatReader`.
  std::uint8_t table[64]{};
  std::uint8_t second_table[16]{};
  std::uint8_t flip = 0;
  /// Zero if the elements are no such integers.
  int largest = 0;
  float unit = 1;
  std::int32_t zero = 0;
  float remainder = 0;
};

/// All that kernels know of a format, besides its strips. A weight is element * scale + minimum.
struct TileFormat {
  /// F32, F16 and BF16 fill their words in the order of the columns, and need no `Strip`.
  NumberType element{};
  std::uint32_t low_bits = 0;
  std::uint32_t high_bits = 0;
  Levels levels{};
  /// 16 or 32; zero without scales.
  std::size_t group_columns = 0;
  TermType scale{};
  TermType minimum{};
  bool has_minimum = false;
  /// Then a weight is (element - minimum) * scale, and the minimum's factor is -1.
  bool minimum_is_zero = false;
  /// How many slices of a quantized input share a scale: 1, 2 or 4.
  std::size_t input_group_slices = 1;
};

}  // namespace llmcore::cpu
