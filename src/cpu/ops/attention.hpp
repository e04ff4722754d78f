#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/ops/activations.hpp"

namespace llmcore::cpu {

/// Keys are taken in runs of this many, by up to as many queries at once.
inline constexpr std::size_t attention_run = 4;

/// One head of some queries; every vector starts at that head. It is fastest if neighbours' lists of slots
/// start alike. A query's result depends on the order of its slots, never on their numbers or on other
/// queries.
struct AttentionJob {
  std::size_t count = 0;
  Vectors<const float> queries{};
  Vectors<const float> keys{};
  Vectors<const float> values{};
  Vectors<float> output{};
  std::size_t head_size = 0;
  float scale = 1;
  const std::int32_t* slots = nullptr;
  const std::int32_t* bounds = nullptr;  ///< Where each query's slots start and end. It has at least one.
  float* weights = nullptr;  ///< Scratch: `attention_run` times the longest list, rounded up to whole runs.
};

struct AttentionKernels {
  void (*attend)(const AttentionJob& job);
};

}  // namespace llmcore::cpu
