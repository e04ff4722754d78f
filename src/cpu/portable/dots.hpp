#pragma once

#include "cpu/vector.hpp"

// Integer dot products within each 32-bit lane, and the contracts that every instruction set keeps.
namespace llmcore::cpu::portable {

/// Running sums of `dot_bytes`, which may be narrower than 32 bits. Start from `{}`.
using ByteSums = I16;

/// Whether `dot_bytes` reads codes as signed, so that it serves any int8 but no code above 127.
inline constexpr bool signed_byte_dots = false;

/// How often `dot_bytes` may add to one ByteSums when no code exceeds `largest_code`. Zero: not at all.
constexpr int byte_dots_per_sum(int largest_code) { return 32767 / (2 * 127 * largest_code); }

/// Adds the four products in each lane. `values` lie within +-127.
inline ByteSums dot_bytes(ByteSums sums, U8 codes, I8 values) {
  const I16 even = I16(U16(codes) & 0xFF) * (I16(U16(values) << 8) >> 8);
  const I16 odd = I16(U16(codes) >> 8) * (I16(values) >> 8);
  return sums + even + odd;
}

/// The total of each lane.
inline I32 widen(ByteSums sums) { return (I32(U32(sums) << 16) >> 16) + (I32(sums) >> 16); }

/// Adds the two products in each lane. The caller keeps the sums within 32 bits.
inline I32 dot_words(I32 sums, I16 a, I16 b) {
  using Wide = std::int32_t __attribute__((vector_size(2 * vector_bytes)));
  const Wide products = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
  return sums + __builtin_shufflevector(products, products, 0, 2, 4, 6) +
         __builtin_shufflevector(products, products, 1, 3, 5, 7);
}

}  // namespace llmcore::cpu::portable
