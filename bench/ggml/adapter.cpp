#include "adapter.hpp"

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml.h>

#include <cstdio>
#include <stdexcept>

// ggml has these for its activation formats, but its general functions do not reach them.
extern "C" void quantize_row_q8_1_ref(const float* values, void* blocks, std::int64_t count);
extern "C" void quantize_row_q8_K_ref(const float* values, void* blocks, std::int64_t count);
extern "C" void dequantize_row_q8_K(const void* blocks, float* values, std::int64_t count);

namespace llmcore::bench {
namespace {

template <typename Pointer>
Pointer require(Pointer pointer, const char* what) {
  if (!pointer) throw std::runtime_error(std::string("ggml gave no ") + what);
  return pointer;
}

template <typename Function>
Function extension(ggml_backend_dev_t device, const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name));
}

class Product final : public GgmlProduct {
 public:
  /// Places the weights in `memory`. Nothing is filled in yet, since the device may not support the result.
  Product(const GgmlProductSetup& setup, ggml_backend_dev_t device, ggml_backend_buffer_type_t memory)
      : device_(device), repacked_(memory != ggml_backend_dev_buffer_type(device)) {
    const std::size_t graphs = (setup.copies + setup.products_per_run - 1) / setup.products_per_run;
    const std::size_t graph_size = 2 * setup.products_per_run + 2;
    const std::size_t room = (graphs * graph_size + 1) * ggml_tensor_overhead() +
                             graphs * ggml_graph_overhead_custom(graph_size, false);
    weights_context_.reset(ggml_init({room, nullptr, true}));
    context_.reset(ggml_init({room, nullptr, true}));

    for (std::size_t i = 0; i < setup.copies; ++i) {
      weights_.push_back(ggml_new_tensor_2d(weights_context_.get(), static_cast<ggml_type>(setup.type),
                                            setup.columns, setup.rows));
    }
    weights_buffer_.reset(
        require(ggml_backend_alloc_ctx_tensors_from_buft(weights_context_.get(), memory), "memory"));
    ggml_backend_buffer_set_usage(weights_buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);

    input_ =
        ggml_new_tensor_2d(context_.get(), GGML_TYPE_F32, setup.columns, setup.input.size() / setup.columns);
    ggml_tensor* product = nullptr;
    for (std::size_t i = 0; i < graphs * setup.products_per_run; ++i) {
      if (i % setup.products_per_run == 0)
        graphs_.push_back(ggml_new_graph_custom(context_.get(), graph_size, false));
      ggml_tensor* input = i % setup.chain_length == 0 ? input_ : product;
      product = ggml_mul_mat(context_.get(), weights_[i % setup.copies], input);
      ggml_build_forward_expand(graphs_.back(), product);
      if (i == 0) output_ = product;
    }
  }

  bool is_supported() const {
    const bool has_repacked_kernel = !repacked_ || weights_[0]->extra != nullptr;
    return has_repacked_kernel && ggml_backend_dev_supports_op(device_, output_);
  }

  void load(const GgmlProductSetup& setup) {
    backend_.reset(require(ggml_backend_dev_init(device_, nullptr), "backend"));
    if (const auto set_threads =
            extension<ggml_backend_set_n_threads_t>(device_, "ggml_backend_set_n_threads")) {
      set_threads(backend_.get(), setup.threads);
    }
    buffer_.reset(require(ggml_backend_alloc_ctx_tensors(context_.get(), backend_.get()), "memory"));
    for (ggml_tensor* copy : weights_)
      ggml_backend_tensor_set(copy, setup.weights.data(), 0, setup.weights.size());
    ggml_backend_tensor_set(input_, setup.input.data(), 0, setup.input.size_bytes());
  }

  void run() override {
    if (ggml_backend_graph_compute(backend_.get(), graphs_[runs_++ % graphs_.size()]) !=
        GGML_STATUS_SUCCESS) {
      throw std::runtime_error("ggml failed to compute a product");
    }
  }

  std::vector<float> output() const override {
    std::vector<float> values(ggml_nelements(output_));
    ggml_backend_tensor_get(output_, values.data(), 0, ggml_nbytes(output_));
    return values;
  }

  bool is_repacked() const override { return repacked_; }

 private:
  ggml_backend_dev_t device_;
  bool repacked_;
  ggml_backend_ptr backend_;
  ggml_context_ptr weights_context_;
  ggml_context_ptr context_;
  ggml_backend_buffer_ptr weights_buffer_;
  ggml_backend_buffer_ptr buffer_;
  std::vector<ggml_tensor*> weights_;
  std::vector<ggml_cgraph*> graphs_;
  ggml_tensor* input_ = nullptr;
  ggml_tensor* output_ = nullptr;
  std::size_t runs_ = 0;
};

class Adapter final : public Ggml {
 public:
  Adapter() {
    ggml_log_set(
        [](ggml_log_level level, const char* text, void*) {
          if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
        },
        nullptr);
  }

  std::string version() const override { return ggml_version(); }

  Decoder decoder(std::uint32_t type) const override {
    if (type == GGML_TYPE_Q8_K) return dequantize_row_q8_K;
    return type < GGML_TYPE_COUNT ? ggml_get_type_traits(static_cast<ggml_type>(type))->to_float : nullptr;
  }

  std::vector<std::byte> quantize(std::uint32_t type, std::span<const float> values,
                                  std::size_t columns) const override {
    const auto kind = static_cast<ggml_type>(type);
    const std::size_t rows = values.size() / columns;
    const std::vector<float> importance(columns, 1);
    std::vector<std::byte> blocks(rows * ggml_row_size(kind, columns));
    if (kind == GGML_TYPE_Q8_1 || kind == GGML_TYPE_Q8_K) {
      const auto quantize_row = kind == GGML_TYPE_Q8_1 ? quantize_row_q8_1_ref : quantize_row_q8_K_ref;
      quantize_row(values.data(), blocks.data(), static_cast<std::int64_t>(values.size()));
      return blocks;
    }
    ggml_quantize_chunk(kind, values.data(), blocks.data(), 0, rows, columns,
                        ggml_quantize_requires_imatrix(kind) ? importance.data() : nullptr);
    return blocks;
  }

  std::unique_ptr<GgmlProduct> make_product(const GgmlProductSetup& setup) const override {
    if (setup.type >= GGML_TYPE_COUNT) return nullptr;
    ggml_backend_dev_t device =
        ggml_backend_dev_by_type(setup.gpu ? GGML_BACKEND_DEVICE_TYPE_GPU : GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!device) return nullptr;

    std::vector<ggml_backend_buffer_type_t> memories;
    const auto extras =
        extension<ggml_backend_dev_get_extra_bufts_t>(device, "ggml_backend_dev_get_extra_bufts");
    if (setup.repack && extras) {
      for (auto* memory = extras(device); memory && *memory; ++memory) memories.push_back(*memory);
    }
    memories.push_back(ggml_backend_dev_buffer_type(device));
    for (ggml_backend_buffer_type_t memory : memories) {
      auto product = std::make_unique<Product>(setup, device, memory);
      if (!product->is_supported()) continue;
      product->load(setup);
      return product;
    }
    return nullptr;
  }
};

}  // namespace
}  // namespace llmcore::bench

const llmcore::bench::Ggml* llmcore_ggml_adapter() {
  static const llmcore::bench::Adapter adapter;
  return &adapter;
}
