#include "graph_runner.hpp"

#include <ggml-impl.h>

#include <algorithm>
#include <new>
#include <stdexcept>
#include <utility>

#include "weights.hpp"

namespace llmcore::ggml {
namespace {

Range share_of(std::size_t count, std::size_t part, std::size_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

template <typename T>
T* element(const ggml_tensor& tensor, std::size_t i0, std::size_t i1, std::size_t i2 = 0) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(tensor.data) + i0 * tensor.nb[0] + i1 * tensor.nb[1] +
                              i2 * tensor.nb[2]);
}

/// In ggml an id of -1 names no expert and gives zeros, where the library gives NaN.
void clear_unused_slots(const FusedProduct& product, std::size_t part, std::size_t parts) {
  const Range tokens = share_of(product.ids->ne[1], part, parts);
  for (std::size_t token = tokens.begin; token < tokens.end; ++token) {
    for (std::int64_t slot = 0; slot < product.ids->ne[0]; ++slot) {
      if (*element<std::int32_t>(*product.ids, slot, token) == -1)
        std::fill_n(element<float>(*product.output, 0, slot, token), product.output->ne[0], 0.0F);
    }
  }
}

bool looks_up_rows(const ggml_tensor& node) {
  return node.op == GGML_OP_GET_ROWS && node.type == GGML_TYPE_F32 && weight_of(node.src[0]) &&
         !node.src[0]->view_src && ggml_is_matrix(node.src[0]) && ggml_is_vector(node.src[1]);
}

Result<void> look_up_rows(const ggml_tensor& node, std::size_t part, std::size_t parts) {
  const Weight& weight = *weight_of(node.src[0]);
  const Range rows = share_of(node.ne[1], part, parts);
  for (std::size_t row = rows.begin; row < rows.end; ++row) {
    const auto id = static_cast<std::uint32_t>(*element<std::int32_t>(*node.src[1], row, 0));
    if (Result<void> decoded = weight.decode_row(id, element<float>(node, 0, row)); !decoded) return decoded;
  }
  return {};
}

}  // namespace

ggml_status GraphRunner::run(const ggml_cgraph& graph) {
  if (graph.uid == 0 || graph.uid != std::exchange(graph_id_, 0)) rewrite(graph);
  graph_id_ = graph.uid;
  // The copy keeps the counts of uses, by which ggml fuses its own nodes.
  ggml_cgraph rewritten = graph;
  rewritten.nodes = nodes_.data();
  rewritten.size = rewritten.n_nodes = static_cast<int>(nodes_.size());
  const ggml_status status = ggml_backend_graph_compute(backend_, &rewritten);
  if (failure_) throw std::runtime_error(*std::exchange(failure_, std::nullopt));
  return status;
}

void GraphRunner::rewrite(const ggml_cgraph& graph) {
  graph_id_ = 0;
  nodes_.clear();
  tensors_.clear();
  steps_.clear();
  products_.clear();
  attentions_.clear();
  masks_.clear();
  for (int i = 0; i < graph.n_nodes; ++i) {
    ggml_tensor* node = graph.nodes[i];
    if (is_computed(*node) && !products_.empty() && is_plain_attention(*node)) {
      add_attention(*node);
    } else if (!is_computed(*node) || std::ranges::none_of(node->src, weight_of)) {
      nodes_.push_back(node);
    } else if (std::optional<FusedProduct> product = find_product(graph, i)) {
      i = product->last;
      add_product(std::move(*product));
    } else if (looks_up_rows(*node)) {
      add_step([node](std::size_t part, std::size_t parts) { return look_up_rows(*node, part, parts); });
    } else {
      add_on_stored_bytes(*node);
    }
  }
}

