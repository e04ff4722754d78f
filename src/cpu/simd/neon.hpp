#pragma once

#include <arm_neon.h>

#include "cpu/simd/narrow.hpp"
#include "cpu/simd/vector_types.hpp"

// The contracts are in portable.hpp.
namespace llmcore::cpu::neon {

inline F32 fma(F32 a, F32 b, F32 c) { return F32(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b))); }
inline F32 sqrt(F32 value) { return F32(vsqrtq_f32(float32x4_t(value))); }
inline I32 round_to_int(F32 value) { return I32(vcvtnq_s32_f32(float32x4_t(value))); }

inline I32 load_i8(const void* from) {
  const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(load<std::uint32_t>(from)));
  return I32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
}
inline I32 load_u8(const void* from) {
  const uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(load<std::uint32_t>(from)));
  return I32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
}
inline I32 load_i16(const void* from) { return I32(vmovl_s16(load<int16x4_t>(from))); }
inline I32 load_u16(const void* from) { return I32(vmovl_u16(load<uint16x4_t>(from))); }
inline I16 load_i8_as_i16(const void* from) { return I16(vmovl_s8(load<int8x8_t>(from))); }

inline F32 from_f16(U32 bits) { return F32(vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(uint32x4_t(bits))))); }
inline F32 from_f16_pair(U32 pairs, std::size_t half) { return from_f16(pairs >> 16 * half); }
inline F32 load_f16(const void* from) {
  return F32(vcvt_f32_f16(vreinterpret_f16_u16(load<uint16x4_t>(from))));
}

inline U8 lookup(U8 table, U8 indices) { return U8(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(indices))); }
inline F32 lookup_16_floats(const float* table, I32 indices) {
  const uint8x16x4_t bytes = vld1q_u8_x4(reinterpret_cast<const std::uint8_t*>(table));
  return F32(vqtbl4q_u8(bytes, uint8x16_t(indices * 0x04040404 + 0x03020100)));
}

inline U32 shift_count(std::uint32_t count) { return broadcast<U32>(count); }
inline U32 move_bits(U32 words, U32 from, U32 to) { return words >> from << to; }
inline U32 or_masked(U32 a, U32 b, U32 mask) { return a | (b & mask); }
inline bool any_of(I32 mask) { return vmaxvq_u32(uint32x4_t(mask)) != 0; }

inline I32 dot_int16(I32 sums, I16 a, I16 b) {
  const int32x4_t low = vmull_s16(vget_low_s16(int16x8_t(a)), vget_low_s16(int16x8_t(b)));
  return sums + I32(vpaddq_s32(low, vmull_high_s16(int16x8_t(a), int16x8_t(b))));
}

using ByteSums = I32;

inline I32 dot_bytes(I32 sums, U8 codes, I8 values) {
  return I32(vdotq_s32(int32x4_t(sums), int8x16_t(codes), int8x16_t(values)));
}

}  // namespace llmcore::cpu::neon
