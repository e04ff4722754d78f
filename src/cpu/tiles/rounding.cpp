#include "cpu/tiles/rounding.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "cpu/tiles/multiplier.hpp"

namespace llmcore::cpu {
namespace {

/// The products of a slice of these with inputs of 16 bits just fit a 32-bit sum.
constexpr int largest_wide_level = 2047;

/// Of the units from `least` up, the one whose multiples come nearest to the values. Small ones count most,
/// since weights with outliers use little else.
double best_unit(std::span<const float> values, double least, double peak) {
  double best = least;
  double least_error = std::numeric_limits<double>::infinity();
  for (int step = 0; step < 2048; ++step) {
    const double unit = least * (1 + step / 8192.0);
    double error = 0;
    for (const double value : values)
      error += std::pow(value - std::nearbyint(value / unit) * unit, 2) / (value * value + peak * peak / 4);
    if (error < least_error) best = unit, least_error = error;
  }
  return best;
}

std::optional<Levels> rounded_book(const TileFormat& format, bool wide, Isa isa) {
  const std::span values(format.element.table, std::size_t{1} << (format.low_bits + format.high_bits));
  const double lowest = std::min(0.0F, *std::min_element(values.begin(), values.end()));
  const double highest = std::max(0.0F, *std::max_element(values.begin(), values.end()));
  const double peak = std::max(-lowest, highest);
  const double unit = best_unit(values, wide ? peak / largest_wide_level : (highest - lowest) / 254, peak);
  Levels levels{.has_table = true,
                .is_wide = wide,
                .largest = wide ? largest_wide_level : UINT8_MAX,
                .unit = static_cast<float>(unit)};
  if (!std::isnormal(levels.unit)) return std::nullopt;
  // NEON's dot product is of signed bytes.
  if (!wide) levels.zero = static_cast<int>(std::lrint(-lowest / unit)) - (isa == Isa::neon ? 128 : 0);
  for (std::size_t code = 0; code < values.size(); ++code) {
    const long level = std::lrint(values[code] / unit) + levels.zero;
    levels.table[code] = static_cast<std::uint8_t>(level);
    levels.second_table[code] = static_cast<std::uint8_t>(level >> 8);
  }
  return levels;
}

/// For `ByteFloatReader`. The lowest number of a slice's highest binade has the level 64, or 1024.
std::optional<Levels> rounded_byte_floats(const TileFormat& format, bool wide, Isa isa) {
  // Other sets multiply bytes no faster than they do 16 bits.
  if (!wide && isa != Isa::avx512 && isa != Isa::neon) return std::nullopt;
  Levels levels{.is_wide = wide,
                .largest = wide ? largest_wide_level : UINT8_MAX,
                .unit = wide ? 0x1p-10F : 0x1p-6F,
                .zero = wide || isa == Isa::neon ? 0 : 128};
  const int bits = static_cast<int>(format.element.mantissa_bits);
  const int binade = 1 << bits;
  for (int distance = 0; distance < 64; ++distance) {
    const double level = std::ldexp(2 * binade - 1 - distance % binade, 6 - bits - distance / binade);
    levels.table[distance] = static_cast<std::uint8_t>(std::lrint(level) + levels.zero);
  }
  // A subnormal number lies further down than its code says, and zero beyond the table.
  levels.second_table[0] = 128;
  for (int code = 1; code < binade; ++code) {
    const int shift = bits + 1 - static_cast<int>(std::bit_width(static_cast<unsigned>(code)));
    levels.second_table[code] = static_cast<std::uint8_t>(code - (code << shift) + shift * binade);
  }
  return levels;
}

/// One way to multiply, with the probes that it has quantized.
class Trial {
 public:
  Trial(const Multiplier& multiplier, std::span<const float> probes, std::size_t count)
      : multiplier_(multiplier), memory_(count * multiplier.input_bytes()) {
    const AlignedBytes scratch(multiplier.quantize_scratch_bytes());
    for (std::size_t i = 0; i < count; ++i) {
      std::byte* const input = memory_.data() + i * multiplier.input_bytes();
      multiplier.quantize(&probes[i * probes.size() / count], input, scratch.data());
      inputs_.push_back(input);
    }
  }