void GraphRunner::add_step(Work work) {
  const ggml_custom_op_t enter = [](ggml_tensor*, int part, int parts, void* context) {
    const Step& step = *static_cast<const Step*>(context);
    if (Result<void> done = step.work(part, parts); !done) {
      const std::lock_guard lock(step.runner->failure_mutex_);
      if (!step.runner->failure_) step.runner->failure_ = std::move(done).error().message;
    }
  };
  Step& step = steps_.emplace_back(Step{this, std::move(work)});
  ggml_reset(context_.get());
  ggml_tensor& node = tensors_.emplace_back(
      *ggml_custom_4d(context_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, enter, GGML_N_TASKS_MAX, &step));
  node.flags |= GGML_TENSOR_FLAG_COMPUTE;
  nodes_.push_back(&node);
}

void GraphRunner::add_product(FusedProduct found) {
  // Only a running node learns the number of threads.
  if (products_.empty())
    add_step([this](std::size_t part, std::size_t parts) {
      return part == 0 ? reserve_scratch(parts) : Result<void>();
    });
  const FusedProduct& product = products_.emplace_back(std::move(found));
  add_step([this, &product](std::size_t part, std::size_t parts) {
    return product.split.quantize(part, parts, scratch_);
  });
  add_step([this, &product](std::size_t part, std::size_t parts) {
    return product.split.multiply(part, parts, scratch_);
  });
  if (product.ids == nullptr) return;
  add_step([&product](std::size_t part, std::size_t parts) {
    clear_unused_slots(product, part, parts);
    return Result<void>();
  });
}

/// Only a running graph has the mask's values. So ggml's own node follows ours, and is switched on for a mask
/// that is not made of runs.
void GraphRunner::add_attention(ggml_tensor& node) {
  const std::int64_t queries = node.src[0]->ne[1];
  const auto [entry, is_new] = masks_.try_emplace({node.src[3], queries}, *node.src[3], queries);
  MaskPaths& paths = entry->second;
  if (is_new) {
    add_step([&paths](std::size_t part, std::size_t) {
      if (part == 0) paths.read();
      return Result<void>();
    });
  }
  std::optional<SplitAttention> found = attention_of(node, paths);
  if (!found) return nodes_.push_back(&node);
  const SplitAttention& split = attentions_.emplace_back(*std::move(found));
  ggml_tensor& stock = tensors_.emplace_back(node);
  add_step([this, &split, &paths, &stock, flags = node.flags](std::size_t part, std::size_t parts) {
    if (part == 0) stock.flags = paths.are_runs() ? flags & ~GGML_TENSOR_FLAG_COMPUTE : flags;
    return paths.are_runs() ? split.attend(part, parts, scratch_) : Result<void>();
  });
  add_step([this, &split, &paths](std::size_t part, std::size_t parts) {
    return paths.are_runs() ? split.join(part, parts, scratch_) : Result<void>();
  });
  nodes_.push_back(&stock);
}

/// For any other use of a weight, such as a view of it: ggml's own operation, on the bytes that it expects.
void GraphRunner::add_on_stored_bytes(const ggml_tensor& node) {
  if (weight_of(&node))
    throw std::runtime_error(std::string("cannot change the weight ") + node.view_src->name);
  ggml_tensor& copy = tensors_.emplace_back(node);
  for (ggml_tensor*& source : copy.src) {
    const Weight* weight = weight_of(source);
    if (weight == nullptr) continue;
    source = &tensors_.emplace_back(*source);
    source->data = const_cast<std::byte*>(weight->stored()) + source->view_offs;
    source->view_src = nullptr;
    source->buffer = nullptr;
    source->extra = nullptr;
  }
  nodes_.push_back(&copy);
}

Result<void> GraphRunner::reserve_scratch(std::size_t parts) {
  std::size_t size = 0;
  for (const FusedProduct& product : products_) size = std::max(size, product.split.scratch_bytes(parts));
  for (const SplitAttention& split : attentions_) size = std::max(size, split.scratch_bytes(parts));
  try {
    if (size > scratch_.size()) scratch_ = std::vector<std::byte>(size);
  } catch (const std::bad_alloc&) {
    return Error{ErrorCode::out_of_memory, "there is no memory for the scratch of products and attention"};
  }
  return {};
}

}  // namespace llmcore::ggml
