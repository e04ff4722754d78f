#pragma once

// Random stored matrices in any format, for tests and benchmarks. A seed gives the same bytes everywhere.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/error.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::test {

/// SplitMix64.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBU;
    return mixed ^ mixed >> 31;
  }

  std::uint32_t below(std::size_t bound) { return static_cast<std::uint32_t>(next() % bound); }
  /// From `least` to `most`, both included.
  std::int32_t between(std::int32_t least, std::int32_t most) {
    return least + static_cast<std::int32_t>(below(most - least + 1));
  }
  bool one_in(std::uint32_t chances) { return below(chances) == 0; }
  /// In (0, 1].
  float uniform() { return static_cast<float>((next() >> 40) + 1) * 0x1p-24F; }
  float gaussian() {
    const float radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(6.2831853F * uniform());
  }

  template <typename T, std::size_t count>
  T pick(const T (&choices)[count]) {
    return choices[below(count)];
  }

  void fill(std::span<std::byte> bytes) {
    for (std::size_t i = 0; i < bytes.size(); i += 8) {
      const std::uint64_t word = next();
      std::memcpy(bytes.data() + i, &word, std::min<std::size_t>(8, bytes.size() - i));
    }
  }

 private:
  std::uint64_t state_;
};

inline std::vector<float> gaussian_values(std::size_t count, std::uint64_t seed, float deviation = 1) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = deviation * random.gaussian();
  return values;
}

/// A matrix that owns its bytes.
struct StoredMatrix {
  Format format{};
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::vector<std::byte> bytes{};
  std::vector<float> factors{};

  MatrixView view() const { return {format, rows, columns, bytes, factors}; }
};

/// The values of `view`, by the reference walker.
inline std::vector<float> reference_values(const MatrixView& view) {
  std::vector<float> values(view.rows * view.columns);
  take(decode(view, values));
  return values;
}

/// The index of the first values whose bits differ, all NaNs being alike, or -1.
inline std::ptrdiff_t first_difference(std::span<const float> a, std::span<const float> b) {
  const std::size_t common = std::min(a.size(), b.size());
  for (std::size_t i = 0; i < common; ++i) {
    const bool same = std::bit_cast<std::uint32_t>(a[i]) == std::bit_cast<std::uint32_t>(b[i]);
    if (!same && !(std::isnan(a[i]) && std::isnan(b[i]))) return static_cast<std::ptrdiff_t>(i);
  }
  return a.size() == b.size() ? -1 : static_cast<std::ptrdiff_t>(common);
}

/// The bits of a random `number`. A float has either sign and a magnitude from 2^-6 to 2^-3.
inline std::uint64_t tame_bits(const NumberLayout& number, Random& random) {
  const std::uint64_t bits = random.next();
  if (number.is_integer()) return bits;
  const std::uint64_t exponent =
      number.exponent_bias.value_or((1 << (number.exponent_bits - 1)) - 1) - 4 - bits % 3;
  const std::uint64_t sign = number.is_signed() ? bits >> 63 : 0;
  const std::uint64_t mantissa = bits >> 8 & ((std::uint64_t{1} << number.mantissa_bits) - 1);
  return (sign << number.exponent_bits | exponent) << number.mantissa_bits | mantissa;
}

inline void fill_tame(const NumberLayout& number, std::byte* bytes, std::size_t count, Random& random) {
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = tame_bits(number, random);
    std::memcpy(bytes + i * number.bytes(), &bits, number.bytes());
  }
}

/// Overwrites item `index` of `plane`, a bit at a time.
inline void put_bits(const Plane& plane, std::byte* block, std::uint32_t index, std::uint64_t bits) {
  for (std::uint32_t i = 0, address = plane.address(index); i < plane.bits; ++i, ++address) {
    const auto bit = static_cast<std::byte>(1U << address % 8);
    block[address / 8] = bits >> i & 1 ? block[address / 8] | bit : block[address / 8] & ~bit;
  }
}

inline void tame_block(const BlockLayout& layout, std::byte* block, Random& random) {
  if (layout.scale) fill_tame(layout.scale->number, block + layout.scale->byte_offset, 1, random);
  if (layout.min) fill_tame(layout.min->number, block + layout.min->byte_offset, 1, random);
  const auto tame_code = [&](const Code& code, std::uint32_t items) {
    for (std::uint32_t item = 0; item < items && !code.number.is_integer(); ++item) {
      const std::uint64_t bits = tame_bits(code.number, random);
      put_bits(code.low, block, item, bits);
      if (code.high) put_bits(*code.high, block, item, bits >> code.low.bits);
    }
  };
  tame_code(layout.element, layout.elements);
  if (layout.sub) tame_code(layout.sub->scale, layout.groups());
  if (layout.sub && layout.sub->min) tame_code(*layout.sub->min, layout.groups());
}

/// A decoder does not say where its scale is. ggml's have it in their first or last bytes, so those are
/// redrawn.
inline void tame_block(const BlockDecoder& decoder, std::byte* block, Random& random) {
  std::int8_t codes[BlockDecoder::max_elements];
  float scales[BlockDecoder::max_elements / BlockDecoder::group_elements];
  const std::span<std::byte> bytes(block, decoder.block_bytes);
  const std::size_t end = std::min<std::size_t>(8, bytes.size());
  for (int attempt = 0; attempt < 1000; ++attempt) {
    decoder.unpack(block, codes, scales);
    if (std::abs(scales[0]) > 0x1p-9F && std::abs(scales[0]) < 0x1p-3F) return;
    random.fill(bytes.first(end));
    random.fill(bytes.last(end));
  }
}

/// Every byte random, so scales may be subnormal, infinite or NaN. For tests of decoding.
inline StoredMatrix random_bits_matrix(const Format& format, std::size_t rows, std::size_t columns,
                                       std::uint64_t seed) {
  StoredMatrix matrix{format, rows, columns,
                      std::vector<std::byte>(format.matrix_bytes(rows, columns).value())};
  Random(seed).fill(matrix.bytes);
  return matrix;
}

/// Random codes with small finite scales of either sign. For products and timing.
inline StoredMatrix random_matrix(const Format& format, std::size_t rows, std::size_t columns,
                                  std::uint64_t seed) {
  StoredMatrix matrix = random_bits_matrix(format, rows, columns, seed);
  Random random(~seed);
  std::byte* const bytes = matrix.bytes.data();
  if (const NumberLayout* number = format.number()) {
    fill_tame(*number, bytes, rows * columns, random);
  } else if (const RowScaledLayout* layout = format.row_scaled()) {
    fill_tame(layout->scale, bytes + layout->row_scales_offset(rows, columns), rows, random);
    if (layout->column_field)
      fill_tame(numbers::f16, bytes + layout->column_field_offset(rows, columns), columns, random);
  } else {
    for (std::size_t offset = 0; offset < matrix.bytes.size(); offset += format.block_bytes()) {
      if (format.layout()) tame_block(*format.layout(), bytes + offset, random);
      if (format.decoder()) tame_block(*format.decoder(), bytes + offset, random);
    }
  }
  return matrix;
}

}  // namespace llmcore::test
