#pragma once

// Reads nodes of a ggml graph as products of the library.

#include <ggml.h>

#include <optional>

#include "llmcore/compute/split_product.hpp"

namespace llmcore::ggml {

/// The work of one to three consecutive nodes.
struct FusedProduct {
  SplitProduct split;
  /// The index of the last of them.
  int last;
  /// Of a product over experts: its ids, and the tensor that it writes.
  const ggml_tensor* ids = nullptr;
  ggml_tensor* output = nullptr;
};

/// Whether ggml would do any work for the node.
bool is_computed(const ggml_tensor& node);

/// The longest product on prepared weights that starts at node `first`: a gate with its product, two products
/// of one input, a product and what is added to it, or one alone. Null if the node is none of these.
std::optional<FusedProduct> find_product(const ggml_cgraph& graph, int first);

}  // namespace llmcore::ggml
