#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

inline constexpr std::size_t cache_line = 64;

/// The element of arrays that are aligned for any vector.
struct alignas(cache_line) CacheLine {
  std::byte bytes[cache_line];
};

/// Starts to load the lines from `offset` to `offset + bytes` after `base`, which need not exist. A function
/// that does nothing else must be always_inline too, or GCC takes it for one without effects and drops it.
[[gnu::always_inline]] inline void prefetch(const void* base, std::size_t bytes, std::size_t offset = 0) {
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(base) + offset;
  for (std::size_t at = 0; at < bytes; at += cache_line)
    __builtin_prefetch(reinterpret_cast<const void*>(first + at));
}

}  // namespace llmcore::cpu
