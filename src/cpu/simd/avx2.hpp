#pragma once

#include <immintrin.h>

#include "cpu/simd/vector_types.hpp"

// The contracts are in portable.hpp.
namespace llmcore::cpu::avx2 {

inline F32 fma(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
inline F32 sqrt(F32 value) { return _mm256_sqrt_ps(value); }
inline I32 round_to_int(F32 value) { return I32(_mm256_cvtps_epi32(value)); }

inline I32 load_i8(const void* from) { return I32(_mm256_cvtepi8_epi32(_mm_loadu_si64(from))); }
inline I32 load_u8(const void* from) { return I32(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }
inline I32 load_i16(const void* from) { return I32(_mm256_cvtepi16_epi32(load<__m128i>(from))); }
inline I32 load_u16(const void* from) { return I32(_mm256_cvtepu16_epi32(load<__m128i>(from))); }
inline I16 load_i8_as_i16(const void* from) { return I16(_mm256_cvtepi8_epi16(load<__m128i>(from))); }

inline F32 from_f16(U32 bits) {
  const auto low = __m256i(bits & 0xFFFFu);
  return _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}
inline F32 from_f16_pair(U32 pairs, std::size_t half) {
  const __m128i low_first = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
  const __m256i apart = _mm256_permute4x64_epi64(
      _mm256_shuffle_epi8(__m256i(pairs), _mm256_broadcastsi128_si256(low_first)), 0xD8);
  return _mm256_cvtph_ps(half == 0 ? _mm256_castsi256_si128(apart) : _mm256_extracti128_si256(apart, 1));
}
inline F32 load_f16(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }

inline U8 broadcast_16_bytes(const void* from) {
  return U8(_mm256_broadcastsi128_si256(load<__m128i>(from)));
}
inline U8 load_runs(const std::byte* base, const std::size_t (&offsets)[2]) {
  return U8(_mm256_set_m128i(load<__m128i>(base + offsets[1]), load<__m128i>(base + offsets[0])));
}
inline U8 load_run_pairs(const std::byte* base, const std::size_t (&offsets)[1]) {
  return broadcast_16_bytes(base + offsets[0]);
}
// Broadcasts and blends, because the gather instruction is slower on most processors.
inline U32 gather_words(const std::byte* first, std::size_t stride) {
  const auto word = [=](std::size_t i) { return _mm256_set1_epi32(load<std::int32_t>(first + i * stride)); };
  const auto two = [=](std::size_t i) { return _mm256_blend_epi32(word(i), word(i + 1), 0xAA); };
  const auto four = [=](std::size_t i) { return _mm256_blend_epi32(two(i), two(i + 2), 0xCC); };
  return U32(_mm256_blend_epi32(four(0), four(4), 0xF0));
}
inline U8 lookup(U8 table, U8 indices) { return U8(_mm256_shuffle_epi8(__m256i(table), __m256i(indices))); }
inline F32 lookup_16_floats(const float* table, I32 indices) {
  const F32 low = _mm256_permutevar8x32_ps(load<F32>(table), __m256i(indices));
  const F32 high = _mm256_permutevar8x32_ps(load<F32>(table + 8), __m256i(indices));
  return _mm256_blendv_ps(low, high, F32(U32(indices) << 28));
}

inline void stream(float* to, F32 value) { _mm256_stream_ps(to, value); }
inline void stream_in_parts(float* to, F32 value) {
  _mm_stream_ps(to, _mm256_castps256_ps128(value));
  _mm_stream_ps(to + 4, _mm256_extractf128_ps(value, 1));
}
inline void end_streaming() { _mm_sfence(); }

/// GCC would otherwise see that the lanes are equal, and pick the slower shift by a number.
inline U32 shift_count(std::uint32_t count) {
  U32 counts = broadcast<U32>(count);
  asm("" : "+v"(counts));
  return counts;
}

inline U32 move_bits(U32 words, U32 from, U32 to) { return words >> from << to; }
inline U32 or_masked(U32 a, U32 b, U32 mask) { return a | (b & mask); }
inline bool any_of(I32 mask) { return _mm256_movemask_ps(F32(mask)) != 0; }

/// Keeps a chain of integer additions in order. Regrouped into a tree, it would spill registers.
template <class Vector>
inline Vector in_order(Vector sums) {
  asm("" : "+x"(sums));
  return sums;
}

inline I32 dot_int16(I32 sums, I16 a, I16 b) {
  return in_order(sums + I32(_mm256_madd_epi16(__m256i(a), __m256i(b))));
}

using ByteSums = I16;

inline I16 dot_bytes(I16 sums, U8 codes, I8 values) {
  return in_order(sums + I16(_mm256_maddubs_epi16(__m256i(codes), __m256i(values))));
}

}  // namespace llmcore::cpu::avx2
