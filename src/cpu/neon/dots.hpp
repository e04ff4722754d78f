#pragma once

#include <arm_neon.h>

#include "cpu/vector.hpp"

// The contracts are in portable/dots.hpp.
namespace llmcore::cpu::neon {

using ByteSums = I32;

inline constexpr bool signed_byte_dots = true;

constexpr int byte_dots_per_sum(int largest_code) {
  return largest_code > 127 ? 0 : INT32_MAX / (4 * 127 * largest_code);
}

inline ByteSums dot_bytes(ByteSums sums, U8 codes, I8 values) {
  return I32(vdotq_s32(int32x4_t(sums), int8x16_t(codes), int8x16_t(values)));
}

inline I32 widen(ByteSums sums) { return sums; }

inline I32 dot_words(I32 sums, I16 a, I16 b) {
  const int32x4_t low = vmull_s16(vget_low_s16(int16x8_t(a)), vget_low_s16(int16x8_t(b)));
  return sums + I32(vpaddq_s32(low, vmull_high_s16(int16x8_t(a), int16x8_t(b))));
}

}  // namespace llmcore::cpu::neon
