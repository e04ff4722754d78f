#pragma once

// Quantizes input vectors. What is the same for all rows of a format, its unit and its zero, is applied
// here, so that the products need not know it.

#include "cpu/simd/shuffles.hpp"
#include "cpu/tiles/tile.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// With `dot` the product of a group's levels and values, the group adds to its row
///   step * (dot + offset) * scale + sum * minimum.
/// Where a row has one scale, the offset is that of all the slices that share a step.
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

template <std::size_t distance>
constexpr std::size_t lane_beside(std::size_t lane) {
  return lane ^ distance;
}

/// A lane is a slice. Combines those that share a step.
template <class Vector, class Combine>
Vector over_input_groups(const TileFormat& format, Vector slices, const Combine& combine) {
  if (format.input_group_slices >= 2) slices = combine(slices, pick<lane_beside<1>>(slices, slices));
  if (format.input_group_slices >= 4) slices = combine(slices, pick<lane_beside<2>>(slices, slices));
  return slices;
}

/// Quantizes up to a slice for each lane, from lane `begin` to lane `end`. `values` and `to` start at
/// `begin`.
template <class Dots>
void quantize_slices(const TileFormat& format, const float* values, std::size_t begin, std::size_t end,
                     InputSlice<Dots>* to) {
  constexpr std::size_t slice_vectors = slice_columns / lanes;
  const auto read = [&](std::size_t slice, std::size_t i) {
    return load<F32>(values + (slice - begin) * slice_columns + i * lanes);
  };
  const auto larger = [](I32 a, I32 b) { return max(a, b); };
  const auto is_wanted = [&](std::size_t slice) { return slice >= begin && slice < end; };

  I32 peaks[lanes];  // As bits, which sort NaN above infinity.
  unrolled<lanes>([&](std::size_t slice) {
    peaks[slice] = I32{};
    if (is_wanted(slice))
      unrolled<slice_vectors>(
          [&](std::size_t i) { peaks[slice] = max(peaks[slice], I32(abs(read(slice, i)))); });
  });
  const I32 peak = over_input_groups(format, reduce_each(peaks, larger), larger);
  // A smaller step would have no inverse. NaN reaches every sum.
  const F32 steps =
      peak >= 0x7F800000 ? splat(__builtin_nanf("")) : max(F32(peak) / Dots::limit, splat(0x1p-126f));
  const F32 inverses = 1 / steps;

  U32 halves[2][lanes];
  const bool has_halves = format.group_columns == least_group_columns;
  for (std::size_t slice = 0; slice < lanes; ++slice) {
    U32 sums[2]{};
    if (is_wanted(slice)) {
      unrolled<slice_vectors>([&](std::size_t i) {
        const I32 rounded = round_to_int(read(slice, i) * inverses[slice]);
        Dots::store_inputs(to[slice - begin].values, i * lanes, rounded);
        sums[2 * i / slice_vectors] += U32(rounded);
      });
    }
    halves[0][slice] = has_halves ? sums[0] : sums[0] + sums[1];
    halves[1][slice] = sums[1];
  }

  for (std::size_t g = 0; g < (has_halves ? 2 : 1); ++g) {
    U32 sums = sums_of(halves[g]);
    if (format.group_columns == 0) sums = over_input_groups(format, sums, [](U32 a, U32 b) { return a + b; });
    const I32 offsets = I32(sums * static_cast<std::uint32_t>(-format.levels.zero));
    const F32 scaled_sums = to_float(I32(sums)) * format.minimum.factor * steps;
    const F32 scaled_steps = steps * format.levels.unit;
    for (std::size_t slice = begin; slice < end; ++slice) {
      to[slice - begin].step = scaled_steps[slice];
      to[slice - begin].offsets[g] = offsets[slice];
      to[slice - begin].sums[g] = scaled_sums[slice];
    }
  }
}

template <class Dots>
[[gnu::flatten]] void quantize(const TileFormat& format, const float* values, std::size_t first,
                               std::size_t slices, std::byte* input) {
  for (std::size_t done = 0; done < slices;) {
    const std::size_t begin = (first + done) % lanes;
    const std::size_t count = min(lanes - begin, slices - done);
    quantize_slices(format, values + done * slice_columns, begin, begin + count,
                    reinterpret_cast<InputSlice<Dots>*>(input) + done);
    done += count;
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA
