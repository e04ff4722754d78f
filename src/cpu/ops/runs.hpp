#pragma once

// Walks a vector of any length in registers; only for `*.simd.cpp` files.

#include <cstddef>

#include "cpu/simd/math.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

inline constexpr std::size_t widest_run = 4;

/// Some whole registers' worth of a vector.
template <std::size_t count>
struct WholeRun {
  using Values = Bundle<count>;
  std::size_t at;

  Values read(const float* from, float = 0) const {
    Values values;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < count; ++i) values.parts[i] = load<F32>(from + at + i * lanes);
    return values;
  }
  void write(float* to, const Values& values) const {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < count; ++i) store(to + at + i * lanes, values.parts[i]);
  }
};

/// The shorter run at its end, where the missing lanes read as `filler`.
struct LastRun {
  using Values = Bundle<1>;
  std::size_t at;
  std::size_t count;

  Values read(const float* from, float filler = 0) const {
    F32 values = splat(filler);
    __builtin_memcpy(&values, from + at, count * sizeof(float));
    return {values};
  }
  void write(float* to, const Values& values) const { store_first(to + at, values.parts[0], count); }
};

template <class Body>
[[gnu::always_inline]] inline void for_each_run(std::size_t width, const Body& body) {
  std::size_t at = 0;
  for (; at + widest_run * lanes <= width; at += widest_run * lanes) body(WholeRun<widest_run>{at});
  for (; at + lanes <= width; at += lanes) body(WholeRun<1>{at});
  if (at < width) body(LastRun{at, width - at});
}

/// `step` on the matching parts of its operands, the first of which is a bundle.
template <class Step, class B, class... Others>
[[gnu::always_inline]] inline B each(const Step& step, const B& first, const Others&... others) {
  return B::of(step, first, others...);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
