#pragma once

#include <immintrin.h>

#include "cpu/simd/vector_types.hpp"

// The contracts are in portable.hpp.
namespace llmcore::cpu::avx512 {

inline F32 fma(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
inline F32 sqrt(F32 value) { return _mm512_sqrt_ps(value); }
inline I32 round_to_int(F32 value) { return I32(_mm512_cvtps_epi32(value)); }

inline I32 load_i8(const void* from) { return I32(_mm512_cvtepi8_epi32(load<__m128i>(from))); }
inline I32 load_u8(const void* from) { return I32(_mm512_cvtepu8_epi32(load<__m128i>(from))); }
inline I32 load_i16(const void* from) { return I32(_mm512_cvtepi16_epi32(load<__m256i>(from))); }
inline I32 load_u16(const void* from) { return I32(_mm512_cvtepu16_epi32(load<__m256i>(from))); }
inline I16 load_i8_as_i16(const void* from) { return I16(_mm512_cvtepi8_epi16(load<__m256i>(from))); }

inline F32 from_f16(U32 bits) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(__m512i(bits))); }
inline F32 from_f16_pair(U32 pairs, std::size_t half) { return from_f16(pairs >> 16 * half); }
inline F32 load_f16(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }

inline U8 broadcast_16_bytes(const void* from) { return U8(_mm512_broadcast_i32x4(load<__m128i>(from))); }
inline U8 load_runs(const std::byte* base, const std::size_t (&offsets)[4]) {
  __m512i runs = _mm512_broadcast_i32x4(load<__m128i>(base + offsets[0]));
  runs = _mm512_inserti32x4(runs, load<__m128i>(base + offsets[1]), 1);
  runs = _mm512_inserti32x4(runs, load<__m128i>(base + offsets[2]), 2);
  return U8(_mm512_inserti32x4(runs, load<__m128i>(base + offsets[3]), 3));
}
inline U8 load_run_pairs(const std::byte* base, const std::size_t (&offsets)[2]) {
  const __m512i first = _mm512_broadcast_i32x4(load<__m128i>(base + offsets[0]));
  return U8(_mm512_mask_broadcast_i32x4(first, 0xFF00, load<__m128i>(base + offsets[1])));
}
// Broadcasts and blends, as with AVX2.
[[gnu::flatten]] inline U32 gather_words(const std::byte* first, std::size_t stride) {
  const auto word = [=](std::size_t lane) { return _mm512_set1_epi32(load<int>(first + lane * stride)); };
  const auto pair = [=](std::size_t lane) {
    return _mm512_mask_mov_epi32(word(lane), 0xAAAA, word(lane + 1));
  };
  const auto four = [=](std::size_t lane) {
    return _mm512_mask_mov_epi32(pair(lane), 0xCCCC, pair(lane + 2));
  };
  const auto eight = [=](std::size_t lane) {
    return _mm512_mask_mov_epi32(four(lane), 0xF0F0, four(lane + 4));
  };
  return U32(_mm512_mask_mov_epi32(eight(0), 0xFF00, eight(8)));
}
inline U8 lookup(U8 table, U8 indices) { return U8(_mm512_shuffle_epi8(__m512i(table), __m512i(indices))); }
inline F32 lookup_16_floats(const float* table, I32 indices) {
  return _mm512_permutexvar_ps(__m512i(indices), load<F32>(table));
}

inline void stream(float* to, F32 value) { _mm512_stream_ps(to, value); }
inline void stream_in_parts(float* to, F32 value) {
  _mm_stream_ps(to, _mm512_extractf32x4_ps(value, 0));
  _mm_stream_ps(to + 4, _mm512_extractf32x4_ps(value, 1));
  _mm_stream_ps(to + 8, _mm512_extractf32x4_ps(value, 2));
  _mm_stream_ps(to + 12, _mm512_extractf32x4_ps(value, 3));
}
inline void end_streaming() { _mm_sfence(); }

/// GCC would otherwise see that the lanes are equal, and pick the slower shift by a number.
inline U32 shift_count(std::uint32_t count) {
  U32 counts = broadcast<U32>(count);
  asm("" : "+v"(counts));
  return counts;
}

inline U32 move_bits(U32 words, U32 from, U32 to) {
  return U32(_mm512_rorv_epi32(__m512i(words), __m512i(from - to)));
}
inline U32 or_masked(U32 a, U32 b, U32 mask) {
  return U32(_mm512_ternarylogic_epi32(__m512i(a), __m512i(b), __m512i(mask), 0xF8));
}
inline bool any_of(I32 mask) { return _mm512_movepi32_mask(__m512i(mask)) != 0; }

inline I32 dot_int16(I32 sums, I16 a, I16 b) {
  return I32(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
}

using ByteSums = I32;

// In assembly, because with the intrinsic GCC 12 copies each sum from register to register.
inline I32 dot_bytes(I32 sums, U8 codes, I8 values) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(values));
  return sums;
}

/// Adds the two products of BF16 numbers in each lane. Only where `has_bf16_dots`.
inline F32 dot_bf16(F32 sums, U32 a, U32 b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  return sums;
}

/// Rounds each F16 number to BF16. Likewise.
inline U32 f16_to_bf16(U32 pairs) {
  const F32 low = _mm512_cvtph_ps(_mm512_castsi512_si256(__m512i(pairs)));
  const F32 high = _mm512_cvtph_ps(_mm512_extracti64x4_epi64(__m512i(pairs), 1));
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(pairs) : "v"(high), "v"(low));
  return pairs;
}

}  // namespace llmcore::cpu::avx512
