#include "quant/grid_formats.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>

#include "llmcore/quant/layouts.hpp"
#include "quant/grid_points.hpp"

// Eight codes are handled at once, as the bytes of a 64-bit word. A block is eight runs of four such words.

namespace llmcore {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::uint64_t each_byte = 0x0101010101010101U;

constexpr std::int8_t ternary_values[] = {-1, 0, 1};
/// -1, 0 and 1, each less and plus an eighth, in eighths.
constexpr std::int8_t iq1_values[] = {-9, -7, -1, 1, 7, 9};
constexpr std::int8_t iq2_values[] = {-43, -43, -25, -8, 8, 25, 43, 43};
constexpr std::int8_t iq3_xxs_values[] = {-62, -52, -44, -36, -28, -20, -12, -4,
                                          4,   12,  20,  28,  36,  44,  52,  62};
constexpr std::int8_t iq3_s_values[] = {-15, -13, -11, -9, -7, -5, -3, -1, 1, 3, 5, 7, 9, 11, 13, 15};

constexpr std::int8_t all_indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/// What a function writes for each element: its value, or the index of that in the format's list.
enum class Writes { values, indices };

template <Writes writes>
constexpr const std::int8_t* written(const std::int8_t* values) {
  return writes == Writes::values ? values : all_indices;
}

/// Expands each point to a word with a byte for each element; index `i` stands for `levels[i * step]`.
template <typename Word, const std::string_view& points>
constexpr auto expand_grid(const std::int8_t* levels, unsigned step = 1) {
  constexpr unsigned index_bits = 16 / sizeof(Word);
  std::array<Word, points.size() / 4> grid{};
  const char* digit = points.data();
  for (Word& point : grid) {
    unsigned indices = 0;
    for (int i = 0; i < 4; ++i, ++digit) indices = indices * 16 + (*digit - (*digit <= '9' ? '0' : 'a' - 10));
    for (unsigned i = 0; i < sizeof(Word); ++i, indices >>= index_bits) {
      point |= Word{static_cast<std::uint8_t>(levels[indices % (1U << index_bits) * step])} << (8 * i);
    }
  }
  return grid;
}

template <Writes writes, const std::string_view& points>
constexpr auto iq2_grid = expand_grid<std::uint64_t, points>(written<writes>(iq2_values) + 4);
template <Writes writes>
constexpr auto iq3_xxs_grid =
    expand_grid<std::uint32_t, grid_points::iq3_xxs>(written<writes>(iq3_xxs_values) + 8);
template <Writes writes>
constexpr auto iq3_s_grid = expand_grid<std::uint32_t, grid_points::iq3_s>(written<writes>(iq3_s_values) + 8);
/// With the offset added, as -7, 1 and 9.
template <Writes writes>
constexpr auto iq1_grid = expand_grid<std::uint64_t, grid_points::iq1>(written<writes>(iq1_values) + 1, 2);

/// Negates chosen bytes of a word. No magnitude is zero, so adding one never carries into the next byte.
struct Signs {
  std::uint64_t flip = 0;
  std::uint64_t add = 0;

