#pragma once

// Readers of levels for elements that are no small integers, and so are rounded: see `Levels`.

#include "cpu/tiles/levels.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// table[index] for indices from 0 to 63.
inline U8 lookup_64(const std::uint8_t* table, U8 indices) {
#if defined(__AVX512VBMI__)
  return U8(_mm512_permutexvar_epi8(__m512i(indices), load<__m512i>(table)));
#else
  const auto part = [&](std::size_t i) { return lookup(broadcast_16_bytes(table + 16 * i), indices & 15); };
  const I8 at = I8(indices);
  return at < 32 ? (at < 16 ? part(0) : part(1)) : (at < 48 ? part(2) : part(3));
#endif
}

/// A codebook's levels of 12 bits, for `Int16Dots`.
template <std::size_t height, class Codes>
class WideBookReader {
 public:
  explicit WideBookReader(const Pass& pass)
      : codes_(pass),
        low_(broadcast_16_bytes(pass.format->levels.table)),
        high_(broadcast_16_bytes(pass.format->levels.second_table)),
        words_{pass.words[0], pass.words[most_pass_tiles - 1]} {}

  void add_units(const Pass& /*pass*/, GroupTerms<height>& /*terms*/) const {}

  void read(std::size_t slice, std::size_t quad, Operands<Int16Dots, height>& operands) const {
    U32 codes[height];
    codes_.read(slice, quad, words_, codes);
    unrolled<height>([&](std::size_t t) {
      const U16 low = U16(lookup(low_, U8(codes[t])));
      const U16 high = U16(lookup(high_, U8(codes[t])));
      operands[0][t] = U8((low & 0x00FF) | high << 8);
      operands[1][t] = U8(low >> 8 | (high & 0xFF00));
    });
  }

 private:
  Codes codes_;
  U8 low_, high_;
  const std::byte* words_[most_pass_tiles];
};

/// FP8, in a unit for each slice of each row. A code's level follows from its distance, counted in codes,
/// below the top of the slice's highest binade. Wide levels, for `Int16Dots`, keep four binades more.
template <class Dots, std::size_t height>
class ByteFloatReader {
 public:
  static constexpr bool is_wide = std::is_same_v<Dots, Int16Dots>;

  explicit ByteFloatReader(const Pass& pass)
      : codes_(pass),
        levels_(pass.format->levels.table),
        subnormals_(broadcast_16_bytes(pass.format->levels.second_table)),
        four_binades_(broadcast<U8>(4 << pass.format->element.mantissa_bits)),
        words_{pass.words[0], pass.words[most_pass_tiles - 1]} {
    const auto binade = static_cast<std::uint8_t>(1 << pass.format->element.mantissa_bits);
    for (std::size_t slice = first_slice(pass); slice < end_slice(pass); ++slice) {
      U8 tops[height];
      unrolled<height>([&](std::size_t t) { tops[t] = broadcast<U8>(binade); });
      const auto add_quad = [&](std::size_t quad, std::uint32_t mask) {
        U32 codes[height];
        codes_.read(slice, quad, words_, codes);
        unrolled<height>([&](std::size_t t) { tops[t] = max(tops[t], U8(codes[t] & mask)); });
      };
      const std::size_t first = slice * slice_columns;
      if (first >= pass.begin && first + slice_columns <= pass.end) [[likely]] {
        unrolled<slice_quads>([&](std::size_t quad) { add_quad(quad, 0x7F * each_byte); });
      } else {
        for (std::size_t at = max(first, pass.begin); at < min(first + slice_columns, pass.end); ++at)
          add_quad((at - first) / quad_columns, 0x7FU << at % quad_columns * 8);
      }
      unrolled<height>([&](std::size_t t) {
        const U8 pairs = max(tops[t], U8(U32(tops[t]) << 16 | U32(tops[t]) >> 16));
        tops_[slice][t] = max(pairs, U8(U32(pairs) << 8 | U32(pairs) >> 24)) | broadcast<U8>(binade - 1);
      });
    }
  }

  /// Multiplies the scale of each slice by its highest power of two.
  void add_units(const Pass& pass, GroupTerms<height>& terms) const {
    const TileFormat& format = *pass.format;
    const bool has_scales = format.scale.block.kind != NumberType::Kind::absent ||
                            format.scale.group.kind != NumberType::Kind::absent;
    const ShiftCount shift = shift_count(24 + format.element.mantissa_bits);
    const std::uint32_t rebias = 127 - format.element.exponent_bias;
    for (std::size_t slice = first_slice(pass); slice < end_slice(pass); ++slice) {
      unrolled<height>([&](std::size_t t) {
        const F32 power = F32(((U32(tops_[slice][t]) >> shift) + rebias) << 23);
        terms.scales[slice][t] = has_scales ? terms.scales[slice][t] * power : power;
      });
    }
  }

  void read(std::size_t slice, std::size_t quad, Operands<Dots, height>& operands) const {
    U32 codes[height];
    codes_.read(slice, quad, words_, codes);
    unrolled<height>([&](std::size_t t) {
      const U8 magnitudes = U8(codes[t]) & 0x7F;
      U8 distances = tops_[slice][t] - magnitudes + lookup(subnormals_, min(magnitudes, broadcast<U8>(8)));
      const U16 multipliers = U16(distances < four_binades_ ? broadcast<U8>(16) : broadcast<U8>(1));
      if constexpr (is_wide) distances = min(distances, U8(distances - four_binades_));
      // Negating 128 + level gives 128 - level.
      const U8 positive = lookup_64(levels_, min(distances, broadcast<U8>(63)));
      const U8 levels = I8(codes[t]) < 0 ? -positive : positive;
      if constexpr (is_wide) {
        operands[0][t] = U8((I16(U16(levels) << 8) >> 8) * I16(multipliers & 0xFF));
        operands[1][t] = U8((I16(levels) >> 8) * I16(multipliers >> 8));
      } else {
        operands[0][t] = levels;
      }
    });
  }

 private:
  PlannedCodes<Planes::bytes> codes_;
  const std::uint8_t* levels_;
  U8 subnormals_, four_binades_;
  const std::byte* words_[most_pass_tiles];
  U8 tops_[strip_slices][height];
};

}  // namespace llmcore::cpu::LLMCORE_ISA
