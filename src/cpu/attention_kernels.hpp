#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// One head of one query. Its result depends on the order of the listed slots, never on their numbers.
struct AttentionJob {
  const float* query = nullptr;
  const float* keys = nullptr;  ///< This head's part of slot 0, like `values`.
  std::size_t key_stride = 0;
  const float* values = nullptr;
  std::size_t value_stride = 0;
  std::size_t head_size = 0;
  float scale = 1;
  const std::int32_t* slots = nullptr;
  std::size_t length = 0;    ///< At least one.
  float* weights = nullptr;  ///< Scratch for `length` floats, rounded up to 16.
  float* output = nullptr;
};

struct AttentionKernels {
  void (*attend)(const AttentionJob& job);
};

}  // namespace llmcore::cpu
