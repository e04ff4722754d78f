#pragma once

#include <utility>

#include "cpu/kernels/planar_scales.hpp"

// Rounds input vectors for the integer products. Everything about a format that is the same for all rows,
// such as its bias, is applied here once, so that the products need not know it.
namespace llmcore::cpu::LLMCORE_ISA {

/// With `dot` the integer product of a cell's codes and `values`, the cell adds to its row
///   (dot * factor + bias_term) * (scale * s) + minimum_term * (minimum * t).
template <class Integer>
struct InputSlice {
  /// In each quad, 16-bit values have the order 0 2 1 3, which is how bytes are widened.
  Integer values[slice_columns];
  float factor;
  float bias_terms[2];
  float minimum_terms[2];
};

inline constexpr std::size_t slice_vectors = slice_columns / lanes;

/// The size of one integer step. It is NaN if a value is not finite, which then reaches every sum.
inline float step_for(const float* values, float largest_integer) {
  I32 largest{};  // As bits, which sort NaN above infinity.
  for (std::size_t i = 0; i < slice_vectors; ++i) largest = max(largest, I32(abs(load<F32>(values + i * lanes))));
  const std::int32_t bits = max_of(largest);
  return bits >= 0x7F800000 ? __builtin_nanf("") : load<float>(&bits) / largest_integer;
}

template <std::size_t... Lane>
inline I32 swap_middle_of_quads(I32 values, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(values, values, (Lane & ~std::size_t{3}) + (Lane & 1) * 2 + (Lane >> 1 & 1)...);
}

/// `bias` replaces the matrix's own, for kernels that shift the codes.
template <class Integer>
inline void round_slice(const CodedTiles& matrix, float bias, const float* values, InputSlice<Integer>& to) {
  typedef Integer Narrow __attribute__((vector_size(lanes * sizeof(Integer))));
  constexpr float limit = sizeof(Integer) == 1 ? 127 : 32767;
  const float step = step_for(values, limit);
  I32 half_sums[2]{};
  for (std::size_t i = 0; i < slice_vectors; ++i) {
    I32 rounded{};
    // A subnormal step is too coarse to have a reciprocal, or to keep the quotient within the limit.
    if (step > 0) rounded = round_to_int(min(max(load<F32>(values + i * lanes) / step, splat(-limit)), splat(limit)));
    half_sums[i * lanes / 16] += rounded;
    if constexpr (sizeof(Integer) == 2) rounded = swap_middle_of_quads(rounded, std::make_index_sequence<lanes>{});
    store(to.values + i * lanes, __builtin_convertvector(rounded, Narrow));
  }
  if (cells_per_slice(matrix) == 1) half_sums[0] += half_sums[1];
  to.factor = step * matrix.meaning.multiplier;
  for (std::size_t cell = 0; cell < 2; ++cell) {
    const auto sum = static_cast<float>(sum_of(half_sums[cell]));
    to.bias_terms[cell] = sum * -bias * step;
    to.minimum_terms[cell] = sum * matrix.min_multiplier * step;
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA
