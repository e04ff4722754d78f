#pragma once

// Products in the calls that ggml and ik_llama.cpp's fork of it still have in common.

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml.h>

#include <stdexcept>

#include "adapter.hpp"

namespace llmcore::bench {

template <typename Pointer>
Pointer require(Pointer pointer, const char* what) {
  if (!pointer) throw std::runtime_error(std::string("ggml gave no ") + what);
  return pointer;
}

class GraphProduct final : public GgmlProduct {
 public:
  /// Places the weights in `memory`. They are not filled in yet, since the backend may not multiply them.
  GraphProduct(const GgmlProductSetup& setup, ggml_backend_ptr backend, ggml_backend_buffer_type_t memory)
      : products_per_run_(setup.products_per_run),
        chain_length_(setup.chain_length),
        backend_(std::move(backend)),
        weights_context_(ggml_init({setup.copies * ggml_tensor_overhead(), nullptr, true})) {
    for (std::size_t i = 0; i < setup.copies; ++i) {
      weights_.push_back(ggml_new_tensor_2d(weights_context_.get(), static_cast<ggml_type>(setup.type),
                                            setup.columns, setup.rows));
    }
    weights_buffer_.reset(
        require(ggml_backend_alloc_ctx_tensors_from_buft(weights_context_.get(), memory), "memory"));
    ggml_backend_buffer_set_usage(weights_buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    build_graphs(setup.input.size());
  }

  const std::vector<ggml_tensor*>& weights() const { return weights_; }
  bool is_supported() const { return ggml_backend_supports_op(backend_.get(), products_[0]); }

  void load(const GgmlProductSetup& setup) {
    for (ggml_tensor* copy : weights_)
      ggml_backend_tensor_set(copy, setup.weights.data(), 0, setup.weights.size());
    set_input(setup.input);
  }

  void set_input(std::span<const float> input) override {
    build_graphs(input.size());
    if (products_per_run_ == 1) share_one_output();
    buffer_.reset(require(ggml_backend_alloc_ctx_tensors(context_.get(), backend_.get()), "memory"));
    ggml_backend_tensor_set(input_, input.data(), 0, input.size_bytes());
  }

  void run() override {
    if (ggml_backend_graph_compute(backend_.get(), graphs_[runs_++ % graphs_.size()]) != GGML_STATUS_SUCCESS)
      throw std::runtime_error("ggml failed to compute a product");
  }

  std::vector<float> output() const override {
    std::vector<float> values(ggml_nelements(products_[0]));
    ggml_backend_tensor_get(products_[0], values.data(), 0, ggml_nbytes(products_[0]));
    return values;
  }

 private:
  void build_graphs(std::size_t input_size) {
    const std::size_t graphs = (weights_.size() + products_per_run_ - 1) / products_per_run_;
    const std::size_t graph_size = 2 * products_per_run_ + 2;
    const std::size_t room = (graphs * graph_size + 1) * ggml_tensor_overhead() +
                             graphs * ggml_graph_overhead_custom(graph_size, false);
    context_.reset(ggml_init({room, nullptr, true}));
    graphs_.clear();
    products_.clear();
    const std::int64_t columns = weights_[0]->ne[0];
    input_ = ggml_new_tensor_2d(context_.get(), GGML_TYPE_F32, columns, input_size / columns);
    for (std::size_t i = 0; i < graphs * products_per_run_; ++i) {
      if (i % products_per_run_ == 0)
        graphs_.push_back(ggml_new_graph_custom(context_.get(), graph_size, false));
      ggml_tensor* input = i % chain_length_ == 0 ? input_ : products_.back();
      products_.push_back(ggml_mul_mat(context_.get(), weights_[i % weights_.size()], input));
      ggml_build_forward_expand(graphs_.back(), products_.back());
    }
  }

  /// As llmcore's runs do. An output for each copy would miss the cache, and fault its pages in when timed.
  void share_one_output() {
    output_buffer_.reset(
        require(ggml_backend_alloc_buffer(backend_.get(), ggml_nbytes(products_[0])), "memory"));
    for (ggml_tensor* product : products_)
      ggml_backend_tensor_alloc(output_buffer_.get(), product,
                                ggml_backend_buffer_get_base(output_buffer_.get()));
  }

  std::size_t products_per_run_;
  std::size_t chain_length_;
  ggml_backend_ptr backend_;
  ggml_context_ptr weights_context_;
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr weights_buffer_;
  ggml_backend_buffer_ptr output_buffer_;
  ggml_backend_buffer_ptr buffer_;
  std::vector<ggml_tensor*> weights_;
  std::vector<ggml_tensor*> products_;
  std::vector<ggml_cgraph*> graphs_;
  ggml_tensor* input_ = nullptr;
  std::size_t runs_ = 0;
};

}  // namespace llmcore::bench