  std::vector<float> sums(Range rows) const {
    const AlignedBytes scratch(multiplier_.sums_scratch_bytes(rows.size(), inputs_.size()));
    const Vectors<float> sums = multiplier_.sums(rows, inputs_, scratch.data());
    std::vector<float> all;
    for (std::size_t i = 0; i < inputs_.size(); ++i)
      all.insert(all.end(), sums.data + i * sums.stride, sums.data + i * sums.stride + rows.size());
    return all;
  }

 private:
  Multiplier multiplier_;
  AlignedBytes memory_;
  std::vector<const std::byte*> inputs_;
};

float relative_error(std::span<const float> exact, std::span<const float> rounded) {
  double squares = 0;
  double errors = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    squares += double{exact[i]} * exact[i];
    errors += std::pow(double{exact[i]} - rounded[i], 2);
  }
  if (!std::isfinite(errors)) return std::numeric_limits<float>::infinity();
  return errors == 0 ? 0 : static_cast<float>(std::sqrt(errors / squares));
}

}  // namespace

ByLevelWidth<std::optional<TileFormat>> rounded_formats(const TileFormat& format, Isa isa) {
  const bool is_book = format.element.kind == NumberType::Kind::small_book;
  const bool is_float = format.element.kind == NumberType::Kind::byte_float && format.element.sign_bit != 0 &&
                        !format.has_minimum && format.group_columns != least_group_columns;
  ByLevelWidth<std::optional<TileFormat>> formats;
  for (std::size_t wide = 0; wide < 2 && (is_book || is_float); ++wide) {
    const auto levels = (is_book ? rounded_book : rounded_byte_floats)(format, wide != 0, isa);
    if (!levels) continue;
    TileFormat& rounded = formats[wide].emplace(format);
    rounded.levels = *levels;
    rounded.input_group_slices = 1;
    if (is_float) rounded.group_columns = slice_columns;
  }
  return formats;
}

/// Multiplies by vectors of random signs, which quantize without error, and compares with `exact`.
ByLevelWidth<float> measure_rounding(const Weights& weights, Executor* executor) {
  const DefaultFloatEnvironment environment;
  constexpr std::size_t band_rows = 256;
  constexpr std::size_t least_samples = 512;
  const std::size_t count = std::clamp<std::size_t>(divide_up(least_samples, weights.rows()), 2, 64);
  std::vector<float> probes(count * weights.columns());
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the same weights must always be rounded alike.
  for (float& value : probes) value = random() % 2 == 0 ? 1 : -1;

  const RowFormat& format = weights.plan().rows();
  const auto trial = [&](const TileFormat& tiles, Precision precision) {
    return Trial(Multiplier(weights, tiles, precision, {0, weights.columns()}), probes, count);
  };
  const Trial exact = trial(format.tiles(), Precision::exact);
  ByLevelWidth<std::optional<Trial>> rounded;
  for (std::size_t i = 0; i < rounded.size(); ++i) {
    if (const auto& tiles = format.rounded()[i]) rounded[i].emplace(trial(*tiles, Precision::fast));
  }

  std::vector<ByLevelWidth<float>> errors(std::max<std::size_t>(1, weights.rows() / band_rows));
  parallel_for(executor, errors.size(), [&](std::size_t band) {
    const Range rows{band * band_rows, band + 1 == errors.size() ? weights.rows() : (band + 1) * band_rows};
    const std::vector<float> sums = exact.sums(rows);
    for (std::size_t i = 0; i < rounded.size(); ++i)
      errors[band][i] = rounded[i] ? relative_error(sums, rounded[i]->sums(rows)) : INFINITY;
  });
  ByLevelWidth<float> greatest{};
  for (const auto& band : errors) greatest = {std::max(greatest[0], band[0]), std::max(greatest[1], band[1])};
  return greatest;
}

}  // namespace llmcore::cpu
