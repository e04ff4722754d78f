#pragma once

#include <cstddef>

namespace llmcore {

// Always inlined: kernels built for a wide instruction set must not offer their copy to the linker.

[[gnu::always_inline]] constexpr std::size_t divide_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit;
}

[[gnu::always_inline]] constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return divide_up(value, unit) * unit;
}

}  // namespace llmcore
