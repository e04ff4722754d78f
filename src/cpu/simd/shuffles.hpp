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

/// Lane i of the result combines the lanes of vector i, in the same order for every i. Overwrites `vectors`.
template <std::size_t run = lanes / 2, class Vector, class Combine>
[[gnu::always_inline]] inline Vector reduce_each(Vector (&vectors)[lanes], const Combine& combine) {
  unrolled<run>([&](std::size_t i) {
    const Vector a = vectors[i];
    const Vector b = vectors[i + run];
    vectors[i] = combine(pick<even_run<run>>(a, b), pick<odd_run<run>>(a, b));
  });
  if constexpr (run > 1) reduce_each<run / 2>(vectors, combine);
  return vectors[0];
}

template <class Vector>
[[gnu::always_inline]] inline Vector sums_of(Vector (&vectors)[lanes]) {
  return reduce_each(vectors, [](Vector a, Vector b) { return a + b; });
}

/// Within each 16 bytes, alternates the lanes of the first or the second halves of two vectors.
template <std::size_t half>
constexpr std::size_t zipped(std::size_t lane) {
  return lane / 4 * 4 + half * 2 + lane % 4 / 2 + lane % 2 * lanes;
}

/// Within each 16 bytes, swaps lane i of vector j with lane j of vector i.
[[gnu::always_inline]] inline void transpose_fours(U32* vectors) {
  const U32 low[] = {pick<zipped<0>>(vectors[0], vectors[2]), pick<zipped<0>>(vectors[1], vectors[3])};
  const U32 high[] = {pick<zipped<1>>(vectors[0], vectors[2]), pick<zipped<1>>(vectors[1], vectors[3])};
  vectors[0] = pick<zipped<0>>(low[0], low[1]);
  vectors[1] = pick<zipped<1>>(low[0], low[1]);
  vectors[2] = pick<zipped<0>>(high[0], high[1]);
  vectors[3] = pick<zipped<1>>(high[0], high[1]);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
