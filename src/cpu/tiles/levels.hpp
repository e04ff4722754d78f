#pragma once

// Where an integer product gets the levels of a quad: from the words, or from a panel.

#include <type_traits>

#include "cpu/tiles/dots.hpp"
#include "cpu/tiles/pass.hpp"
#include "cpu/tiles/strip_reader.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

template <class Dots, std::size_t height>
using Operands = U8[Dots::operands][height];

template <class Dots, std::size_t vectors, class Codes, bool has_table>
class LevelReader {
 public:
  static constexpr std::size_t height = vectors;

  explicit LevelReader(const Pass& pass)
      : codes_(pass),
        table_(has_table ? broadcast_16_bytes(pass.format->levels.table)
                         : broadcast<U8>(pass.format->levels.flip)),
        words_{pass.words[0], pass.words[most_pass_tiles - 1]} {}

  void read(std::size_t slice, std::size_t quad, Operands<Dots, height>& operands) const {
    U32 codes[height];
    codes_.read(slice, quad, words_, codes);
    unrolled<height>([&](std::size_t t) {
      const U8 levels = has_table          ? lookup(table_, U8(codes[t]))
                        : Codes::are_bytes ? U8(codes[t]) ^ table_
                                           : U8(codes[t]);
      unrolled<Dots::operands>([&](std::size_t i) { operands[i][t] = Dots::operand(levels, i); });
    });
  }

 private:
  Codes codes_;
  U8 table_;  ///< Or the flip.
  const std::byte* words_[most_pass_tiles];
};

/// Returns `use(std::type_identity<Reader>{})` for the reader of a format's levels. Following the strip
/// always works. Knowing where packed codes lie is a third faster, and is compiled for the usual widths.
///
/// Codes of over four bits take one tile at a time: two would keep memory waiting and, in place, overflow the
/// first cache.
template <class Dots, std::size_t most_height, class Use>
auto with_level_reader(const TileFormat& format, bool packed, const Use& use) {
  const auto with = [&]<class Codes, bool has_table = false, std::size_t height = most_height>() {
    return use(std::type_identity<LevelReader<Dots, height, Codes, has_table>>{});
  };
  const auto is = [&](std::uint32_t low, std::uint32_t high) {
    return packed && format.low_bits == low && format.high_bits == high;
  };
  const Planes planes = planes_of(format);
  if (format.levels.has_table) {
    if (is(4, 0)) return with.template operator()<PackedCodes<4, 0>, true>();
    if (is(2, 1)) return with.template operator()<PackedCodes<2, 1>, true>();
    return planes == Planes::one ? with.template operator()<PlannedCodes<Planes::one>, true>()
                                 : with.template operator()<PlannedCodes<Planes::two>, true>();
  }
  if constexpr (Dots::largest_level >= UINT8_MAX) {
    if (planes == Planes::bytes)
      return with.template operator()<PlannedCodes<Planes::bytes>, false, tile_height>();
  }
  if (is(1, 0)) return with.template operator()<PackedCodes<1, 0>>();
  if (is(2, 0)) return with.template operator()<PackedCodes<2, 0>>();
  if (is(2, 1)) return with.template operator()<PackedCodes<2, 1>>();
  if (is(4, 0)) return with.template operator()<PackedCodes<4, 0>>();
  if constexpr (Dots::largest_level >= 31) {
    if (is(4, 1)) return with.template operator()<PackedCodes<4, 1>, false, tile_height>();
    if (is(4, 2)) return with.template operator()<PackedCodes<4, 2>, false, tile_height>();
    if (format.low_bits == 4 && planes == Planes::two)
      return with.template operator()<PlannedCodes<Planes::two>, false, tile_height>();
  }
  return planes == Planes::one ? with.template operator()<PlannedCodes<Planes::one>>()
                               : with.template operator()<PlannedCodes<Planes::two>>();
}

/// A tile's levels as the dot products take them, in a pass's scratch.
template <class Dots>
class Panel {
 public:
  explicit Panel(const Pass& pass) : slices_(reinterpret_cast<Slice*>(pass.scratch)) {}

  [[gnu::noinline, gnu::flatten]] void fill(const Pass& pass) const {
    with_level_reader<Dots, tile_height>(
        *pass.format, pass.strip->is_packed,
        [&]<class Reader>(std::type_identity<Reader>) { fill(pass, Reader(pass)); });
  }

  template <class Reader>
  void fill(const Pass& pass, const Reader& reader) const {
    Slice* const slices = slices_;
    for (std::size_t slice = first_slice(pass), end = end_slice(pass); slice < end; ++slice) {
      // All reads come before the writes, which for all the compiler knows could change the words.
      Slice levels;
      unrolled<slice_quads>([&](std::size_t quad) { reader.read(slice, quad, levels[quad]); });
      unrolled<slice_quads>([&](std::size_t quad) { copy(levels[quad], slices[slice][quad]); });
    }
  }

  void read(std::size_t slice, std::size_t quad, Operands<Dots, tile_height>& operands) const {
    copy(slices_[slice][quad], operands);
  }

 private:
  using Slice = Operands<Dots, tile_height>[slice_quads];

  static void copy(const Operands<Dots, tile_height>& from, Operands<Dots, tile_height>& to) {
    for_each_sum<Dots::operands, tile_height>([&](std::size_t i, std::size_t t) { to[i][t] = from[i][t]; });
  }

  Slice* slices_;
};

}  // namespace llmcore::cpu::LLMCORE_ISA
