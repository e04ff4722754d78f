#pragma once

// Reads ggml's flash attention as the library's.

#include <ggml.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "llmcore/compute/split_attention.hpp"

namespace llmcore::ggml {

/// A mask as the paths of its queries. Its values change from one run of a graph to the next.
class MaskPaths {
 public:
  MaskPaths(const ggml_tensor& mask, std::size_t queries) : mask_(mask), paths_(3 * queries) {}

  void read();
  /// Whether the last reading showed each query one run of slots, and no bias.
  bool are_runs() const { return are_runs_; }
  Buffer<std::int32_t> buffer() const { return Buffer<std::int32_t>::borrow_read_only(paths_); }

 private:
  const ggml_tensor& mask_;
  std::vector<std::int32_t> paths_;
  bool are_runs_ = false;
};

/// Whether the node is flash attention with a mask, on one F16 cache, and nothing else: no sinks, slopes or
/// capped scores.
bool is_plain_attention(const ggml_tensor& node);

/// For such a node. Null if the library does not take its shape.
std::optional<SplitAttention> attention_of(const ggml_tensor& node, const MaskPaths& paths);

}  // namespace llmcore::ggml
