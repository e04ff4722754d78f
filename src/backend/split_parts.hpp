#pragma once

// The checks of work that the host's threads share.

#include <cstddef>
#include <memory>
#include <span>

#include "base/error.hpp"
#include "cpu/simd/cache_line.hpp"

namespace llmcore {

inline void check_part(std::size_t part, std::size_t parts, std::size_t max_parts) {
  if (part < parts && parts <= max_parts) return;
  fail(ErrorCode::invalid_argument,
       "expected a part below the number of parts, and at most {} of those; got {} of {}", max_parts, part,
       parts);
}

/// The first cache line of the scratch, from which there must be `bytes`.
inline std::byte* aligned_scratch(std::span<std::byte> scratch, std::size_t bytes) {
  void* start = scratch.data();
  std::size_t size = scratch.size();
  if (std::align(cpu::cache_line, bytes, start, size)) return static_cast<std::byte*>(start);
  fail(ErrorCode::invalid_argument, "expected a scratch of {} bytes, got {}", bytes + cpu::cache_line,
       scratch.size());
}

}  // namespace llmcore
