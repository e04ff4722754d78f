#pragma once

#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attention.hpp"
#include "products.hpp"

namespace llmcore::ggml {

/// Has one of ggml's CPU backends run a graph, with custom nodes in place of those that read prepared
/// weights, and of attention between them. Each of ggml's threads enters such a node as one part of the work,
/// and ggml's barrier follows it.
class GraphRunner {
 public:
  explicit GraphRunner(ggml_backend_t backend) : backend_(backend) {}

  /// Leaves the graph as it is. Throws if a weight's stored bytes are needed and cannot be had.
  ggml_status run(const ggml_cgraph& graph);

 private:
  using Work = std::function<Result<void>(std::size_t part, std::size_t parts)>;
  struct Step {
    GraphRunner* runner;
    Work work;
  };

  void rewrite(const ggml_cgraph& graph);
  void add_step(Work work);
  void add_product(FusedProduct found);
  void add_attention(ggml_tensor& node);
  void add_on_stored_bytes(const ggml_tensor& node);
  Result<void> reserve_scratch(std::size_t parts);

  ggml_backend_t backend_;
  /// Of the graph that `nodes_` stands for. ggml gives a new one whenever it places a graph's tensors.
  std::uint64_t graph_id_ = 0;
  std::vector<ggml_tensor*> nodes_;
  // Nodes point into these.
  std::deque<ggml_tensor> tensors_;
  std::deque<Step> steps_;
  std::deque<FusedProduct> products_;
  std::deque<SplitAttention> attentions_;
  /// By the mask and the number of queries. Layers share them.
  std::map<std::pair<const ggml_tensor*, std::int64_t>, MaskPaths> masks_;
  /// Its one tensor is the pattern of every custom node.
  ggml_context_ptr context_{ggml_init({ggml_tensor_overhead(), nullptr, true})};
  std::vector<std::byte> scratch_;
  std::mutex failure_mutex_;
  std::optional<std::string> failure_;
};

}  // namespace llmcore::ggml
