#pragma once

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include "cpu/simd/narrow.hpp"
#include "cpu/simd/vector_types.hpp"

// The primitives in plain C++, and the contracts that every instruction set keeps. The rest of both
// are in narrow.hpp.
namespace llmcore::cpu::portable {

/// a * b + c. Every other set rounds once; this one twice.
inline F32 fma(F32 a, F32 b, F32 c) { return a * b + c; }

inline F32 sqrt(F32 value) {
  for (std::size_t i = 0; i < lanes; ++i) value[i] = __builtin_sqrtf(value[i]);
  return value;
}

/// The nearest integer, ties to even. Unspecified for NaN and beyond +-2^22.
inline I32 round_to_int(F32 value) {
  const F32 shifter = broadcast<F32>(0x1.8p23f);
  return I32(U32(value + shifter) - U32(shifter));
}

template <class Narrow>
inline I32 load_widened(const void* from) {
  Narrow narrow[lanes];
  __builtin_memcpy(narrow, from, sizeof narrow);
  return I32{narrow[0], narrow[1], narrow[2], narrow[3]};
}

/// Each reads `lanes` narrow integers and widens them.
inline I32 load_i8(const void* from) { return load_widened<std::int8_t>(from); }
inline I32 load_u8(const void* from) { return load_widened<std::uint8_t>(from); }
inline I32 load_i16(const void* from) { return load_widened<std::int16_t>(from); }
inline I32 load_u16(const void* from) { return load_widened<std::uint16_t>(from); }

/// Reads half a vector of int8 and widens it to int16.
inline I16 load_i8_as_i16(const void* from) {
  using Half = std::int8_t __attribute__((vector_size(vector_bytes / 2)));
  return __builtin_convertvector(load<Half>(from), I16);
}

/// The F16 numbers in the low halves of the lanes, exactly. The high halves are ignored.
inline F32 from_f16(U32 bits) {
  const U32 magnitude = bits & 0x7FFFu;
  const U32 normal = (magnitude << 13) + (112u << 23);
  const U32 subnormal = U32(__builtin_convertvector(I32(magnitude), F32) * 0x1p-24f);
  const U32 finite = I32(magnitude) < 0x400 ? subnormal : normal;
  return F32((I32(magnitude) < 0x7C00 ? finite : normal | 0x7F800000u) | (bits & 0x8000u) << 16);
}

/// The F16 numbers in the low (0) or the high (1) halves. A call for each shares most of the work.
inline F32 from_f16_pair(U32 pairs, std::size_t half) { return from_f16(pairs >> 16 * half); }

/// Reads `lanes` F16 numbers.
inline F32 load_f16(const void* from) { return from_f16(U32(load_u16(from))); }

/// Looks each index up in the 16 bytes of `table` that lie beside it. An index is 0 to 15, or 0x80 for zero.
inline U8 lookup(U8 table, U8 indices) {
  U8 found;
  for (std::size_t i = 0; i < vector_bytes; ++i) found[i] = table[indices[i] & 15];
  return found & U8(I8(indices) >= 0);
}

/// table[index] for indices from 0 to 15.
inline F32 lookup_16_floats(const float* table, I32 indices) {
  return F32{table[indices[0]], table[indices[1]], table[indices[2]], table[indices[3]]};
}

/// A count for `<<` and `>>` that is known only at run time, in the form that shifts fastest.
inline std::uint32_t shift_count(std::uint32_t count) { return count; }

/// Shifts bits from one position to another. Those that leave a lane may come back at its other end.
inline U32 move_bits(U32 words, std::uint32_t from, std::uint32_t to) { return words >> from << to; }

inline U32 or_masked(U32 a, U32 b, U32 mask) { return a | (b & mask); }

/// Whether a comparison held in any lane.
inline bool any_of(I32 mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }

/// Adds the two products in each lane. The caller keeps the sums within 32 bits.
inline I32 dot_int16(I32 sums, I16 a, I16 b) {
#if defined(__SSE2__)
  return sums + I32(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  using Wide = std::int32_t __attribute__((vector_size(2 * vector_bytes)));
  const Wide products = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
  return sums + __builtin_shufflevector(products, products, 0, 2, 4, 6) +
         __builtin_shufflevector(products, products, 1, 3, 5, 7);
#endif
}

/// A set that multiplies bytes has `Sums dot_bytes(Sums sums, U8 codes, I8 values)`. With `I32` sums it adds
/// the four products in each lane, and with `I16` the two, which the caller keeps within 16 bits. The codes
/// are unsigned, except on NEON. In any other set, this is `void`.
using ByteSums = void;

}  // namespace llmcore::cpu::portable
