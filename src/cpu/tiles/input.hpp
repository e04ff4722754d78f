#pragma once

// Quantizes input vectors. What is the same for all rows of a format, its unit and its zero, is applied
// here, so that the products need not know it.

#include "cpu/simd/vector.hpp"
#include "cpu/tiles/tile.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// With `dot` the product of a group's levels and values, the group adds to its row
///   step * ((dot + offset) * scale + sum * minimum).
/// Where a row has one scale, the first slice of those that share a step has the offset of them all.
template <class Dots>
struct InputSlice {
  std::int8_t values[Dots::steps * slice_columns];
  float step;
  std::int32_t offsets[2];
  float sums[2];
};

/// The end of the slices that share a step with `slice`.
inline std::size_t input_group_end(const TileFormat& format, std::size_t slice, std::size_t end) {
  return min(end, (slice | (format.input_group_slices - 1)) + 1);
}

/// NaN if a value is not finite, which then reaches every sum.
inline float largest_magnitude(const float* values, std::size_t slices) {
  I32 largest{};  // As bits, which sort NaN above infinity.
  for (std::size_t slice = 0; slice < slices; ++slice, values += slice_columns) {
    unrolled<slice_columns / lanes>(
        [&](std::size_t i) { largest = max(largest, I32(abs(load<F32>(values + i * lanes)))); });
  }
  const std::int32_t bits = max_of(largest);
  return bits >= 0x7F800000 ? __builtin_nanf("") : load<float>(&bits);
}

/// Finds all the steps first: each is a long chain of dependent instructions, and this way they overlap.
template <class Dots>
[[gnu::flatten]] void quantize(const TileFormat& format, const float* values, std::size_t first,
                               std::size_t slices, std::byte* input) {
  auto* const quantized = reinterpret_cast<InputSlice<Dots>*>(input);
  const auto end_of = [&](std::size_t slice) {
    return input_group_end(format, first + slice, first + slices) - first;
  };
  for (std::size_t begin = 0; begin < slices; begin = end_of(begin)) {
    const float largest = largest_magnitude(values + begin * slice_columns, end_of(begin) - begin);
    quantized[begin].step = max(0x1p-126f, largest / Dots::limit);  // A smaller one would have no inverse.
  }

  const std::int32_t zero = format.levels.zero;
  const float unit = format.levels.unit;
  const float sum_factor = format.minimum.factor / unit;
  const bool halves = format.group_columns == least_group_columns;
  for (std::size_t begin = 0; begin < slices; begin = end_of(begin)) {
    const float step = quantized[begin].step;
    const bool finite = !__builtin_isnan(step);
    const F32 inverse = splat(1 / step);
    std::int32_t total = 0;
    for (std::size_t slice = begin; slice < end_of(begin); ++slice) {
      InputSlice<Dots>& to = quantized[slice];
      I32 half_sums[2]{};
      unrolled<slice_columns / lanes>([&](std::size_t i) {
        const F32 scaled = load<F32>(values + slice * slice_columns + i * lanes) * inverse;
        const I32 rounded = finite ? round_to_int(scaled) : I32{};
        Dots::store_inputs(to.values, i * lanes, rounded);
        half_sums[i * lanes / least_group_columns] += rounded;
      });
      const std::int32_t second = halves ? sum_of(half_sums[1]) : 0;
      const std::int32_t sums[] = {sum_of(half_sums[0] + half_sums[1]) - second, second};
      unrolled<2>(
          [&](std::size_t g) { to.offsets[g] = -zero * sums[g], to.sums[g] = float(sums[g]) * sum_factor; });
      total += to.offsets[0];
    }
    quantized[begin].step = step * unit;
    if (format.group_columns == 0) quantized[begin].offsets[0] = total;
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA
