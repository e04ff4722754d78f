#pragma once

// Movements of 32-bit lanes between vectors.

#include <utility>

#include "cpu/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// Lane i of the result is lane `source(i)` of `a` and `b` laid end to end.
template <auto source, class Vector>
[[gnu::always_inline]] inline Vector pick(Vector a, Vector b) {
  return [&]<std::size_t... lane>(std::index_sequence<lane...>) {
    return __builtin_shufflevector(a, b, source(lane)...);
  }(std::make_index_sequence<lanes>{});
}

constexpr std::size_t even_lane(std::size_t lane) { return 2 * lane; }
constexpr std::size_t odd_lane(std::size_t lane) { return 2 * lane + 1; }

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

/// Reads `lanes` runs of four values; `parts[j]` receives value j of each.
[[gnu::always_inline]] inline void load_deinterleaved(const float* from, F32 (&parts)[4]) {
  const F32 a = load<F32>(from);
  const F32 b = load<F32>(from + lanes);
  const F32 c = load<F32>(from + 2 * lanes);
  const F32 d = load<F32>(from + 3 * lanes);
  const F32 even[] = {pick<even_lane>(a, b), pick<even_lane>(c, d)};
  const F32 odd[] = {pick<odd_lane>(a, b), pick<odd_lane>(c, d)};
  parts[0] = pick<even_lane>(even[0], even[1]);
  parts[1] = pick<even_lane>(odd[0], odd[1]);
  parts[2] = pick<odd_lane>(even[0], even[1]);
  parts[3] = pick<odd_lane>(odd[0], odd[1]);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
