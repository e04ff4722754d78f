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

/// Within each 16 bytes, the even or odd lanes of one vector and then of the other.
template <std::size_t parity>
constexpr std::size_t alternate_lane(std::size_t lane) {
  return lane / 4 * 4 + lane % 2 * 2 + parity + (lane & 2 ? lanes : 0);
}

/// Reads `lanes` runs of four values; `parts[j]` receives value j of each. No value crosses a 16-byte
/// boundary, which would be slow, so the runs are left in an order that `in_run_order` undoes.
[[gnu::always_inline]] inline void load_deinterleaved(const float* from, F32 (&parts)[4]) {
  const F32 a = load<F32>(from);
  const F32 b = load<F32>(from + lanes);
  const F32 c = load<F32>(from + 2 * lanes);
  const F32 d = load<F32>(from + 3 * lanes);
  const F32 even[] = {pick<alternate_lane<0>>(a, b), pick<alternate_lane<0>>(c, d)};
  const F32 odd[] = {pick<alternate_lane<1>>(a, b), pick<alternate_lane<1>>(c, d)};
  parts[0] = pick<alternate_lane<0>>(even[0], even[1]);
  parts[1] = pick<alternate_lane<0>>(odd[0], odd[1]);
  parts[2] = pick<alternate_lane<1>>(even[0], even[1]);
  parts[3] = pick<alternate_lane<1>>(odd[0], odd[1]);
}

constexpr std::size_t lane_of_run(std::size_t run) { return run % (lanes / 4) * 4 + run / (lanes / 4); }

template <class Vector>
[[gnu::always_inline]] inline Vector in_run_order(Vector deinterleaved) {
  return pick<lane_of_run>(deinterleaved, deinterleaved);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