  /// The lists of values are symmetric, and their length `count` is a power of two.
  template <Writes writes, unsigned count>
  std::uint64_t apply(std::uint64_t magnitudes) const {
    return writes == Writes::values ? (magnitudes ^ flip) + add : magnitudes ^ add * (count - 1);
  }
};

/// Indexed by the sign bits. With seven of them, the eighth makes the number of minus signs even.
template <unsigned bits>
constexpr auto sign_table = [] {
  std::array<Signs, 1U << bits> table{};
  for (unsigned stored = 0; stored < table.size(); ++stored) {
    const unsigned signs = bits == 8 ? stored : stored | (std::popcount(stored) & 1) << 7;
    for (unsigned i = 0; i < 8; ++i) table[stored].add |= std::uint64_t{signs >> i & 1} << (8 * i);
    table[stored].flip = table[stored].add * 0xFF;
  }
  return table;
}();

template <typename Word>
Word load(const std::byte* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

unsigned u8(const std::byte* bytes) { return load<std::uint8_t>(bytes); }
unsigned u16(const std::byte* bytes) { return load<std::uint16_t>(bytes); }

/// Stores `word(0)` to `word(3)` as the 32 codes of `run`.
template <typename Word>
[[gnu::always_inline]] inline void store_run(std::int8_t* codes, std::size_t run, const Word& word) {
#pragma GCC unroll 4
  for (std::size_t i = 0; i < 4; ++i) {
    const std::uint64_t eight = word(i);
    std::memcpy(codes + 32 * run + 8 * i, &eight, sizeof(eight));
  }
}

/// Stores the sub-scales `2 * code + 1` of a block from the codes in the bytes of two words: those of the
/// first and of the second half of each run. One store of all sixteen lets the processor forward them to a
/// vector load.
void store_sub_scales(std::uint8_t* sub_scales, std::uint64_t first_halves, std::uint64_t second_halves) {
  using Bytes8 = std::uint8_t __attribute__((vector_size(8)));
  const auto first = std::bit_cast<Bytes8>(2 * first_halves + each_byte);
  const auto second = std::bit_cast<Bytes8>(2 * second_halves + each_byte);
  const auto both =
      __builtin_shufflevector(first, second, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15);
  std::memcpy(sub_scales, &both, sizeof(both));
}

void store_nibble_sub_scales(std::uint8_t* sub_scales, const std::byte* nibbles) {
  const auto word = load<std::uint64_t>(nibbles);
  store_sub_scales(sub_scales, word & 15 * each_byte, word >> 4 & 15 * each_byte);
}

std::uint64_t join(std::uint32_t first, std::uint32_t second) { return first | std::uint64_t{second} << 32; }

/// An IQ1 point with its offset added or, if `lower`, subtracted. The top bits keep borrows inside their
/// bytes.
template <Writes writes>
std::uint64_t iq1_point(unsigned index, bool lower) {
  const std::uint64_t less = !lower ? 0 : writes == Writes::values ? 2 * each_byte : each_byte;
  return ((iq1_grid<writes>[index] ^ 0x80 * each_byte) - less) ^ 0x80 * each_byte;
}

/// d; then for each run, four indices and a word of 4 x 7 signs and a 4-bit scale.
template <Writes writes>
std::uint16_t unpack_iq2_xxs(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  std::uint64_t scales = 0;
  for (std::size_t run = 0; run < 8; ++run) {
    const std::byte* indices = block + 2 + 8 * run;
    const auto extra = load<std::uint32_t>(indices + 4);
    store_run(codes, run, [&](std::size_t i) {
      return sign_table<7>[extra >> (7 * i) & 127].template apply<writes, 8>(
          iq2_grid<writes, grid_points::iq2_xxs>[u8(indices + i)]);
    });
    scales |= std::uint64_t{extra >> 28} << (8 * run);
  }
  store_sub_scales(sub_scales, scales, scales);
  return u16(block);
}

/// d; 32 words of a 9-bit index and 7 signs; 16 scales of 4 bits.
template <Writes writes>
std::uint16_t unpack_iq2_xs(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  for (std::size_t run = 0; run < 8; ++run) {
    store_run(codes, run, [&](std::size_t i) {
      const unsigned entry = u16(block + 2 + 8 * run + 2 * i);
      return sign_table<7>[entry >> 9].template apply<writes, 8>(
          iq2_grid<writes, grid_points::iq2_xs>[entry & 511]);
    });
  }
  store_nibble_sub_scales(sub_scales, block + 66);
  return u16(block);
}

/// d; the low bytes of 32 indices; 32 bytes of signs; the indices' two high bits; 16 scales of 4 bits.
template <Writes writes>
std::uint16_t unpack_iq2_s(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  for (std::size_t run = 0; run < 8; ++run) {
    const unsigned high = u8(block + 66 + run) << 8;
    store_run(codes, run, [&](std::size_t i) {
      const unsigned index = u8(block + 2 + 4 * run + i) | (high >> (2 * i) & 0x300);
      return sign_table<8>[u8(block + 34 + 4 * run + i)].template apply<writes, 8>(
          iq2_grid<writes, grid_points::iq2_s>[index]);
    });
  }
  store_nibble_sub_scales(sub_scales, block + 74);
  return u16(block);
}

/// d; 64 indices; for each run, a word of 4 x 7 signs and a 4-bit scale.
template <Writes writes>
std::uint16_t unpack_iq3_xxs(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  std::uint64_t scales = 0;
  for (std::size_t run = 0; run < 8; ++run) {
    const auto extra = load<std::uint32_t>(block + 66 + 4 * run);
    store_run(codes, run, [&](std::size_t i) {
      const std::byte* pair = block + 2 + 8 * run + 2 * i;
      return sign_table<7>[extra >> (7 * i) & 127].template apply<writes, 16>(
          join(iq3_xxs_grid<writes>[u8(pair)], iq3_xxs_grid<writes>[u8(pair + 1)]));
    });
    scales |= std::uint64_t{extra >> 28} << (8 * run);
  }
  store_sub_scales(sub_scales, scales, scales);
  return u16(block);
}

/// d; the low bytes of 64 indices; their high bits; 32 bytes of signs; 8 scales of 4 bits.
template <Writes writes>
std::uint16_t unpack_iq3_s(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  const auto nibbles = load<std::uint32_t>(block + 106);
  std::uint64_t scales = 0;
  for (std::size_t run = 0; run < 8; ++run) {
    const unsigned high = u8(block + 66 + run) << 8;
    const auto point = [&](std::size_t i) {
      return iq3_s_grid<writes>[u8(block + 2 + 8 * run + i) | (high >> i & 256)];
    };
    store_run(codes, run, [&](std::size_t i) {
      return sign_table<8>[u8(block + 74 + 4 * run + i)].template apply<writes, 16>(
          join(point(2 * i), point(2 * i + 1)));
    });
    scales |= std::uint64_t{nibbles >> (4 * run) & 15} << (8 * run);
  }
  store_sub_scales(sub_scales, scales, scales);
  return u16(block);
}

/// d; the low bytes of 32 indices; for each run, 4 x 3 high bits, a 3-bit scale and the offset's sign.
template <Writes writes>
std::uint16_t unpack_iq1_s(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  std::uint64_t scales = 0;
  for (std::size_t run = 0; run < 8; ++run) {
    const unsigned extra = u16(block + 34 + 2 * run);
    store_run(codes, run, [&](std::size_t i) {
      return iq1_point<writes>(u8(block + 2 + 4 * run + i) | (extra << 8 >> (3 * i) & 0x700), extra >> 15);
    });
    scales |= std::uint64_t{extra >> 12 & 7} << (8 * run);
  }
  store_sub_scales(sub_scales, scales, scales);
  return u16(block);
}

/// The low bytes of 32 indices; for each, 3 high bits and the offset's sign; four words of 4 x 3 scale bits
/// and a nibble of d.
template <Writes writes>
std::uint16_t unpack_iq1_m(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  for (std::size_t run = 0; run < 8; ++run) {
    const unsigned extra = u16(block + 32 + 2 * run);
    store_run(codes, run, [&](std::size_t i) {
      return iq1_point<writes>(u8(block + 4 * run + i) | (extra << 8 >> (4 * i) & 0x700),
                               extra >> (4 * i) & 8);
    });
  }
  const auto words = load<std::uint64_t>(block + 48);
  const std::uint64_t pairs = (words & 0x003F003F003F003FU) | (words << 2 & 0x3F003F003F003F00U);
  store_sub_scales(sub_scales, pairs & 7 * each_byte, pairs >> 3 & 7 * each_byte);
  return (words >> 12 & 0xF) | (words >> 24 & 0xF0) | (words >> 36 & 0xF00) | (words >> 48 & 0xF000);
}

using Bytes = std::uint8_t __attribute__((vector_size(16)));

/// Each byte is a fraction of 256. Stores the code of its first base-3 digit.
template <Writes writes>
void store_first_digits(Bytes fractions, std::int8_t* codes) {
  using SignedBytes = std::int8_t __attribute__((vector_size(16)));
  const auto centred = SignedBytes(fractions ^ std::uint8_t{128});
  constexpr std::int8_t third = 86 - 128, two_thirds = 170 - 128, zero = writes == Writes::indices;
  const auto digits = (centred < SignedBytes{} + third) - (centred > SignedBytes{} + two_thirds) + zero;
  std::memcpy(codes, &digits, sizeof(digits));
}

template <Writes writes>
std::uint16_t unpack_tq1_0(const std::byte* block, std::int8_t* codes, std::uint8_t* sub_scales) {
  // The five digits of each of the first 32 bytes are codes 32 apart, and those of the next 16 are 16 apart.
#pragma GCC unroll 3
  for (std::size_t run = 0; run < 3; ++run) {
    auto fractions = load<Bytes>(block + 16 * run);
#pragma GCC unroll 5
    for (std::size_t digit = 0; digit < 5; ++digit, fractions += fractions + fractions)
      store_first_digits<writes>(fractions, codes + (run < 2 ? 16 * run + 32 * digit : 160 + 16 * digit));
  }
  using Quads = std::uint32_t __attribute__((vector_size(16)));
  constexpr Bytes powers{1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27};
  store_first_digits<writes>(Bytes(Quads{} + load<std::uint32_t>(block + 48)) * powers, codes + 240);
  store_sub_scales(sub_scales, 0, 0);
  return u16(block + 52);
}

template <auto unpack, int unit_divisor>
[[gnu::flatten]] void unpack_with_scales(const std::byte* block, std::int8_t* codes, float* scales) {
  std::array<std::uint8_t, GridFormat::sub_scale_count> sub_scales;
  const float d = f16_to_float(unpack(block, codes, sub_scales.data())) / unit_divisor;
  for (std::size_t i = 0; i < sub_scales.size(); ++i) scales[i] = d * static_cast<float>(sub_scales[i]);
}

template <auto unpack_values, auto unpack_indices, int unit_divisor>
constexpr GridFormat describe(std::uint32_t block_bytes, std::uint32_t group_elements,
                              std::span<const std::int8_t> values, std::uint32_t sub_scale_bits,
                              std::uint32_t offset_elements = 0) {
  return {{GridFormat::elements, block_bytes, unpack_with_scales<unpack_values, unit_divisor>},
          unpack_indices,
          1.0F / unit_divisor,
          group_elements,
          values,
          sub_scale_bits,
          offset_elements};
}

}  // namespace

namespace grids {
using enum Writes;
constinit const GridFormat tq1_0 =
    describe<unpack_tq1_0<values>, unpack_tq1_0<indices>, 1>(54, 256, ternary_values, 0);
constinit const GridFormat iq1_s =
    describe<unpack_iq1_s<values>, unpack_iq1_s<indices>, 8>(50, 32, iq1_values, 3, 32);
constinit const GridFormat iq1_m =
    describe<unpack_iq1_m<values>, unpack_iq1_m<indices>, 8>(56, 16, iq1_values, 3, 8);
constinit const GridFormat iq2_xxs =
    describe<unpack_iq2_xxs<values>, unpack_iq2_xxs<indices>, 8>(66, 32, iq2_values, 4);
constinit const GridFormat iq2_xs =
    describe<unpack_iq2_xs<values>, unpack_iq2_xs<indices>, 8>(74, 16, iq2_values, 4);
constinit const GridFormat iq2_s =
    describe<unpack_iq2_s<values>, unpack_iq2_s<indices>, 8>(82, 16, iq2_values, 4);
constinit const GridFormat iq3_xxs =
    describe<unpack_iq3_xxs<values>, unpack_iq3_xxs<indices>, 4>(98, 32, iq3_xxs_values, 4);
constinit const GridFormat iq3_s =
    describe<unpack_iq3_s<values>, unpack_iq3_s<indices>, 1>(110, 32, iq3_s_values, 4);
}  // namespace grids

BlockLayout GridFormat::unpacked_layout() const {
  const auto bits = static_cast<std::uint32_t>(std::bit_width(values.size() - 1));
  BlockLayout layout{.elements = elements,
                     .block_bytes = sizeof(Unpacked),
                     .element = detail::unsigned_code({bits, 0, {{{elements, 8}}}}),
                     .scale = detail::f16_at(offsetof(Unpacked, scale))};
  if (const std::uint32_t run = offset_elements) {
    const Plane offsets{1, 0, {{{4, 8}, {run / 4, 0}, {elements / run, static_cast<std::int32_t>(8 * run)}}}};
    layout.element = detail::unsigned_code(offsets, {bits - 1, 1, {{{elements, 8}}}});
  }
  if (sub_scale_bits > 0) {
    const std::uint32_t groups = elements / group_elements;
    const auto stride = static_cast<std::int32_t>(8 * sub_scale_count / groups);
    const Plane halved{sub_scale_bits, 8 * offsetof(Unpacked, sub_scales) + 1, {{{groups, stride}}}};
    layout.sub = SubBlocks{groups, detail::unsigned_code(halved)};
  }
  const auto uneven = [&](int a, int b) { return b - a != values[1] - values[0]; };
  if (unit == 1 && std::adjacent_find(values.begin(), values.end(), uneven) == values.end()) {
    layout.multiplier = values[1] - values[0];
    layout.element.bias = -values[0];
    return layout;
  }
  std::array<float, 16> book{};
  for (std::size_t i = 0; i < book.size(); ++i) book[i] = values[std::min(i, values.size() - 1)] * unit;
  layout.codebook = Codebook(std::span(book).first(std::size_t{1} << bits));
  return layout;
}

const GridFormat* find_grid_format(const BlockDecoder& decoder) {
  using namespace grids;
  for (const GridFormat* format : {&tq1_0, &iq1_s, &iq1_m, &iq2_xxs, &iq2_xs, &iq2_s, &iq3_xxs, &iq3_s}) {
    if (format->decoder == decoder) return format;
  }
  return nullptr;
}

}  // namespace llmcore
