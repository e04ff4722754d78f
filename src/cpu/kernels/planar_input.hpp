#pragma once

#include <utility>

#include "cpu/kernels/planar_codes.hpp"

// Rounds input vectors for the integer products. Everything about a format that is the same for all rows,
// such as its bias, is applied here once, so that the products need not know it.
namespace llmcore::cpu::LLMCORE_ISA {

/// With `dot` the integer product of a cell's codes and `values`, the cell adds to its row
///   (dot * factor + bias_term) * (scale * s) + minimum_term * (minimum * t).
template <class Integer, std::size_t Columns>
struct InputCell {
  /// In each quad, 16-bit values have the order 0 2 1 3, which is how bytes are widened.
  Integer values[Columns];
  float factor;
  float bias_term;
  float minimum_term;
};

/// A code stands for multiplier * code - bias.
struct InputTerms {
  float multiplier;
  float bias;
  float min_multiplier;
};

template <class Integer>
inline constexpr float largest_integer = sizeof(Integer) == 1 ? 127 : 32767;

/// The size of one integer step. It is NaN if a value is not finite, which then reaches every sum.
template <class Integer, std::size_t Columns>
inline float step_for(const float* values) {
  I32 largest{};  // As bits, which sort NaN above infinity.
  for (std::size_t i = 0; i < Columns; i += lanes) largest = max(largest, I32(abs(load<F32>(values + i))));
  const std::int32_t bits = max_of(largest);
  return bits >= 0x7F800000 ? __builtin_nanf("") : load<float>(&bits) / largest_integer<Integer>;
}

template <std::size_t... Lane>
inline I32 swap_middle_of_quads(I32 values, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(values, values, Lane / 4 * 4 + Lane % 2 * 2 + Lane / 2 % 2 ...);
}

/// Returns the sum of the integers.
template <std::size_t Columns, class Integer>
inline std::int32_t round_values(const float* values, float step, Integer* integers) {
  using Words = std::int16_t __attribute__((vector_size(2 * lanes)));
  using Bytes = std::int8_t __attribute__((vector_size(lanes)));
  constexpr float limit = largest_integer<Integer>;
  I32 sums{};
  for (std::size_t i = 0; i < Columns; i += lanes) {
    // A subnormal step has no reciprocal, and is too coarse to keep the quotient within the limit.
    const F32 quotients = step > 0 ? load<F32>(values + i) / step : F32{};
    const I32 rounded = round_to_int(min(max(quotients, splat(-limit)), splat(limit)));
    sums += rounded;
    if constexpr (sizeof(Integer) == 2) {
      const I32 swapped = swap_middle_of_quads(rounded, std::make_index_sequence<lanes>{});
      store(integers + i, __builtin_convertvector(swapped, Words));
    } else {
      store(integers + i, __builtin_convertvector(__builtin_convertvector(rounded, Words), Bytes));
    }
  }
  return sum_of(sums);
}

template <class Integer, std::size_t Columns>
inline void round_cell(const float* values, InputTerms terms, InputCell<Integer, Columns>& cell) {
  const float step = step_for<Integer, Columns>(values);
  const auto sum = static_cast<float>(round_values<Columns>(values, step, cell.values));
  cell.factor = terms.multiplier * step;
  cell.bias_term = sum * -terms.bias * step;
  cell.minimum_term = sum * terms.min_multiplier * step;
}

template <class Cell>
void round_cells(const float* values, std::size_t cells, InputTerms terms, std::byte* input) {
  for (std::size_t i = 0; i < cells; ++i) {
    Cell& cell = reinterpret_cast<Cell*>(input)[i];
    round_cell(values + i * (sizeof cell.values / sizeof cell.values[0]), terms, cell);
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA
