#include "products.hpp"

#include <ggml-impl.h>

#include <cstdint>

#include "weights.hpp"

namespace llmcore::ggml {
namespace {

/// The rows of `tensor` as vectors, or no buffer unless they are of `type` and equally far apart.
template <typename T>
Buffer<T> vectors_of(const ggml_tensor& tensor, ggml_type type) {
  if (tensor.type != type || (tensor.nb[0] != sizeof(T) && tensor.ne[0] > 1)) return {};
  std::size_t stride = tensor.ne[0] * sizeof(T);
  std::size_t rows = 1;
  for (int axis = 1; axis < GGML_MAX_DIMS; ++axis) {
    if (tensor.ne[axis] == 1) continue;
    if (rows == 1) stride = tensor.nb[axis];
    if (tensor.nb[axis] != rows * stride) return {};
    rows *= tensor.ne[axis];
  }
  if (stride == 0 || stride % sizeof(T) != 0) return {};
  return Buffer<T>::borrow({static_cast<T*>(tensor.data), ggml_nbytes(&tensor) / sizeof(T)})
      .view(0, stride / sizeof(T));
}

Buffer<float> floats_of(const ggml_tensor& tensor) { return vectors_of<float>(tensor, GGML_TYPE_F32); }

/// A buffer may be missing from it, and `SplitProduct` then refuses it.
std::optional<Product> product_of(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT && node.op != GGML_OP_MUL_MAT_ID) return std::nullopt;
  const ggml_tensor& weights = *node.src[0];
  const ggml_tensor& input = *node.src[1];
  const Weight* weight = weight_of(&weights);
  if (weight == nullptr || weights.view_src) return std::nullopt;
  // `fast` is ggml's own precision for these types. It multiplies F16 and FP8 more finely.
  const bool is_coarse = ggml_is_quantized(weights.type) || weights.type == GGML_TYPE_BF16;
  Product product{.matrix = weight->matrix(),
                  .input = floats_of(input),
                  .output = floats_of(node),
                  .count = static_cast<std::size_t>(ggml_nrows(&input)),
                  .precision = is_coarse ? Precision::fast : Precision::high};
  if (node.op == GGML_OP_MUL_MAT) return ggml_is_matrix(&weights) ? std::optional(product) : std::nullopt;
  const ggml_tensor& ids = *node.src[2];
  if (input.ne[1] != 1 && input.ne[1] != ids.ne[0]) return std::nullopt;
  product.count = ids.ne[1];
  product.experts = {.count = static_cast<std::size_t>(weights.ne[2]),
                     .used = static_cast<std::size_t>(ids.ne[0]),
                     .ids = vectors_of<std::int32_t>(ids, GGML_TYPE_I32),
                     .input_per_expert = input.ne[1] != 1};
  return product;
}

std::optional<Activation> activation_of(const ggml_tensor& node) {
  if (node.op != GGML_OP_GLU) return std::nullopt;
  switch (ggml_get_glu_op(&node)) {
    case GGML_GLU_OP_SWIGLU: return Activation::silu;
    case GGML_GLU_OP_GEGLU: return Activation::gelu_tanh;
    case GGML_GLU_OP_GEGLU_ERF: return Activation::gelu;
    default: return std::nullopt;
  }
}

class Matcher {
 public:
  Matcher(const ggml_cgraph& graph, int first)
      : graph_(graph), first_(first), second_(next(first)), third_(next(second_)) {}

  std::optional<FusedProduct> gated() const {
    if (!reads_same_input() || third_ == graph_.n_nodes || !is_private(first_) || !is_private(second_))
      return std::nullopt;
    const ggml_tensor& glu = node(third_);
    const std::optional<Activation> activation = activation_of(glu);
    const auto reads = [&](int gate, int up) { return glu.src[0] == &node(gate) && glu.src[1] == &node(up); };
    if (!activation || !(reads(first_, second_) || reads(second_, first_))) return std::nullopt;
    std::optional<Product> gate = product_of(*glu.src[0]);
    std::optional<Product> up = product_of(*glu.src[1]);
    if (!gate || !up) return std::nullopt;
    gate->activation = *activation;
    gate->output = {};
    up->output = floats_of(glu);
    return ending_at(third_, SplitProduct::create_gated(*gate, *up));
  }

  std::optional<FusedProduct> paired() const {
    if (!reads_same_input() || node(first_).op != GGML_OP_MUL_MAT) return std::nullopt;
    const std::optional<Product> other = product_of(node(second_));
    return other ? ending_at(second_, SplitProduct::create(*product_of(node(first_)), *other)) : std::nullopt;
  }

  std::optional<FusedProduct> with_addend() const {
    if (second_ == graph_.n_nodes || node(first_).op != GGML_OP_MUL_MAT || !is_private(first_))
      return std::nullopt;
    const ggml_tensor& sum = node(second_);
    if (sum.op != GGML_OP_ADD || (sum.src[0] != &node(first_) && sum.src[1] != &node(first_)) ||
        !ggml_are_same_shape(&sum, &node(first_))) {
      return std::nullopt;
    }
    const ggml_tensor& addend = *sum.src[sum.src[0] == &node(first_) ? 1 : 0];
    Product product = *product_of(node(first_));
    product.output = floats_of(sum);
    if (ggml_are_same_shape(&addend, &sum)) {
      product.residual = floats_of(addend);
    } else if (ggml_is_vector(&addend) && addend.ne[0] == sum.ne[0]) {
      product.bias = floats_of(addend);
    }
    return product.residual || product.bias ? ending_at(second_, SplitProduct::create(product))
                                            : std::nullopt;
  }

  std::optional<FusedProduct> alone() const {
    return ending_at(first_, SplitProduct::create(*product_of(node(first_))));
  }

 private:
  ggml_tensor& node(int index) const { return *graph_.nodes[index]; }

  int next(int index) const {
    if (index < graph_.n_nodes) ++index;
    while (index < graph_.n_nodes && !is_computed(node(index))) ++index;
    return index;
  }

  /// Whether one node reads the result and nobody else, so that it need not be written.
  bool is_private(int index) const { return ggml_node_has_n_uses(&graph_, index, 1); }

  bool reads_same_input() const {
    if (second_ == graph_.n_nodes) return false;
    const ggml_tensor& a = node(first_);
    const ggml_tensor& b = node(second_);
    return a.op == b.op && a.src[1] == b.src[1] && a.src[2] == b.src[2];
  }

  std::optional<FusedProduct> ending_at(int last, Result<SplitProduct> split) const {
    if (!split) return std::nullopt;
    const bool has_experts = node(first_).op == GGML_OP_MUL_MAT_ID;
    return FusedProduct{*std::move(split), last, has_experts ? node(first_).src[2] : nullptr, &node(last)};
  }

  const ggml_cgraph& graph_;
  int first_;
  int second_;
  int third_;
};

}  // namespace

bool is_computed(const ggml_tensor& node) {
  return !ggml_op_is_empty(node.op) && (node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_is_empty(&node);
}

std::optional<FusedProduct> find_product(const ggml_cgraph& graph, int first) {
  if (!product_of(*graph.nodes[first])) return std::nullopt;
  const Matcher matcher(graph, first);
  for (const auto match : {&Matcher::gated, &Matcher::paired, &Matcher::with_addend, &Matcher::alone}) {
    if (std::optional<FusedProduct> product = (matcher.*match)()) return product;
  }
  return std::nullopt;
}

}  // namespace llmcore::ggml
