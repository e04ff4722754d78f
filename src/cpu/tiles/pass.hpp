#pragma once

// What the integer and the float products share: how a pass goes through slices, vectors and memory.

#include <type_traits>

#include "base/arithmetic.hpp"
#include "cpu/simd/cache_line.hpp"
#include "cpu/simd/vector.hpp"
#include "cpu/tiles/kernels.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

inline constexpr bool has_32_registers = this_isa == Isa::avx512 || this_isa == Isa::neon;

inline std::size_t first_slice(const Pass& pass) { return pass.begin / slice_columns; }
inline std::size_t end_slice(const Pass& pass) { return divide_up(pass.end, slice_columns); }

/// Loads what lies ahead in equal turns, so that memory works all the while that the arithmetic does.
template <std::size_t height>
class Prefetcher {
 public:
  Prefetcher(const Ahead& ahead, std::size_t turns)
      : next_(ahead.first), spacing_(ahead.spacing), step_(divide_up(ahead.bytes, turns)) {}

  [[gnu::always_inline]] void take_turn() {
    for (std::size_t at = next_; at < next_ + step_; at += cache_line) {
#pragma GCC unroll 4
      for (std::size_t t = 0; t < height / tile_height; ++t) prefetch(nullptr, 1, at + t * spacing_);
    }
    next_ += step_;
  }

 private:
  std::uintptr_t next_;
  std::size_t spacing_;
  std::size_t step_;
};

/// Calls `visit(v, h)`, unrolled, for each register of sums.
template <std::size_t width, std::size_t height, class Visit>
[[gnu::always_inline]] inline void for_each_sum(const Visit& visit) {
  unrolled<width * height>([&](std::size_t i) { visit(i / height, i % height); });
}

template <std::size_t narrowest, std::size_t widest, class Visit>
[[gnu::always_inline]] inline void with_width(std::size_t width, const Visit& visit) {
  if (width == widest) return visit(std::integral_constant<std::size_t, widest>{});
  if constexpr (widest > narrowest) with_width<narrowest, widest - 1>(width, visit);
}

/// Cuts a batch into as few runs as fit the registers, of nearly equal width, and calls `visit(width, first)`
/// for each. The width is a constant. No batch is smaller than `narrowest`, at most half of `widest + 1`.
template <std::size_t narrowest, std::size_t widest, class Visit>
[[gnu::always_inline]] inline void for_each_width(std::size_t vectors, const Visit& visit) {
  const std::size_t runs = divide_up(vectors, widest);
  const std::size_t narrow = vectors / runs;
  for (std::size_t run = 0, first = 0; run < runs; ++run) {
    const std::size_t width = narrow + (run < vectors % runs);
    with_width<narrowest, widest>(width, [&](auto constant) { visit(constant, first); });
    first += width;
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA
