#pragma once

// Reads a strip's codes and scales out of its words.

#include "cpu/simd/vector.hpp"
#include "cpu/tiles/kernels.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

using ShiftCount = decltype(shift_count(0));

inline constexpr std::uint32_t each_byte = 0x01010101;

inline constexpr std::size_t word_bytes = tile_height * vector_bytes;

/// Vector `h` of the words at `offset`, counting on from one tile into the next.
[[gnu::always_inline]] inline U32 load_word(const std::byte* const* words, std::size_t h,
                                            std::size_t offset) {
  return load<U32>(words[h / tile_height] + offset + h % tile_height * vector_bytes);
}

class BitsReader {
 public:
  explicit BitsReader(const Bits& bits)
      : offset_(bits.offset),
        right_(shift_count(bits.right)),
        left_(shift_count(bits.left)),
        mask_(broadcast<U32>(bits.mask)) {}

  U32 operator()(const std::byte* const* words, std::size_t h) const {
    return load_word(words, h, offset_) >> right_ << left_ & mask_;
  }

 private:
  std::size_t offset_;
  ShiftCount right_, left_;
  U32 mask_;
};

/// How a format's codes lie in words.
enum class Planes { bytes, one, two };

inline Planes planes_of(const TileFormat& format) {
  return format.low_bits == 8 ? Planes::bytes : format.high_bits == 0 ? Planes::one : Planes::two;
}

// A reader of codes gives the same quad of each vector of rows, a byte for each code. The quad is counted
// within its slice, and known to the compiler.

/// Follows the strip.
template <Planes planes>
class PlannedCodes {
 public:
  static constexpr bool are_bytes = planes == Planes::bytes;

  explicit PlannedCodes(const Pass& pass)
      : strip_(*pass.strip),
        low_mask_(broadcast<U32>(((1u << pass.format->low_bits) - 1) * each_byte)),
        high_mask_(broadcast<U32>(((1u << pass.format->high_bits) - 1) * each_byte << pass.format->low_bits)),
        low_bits_(shift_count(pass.format->low_bits)) {}

  template <std::size_t height>
  [[gnu::always_inline]] void read(std::size_t slice, std::size_t quad, const std::byte* const* words,
                                   U32 (&codes)[height]) const {
    const QuadPlace& low = strip_.low[slice * slice_quads + quad];
    unrolled<height>([&](std::size_t t) { codes[t] = load_word(words, t, low.offset); });
    if constexpr (planes != Planes::bytes) {
      const ShiftCount shift = shift_count(low.shift);
      unrolled<height>([&](std::size_t t) { codes[t] = codes[t] >> shift & low_mask_; });
    }
    if constexpr (planes == Planes::two) {
      const QuadPlace& high = strip_.high[slice * slice_quads + quad];
      const ShiftCount from = shift_count(high.shift);
      unrolled<height>([&](std::size_t t) {
        codes[t] =
            or_masked(codes[t], move_bits(load_word(words, t, high.offset), from, low_bits_), high_mask_);
      });
    }
  }

 private:
  const Strip& strip_;
  U32 low_mask_, high_mask_;
  ShiftCount low_bits_;
};

/// For a strip that `is_packed`.
template <int low_bits, int high_bits>
class PackedCodes {
 public:
  static constexpr bool are_bytes = false;

  explicit PackedCodes(const Pass& pass) : start_(pass.strip->low[0].offset) {}

  template <std::size_t height>
  [[gnu::always_inline]] void read(std::size_t slice, std::size_t quad, const std::byte* const* words,
                                   U32 (&codes)[height]) const {
    unrolled<height>([&](std::size_t t) {
      const std::byte* low = words[t / tile_height] + start_ + slice * (low_bits + high_bits) * word_bytes +
                             t % tile_height * vector_bytes;
      codes[t] = moved(low, quad * low_bits, 0) & ((1u << low_bits) - 1) * each_byte;
      if constexpr (high_bits > 0) {
        const U32 mask = broadcast<U32>(((1u << high_bits) - 1) * each_byte << low_bits);
        codes[t] = or_masked(codes[t], moved(low + low_bits * word_bytes, quad * high_bits, low_bits), mask);
      }
    });
  }

 private:
  /// The word of a plane that has bit number `bit` of each column, shifted to bring that to `position`.
  static U32 moved(const std::byte* plane, std::size_t bit, std::size_t position) {
    const U32 word = load<U32>(plane + bit / 8 * word_bytes);
    return bit % 8 >= position ? word >> (bit % 8 - position) : word << (position - bit % 8);
  }

  std::size_t start_;
};

[[gnu::noinline]] inline F32 look_up_each(const float* table, U32 bits) {
  F32 values{};
  for (std::size_t lane = 0; lane < lanes; ++lane) values[lane] = table[bits[lane]];
  return values;
}

