#pragma once

#include <immintrin.h>

#include "cpu/vector.hpp"

// The contracts are in portable/dots.hpp.
namespace llmcore::cpu::avx2 {

/// Keeps a chain of integer additions in order. Regrouped into a tree, it would spill registers.
template <class Vector>
inline Vector in_order(Vector sums) {
  asm("" : "+x"(sums));
  return sums;
}

using ByteSums = I16;

inline constexpr bool signed_byte_dots = false;

constexpr int byte_dots_per_sum(int largest_code) { return 32767 / (2 * 127 * largest_code); }

inline ByteSums dot_bytes(ByteSums sums, U8 codes, I8 values) {
  return in_order(sums + I16(_mm256_maddubs_epi16(__m256i(codes), __m256i(values))));
}

inline I32 widen(ByteSums sums) { return I32(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1))); }

inline I32 dot_words(I32 sums, I16 a, I16 b) {
  return in_order(sums + I32(_mm256_madd_epi16(__m256i(a), __m256i(b))));
}

}  // namespace llmcore::cpu::avx2
