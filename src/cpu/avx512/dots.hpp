#pragma once

#include <immintrin.h>

#include "cpu/vector.hpp"

// The contracts are in portable/dots.hpp.
namespace llmcore::cpu::avx512 {

using ByteSums = I32;

inline constexpr bool signed_byte_dots = false;

constexpr int byte_dots_per_sum(int largest_code) { return INT32_MAX / (4 * 127 * largest_code); }

inline ByteSums dot_bytes(ByteSums sums, U8 codes, I8 values) {
  return I32(_mm512_dpbusd_epi32(__m512i(sums), __m512i(codes), __m512i(values)));
}

inline I32 widen(ByteSums sums) { return sums; }

inline I32 dot_words(I32 sums, I16 a, I16 b) {
  return I32(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
}

}  // namespace llmcore::cpu::avx512