inline F32 from_byte_float(const NumberType& type, U32 bits) {
  const U32 magnitude = bits & type.magnitude_mask;
  if (any_of((I32(magnitude) < std::int32_t(type.least)) | (I32(magnitude) > std::int32_t(type.most))))
      [[unlikely]]
    return look_up_each(type.table, bits);
  const std::uint32_t exponent_one = (127 - type.exponent_bias) << 23;
  const U32 normal = (magnitude << shift_count(23 - type.mantissa_bits)) + exponent_one;
  if (type.mantissa_bits == 0) return F32(normal);
  const F32 least = F32(broadcast<U32>(exponent_one - ((type.mantissa_bits - 1) << 23)));
  const U32 subnormal = U32(to_float(I32(magnitude)) * least);
  return F32((I32(magnitude) < 1 << type.mantissa_bits ? subnormal : normal) | (bits & type.sign_bit) << 24);
}

/// Calls `use` with the function that gives the exact values of such bits.
template <class Use>
[[gnu::always_inline]] inline void with_conversion(const NumberType& type, const Use& use) {
  using Kind = NumberType::Kind;
  if (type.kind == Kind::natural) return use([](U32 bits) { return to_float(I32(bits)); });
  if (type.kind == Kind::f16) return use([](U32 bits) { return from_f16(bits); });
  if (type.kind == Kind::integer) {
    return use([flip = type.flip, multiplier = splat(type.multiplier), addend = splat(0 - type.bias)](
                   U32 bits) { return fma(to_float(I32(bits ^ flip)), multiplier, addend); });
  }
  if (type.kind == Kind::byte_float) return use([&](U32 bits) { return from_byte_float(type, bits); });
  if (type.kind == Kind::small_book)
    return use([&](U32 bits) { return lookup_16_floats(type.table, I32(bits)); });
  if (type.kind == Kind::book) return use([&](U32 bits) { return look_up_each(type.table, bits); });
  const ShiftCount shift = shift_count(type.kind == Kind::bf16 ? 16 : 0);
  use([&](U32 bits) { return F32(bits << shift); });
}

/// Writes a number of each vector of rows, as `convert` gives it.
template <std::size_t height, class Convert>
[[gnu::always_inline]] inline void read_number(const NumberPlace& place, const std::byte* const* words,
                                               const Convert& convert, F32 (&values)[height]) {
  U32 bits[height];
  const ShiftCount right = shift_count(place.first.right);
  unrolled<height>(
      [&](std::size_t t) { bits[t] = load_word(words, t, place.first.offset) >> right & place.first.mask; });
  if (place.second.mask != 0) [[unlikely]] {
    const BitsReader second(place.second);
    unrolled<height>([&](std::size_t t) { bits[t] |= second(words, t); });
  }
  unrolled<height>([&](std::size_t t) { values[t] = convert(bits[t]); });
}

/// Writes the scale or the minimum of the first `groups` groups, without its factor.
template <std::size_t height>
[[gnu::noinline, gnu::flatten]] void read_terms(const TermType& type, const TermPlace* places,
                                                std::size_t groups, const std::byte* const* all_words,
                                                F32 (*__restrict terms)[height]) {
  const std::byte* const words[] = {all_words[0], all_words[most_pass_tiles - 1]};
  const bool has_block = type.block.kind != NumberType::Kind::absent;
  if (!has_block || type.group.kind == NumberType::Kind::absent) {
    const NumberPlace TermPlace::*number = has_block ? &TermPlace::block : &TermPlace::group;
    return with_conversion(has_block ? type.block : type.group, [&](const auto& convert) {
      for (std::size_t g = 0; g < groups; ++g) read_number(places[g].*number, words, convert, terms[g]);
    });
  }
  std::size_t g = 0;
  while (g < groups) {
    F32 block[height];
    with_conversion(type.block,
                    [&](const auto& convert) { read_number(places[g].block, words, convert, block); });
    const std::size_t end = min<std::size_t>(groups, g + places[g].block_groups);
    with_conversion(type.group, [&](const auto& convert) {
      for (; g < end; ++g) {
        F32 group[height];
        read_number(places[g].group, words, convert, group);
        unrolled<height>([&](std::size_t t) { terms[g][t] = block[t] * group[t]; });
      }
    });
  }
}

/// The scales and, if the format has any, the minimums of a pass, as [group][vector of rows].
template <std::size_t height>
struct GroupTerms {
  F32 scales[most_strip_groups][height];
  F32 minimums[most_strip_groups][height];

  /// Reads those of the first `slices` slices, and returns their number.
  std::size_t read(const Pass& pass, std::size_t slices) {
    const TileFormat& format = *pass.format;
    const std::size_t groups = format.group_columns == slice_columns ? slices : 2 * slices;
    read_terms(format.scale, pass.strip->scales, groups, pass.words, scales);
    if (format.has_minimum) read_terms(format.minimum, pass.strip->minimums, groups, pass.words, minimums);
    return groups;
  }
};

}  // namespace llmcore::cpu::LLMCORE_ISA
