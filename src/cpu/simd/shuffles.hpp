#pragma once

// Movements of 32-bit lanes between vectors.

#include <utility>

#include "cpu/simd/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// Lane i of the result is lane `source(i)` of `a` and `b` laid end to end.
template <auto source, class Vector>
[[gnu::always_inline]] inline Vector pick(Vector a, Vector b) {
  return [&]<std::size_t... lane>(std::index_sequence<lane...>) {
    return __builtin_shufflevector(a, b, source(lane)...);
  }
  (std::make_index_sequence<lanes>{});
}

template <std::size_t run>
constexpr std::size_t even_run(std::size_t lane) {
  return lane & run ? lanes + lane - run : lane;
}

template <std::size_t run>
constexpr std::size_t odd_run(std::size_t lane) {
  return even_run<run>(lane) + run;
}

/// Swaps lane i of vector j with lane j of vector i.
template <std::size_t run = lanes / 2, class Vector>
[[gnu::always_inline]] inline void transpose(Vector (&vectors)[lanes]) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes; ++i) {
    if (i & run) continue;
    const Vector a = vectors[i];
    const Vector b = vectors[i + run];
    vectors[i] = pick<even_run<run>>(a, b);
    vectors[i + run] = pick<odd_run<run>>(a, b);
  }
  if constexpr (run > 1) transpose<run / 2>(vectors);
}

/// Lane i of the result is the sum of vector i, added in the same order for every i. Overwrites `vectors`.
template <std::size_t run = lanes / 2, class Vector>
[[gnu::always_inline]] inline Vector sums_of(Vector (&vectors)[lanes]) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i < run; ++i) {
    const Vector a = vectors[i];
    const Vector b = vectors[i + run];
    vectors[i] = pick<even_run<run>>(a, b) + pick<odd_run<run>>(a, b);
  }
  if constexpr (run > 1) sums_of<run / 2>(vectors);
  return vectors[0];
}

/// Within each 16 bytes, alternates the lanes of the first or the second halves of two vectors.
template <std::size_t half>
constexpr std::size_t zipped(std::size_t lane) {
  return lane / 4 * 4 + half * 2 + lane % 4 / 2 + lane % 2 * lanes;
}

/// `transpose` within each 16 bytes.
[[gnu::always_inline]] inline void transpose_fours(U32 (&vectors)[4]) {
  const U32 low[] = {pick<zipped<0>>(vectors[0], vectors[2]), pick<zipped<0>>(vectors[1], vectors[3])};
  const U32 high[] = {pick<zipped<1>>(vectors[0], vectors[2]), pick<zipped<1>>(vectors[1], vectors[3])};
  vectors[0] = pick<zipped<0>>(low[0], low[1]);
  vectors[1] = pick<zipped<1>>(low[0], low[1]);
  vectors[2] = pick<zipped<0>>(high[0], high[1]);
  vectors[3] = pick<zipped<1>>(high[0], high[1]);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
