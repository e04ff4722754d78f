#pragma once

// The vocabulary that kernels are written in; only for `*.simd.cpp` files. The contracts of the primitives
// that each instruction set supplies are in portable.hpp.

#include "cpu/simd/vector_types.hpp"
#include LLMCORE_PRIMITIVES

namespace llmcore::cpu::LLMCORE_ISA {

/// A loop that is always unrolled, so that the arrays it indexes can live in registers.
template <std::size_t count, class Body>
[[gnu::always_inline]] inline void unrolled(const Body& body) {
#pragma GCC unroll 32
  for (std::size_t i = 0; i < count; ++i) body(i);
}

inline F32 to_float(I32 value) { return __builtin_convertvector(value, F32); }

inline F32 splat(float value) { return broadcast<F32>(value); }

inline F32 abs(F32 value) { return F32(U32(value) & 0x7FFFFFFFu); }

/// For vectors and numbers alike. Where the comparison meets a NaN, the result is `b`.
template <class T>
inline T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
inline T max(T a, T b) {
  return a > b ? a : b;
}

/// Reads `lanes` BF16 numbers.
inline F32 load_bf16(const void* from) { return F32(load_u16(from) << 16); }

/// Combines the 32-bit lanes as a balanced tree, always in the same order.
template <class Vector, class Combine>
inline auto reduce(Vector value, Combine combine) {
  using Lane = std::remove_cvref_t<decltype(Vector{}[0])>;
  typedef Lane Quad __attribute__((vector_size(16)));  // An alias would drop the attribute in GCC.
  Quad quads[lanes / 4];
  __builtin_memcpy(quads, &value, sizeof value);
  for (std::size_t half = lanes / 8; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) quads[i] = combine(quads[i], quads[i + half]);
  }
  const Quad pairs = combine(quads[0], __builtin_shufflevector(quads[0], quads[0], 2, 3, 2, 3));
  return Lane{combine(pairs, __builtin_shufflevector(pairs, pairs, 1, 1, 3, 3))[0]};
}

inline float sum_of(F32 value) {
  return reduce(value, [](auto a, auto b) { return a + b; });
}

inline std::int32_t sum_of(I32 value) {
  return reduce(value, [](auto a, auto b) { return a + b; });
}

inline float max_of(F32 value) {
  return reduce(value, [](auto a, auto b) { return max(a, b); });
}

inline std::int32_t max_of(I32 value) {
  return reduce(value, [](auto a, auto b) { return max(a, b); });
}

}  // namespace llmcore::cpu::LLMCORE_ISA
