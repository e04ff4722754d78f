#pragma once

// How an attention is spread over a device: which kernel, and the rows and positions of a workgroup.

#include <cstddef>

#include "gpu/api.hpp"
#include "llmcore/compute/attention.hpp"

namespace llmcore::gpu {

/// shaders/paths.glsl explains the words.
struct AttentionPlan {
  bool matrices = false;
  std::size_t threads = 0;
  std::size_t workgroup_rows = 1;
  std::size_t tile_keys = 32;
  std::size_t splits = 1;
  /// The most turns that a thread's loops make.
  std::size_t loop_turns = 0;
};

AttentionPlan plan_attention(const Capabilities& device, const Attention& attention);

}  // namespace llmcore::gpu
