#pragma once

#include <cstddef>

namespace llmcore::cpu {

/// The element of arrays that are aligned for any vector.
struct alignas(64) CacheLine {
  std::byte bytes[64];
};

}  // namespace llmcore::cpu
