#include <cstdio>

#include "product.hpp"

// ggml has these for its activation formats, but its general functions do not reach them.
extern "C" void quantize_row_q8_1_ref(const float* values, void* blocks, std::int64_t count);
extern "C" void quantize_row_q8_K_ref(const float* values, void* blocks, std::int64_t count);
extern "C" void dequantize_row_q8_K(const void* blocks, float* values, std::int64_t count);

namespace llmcore::bench {
namespace {

template <typename Function>
Function extension(ggml_backend_dev_t device, const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name));
}

ggml_backend_ptr open_backend(ggml_backend_dev_t device, int threads) {
  ggml_backend_ptr backend(require(ggml_backend_dev_init(device, nullptr), "backend"));
  const auto set_threads = extension<ggml_backend_set_n_threads_t>(device, "ggml_backend_set_n_threads");
  if (set_threads) set_threads(backend.get(), threads);
  return backend;
}

/// The CPU repacks weights in its extra kinds of memory, one of which is for AMX.
std::vector<ggml_backend_buffer_type_t> memories_of(ggml_backend_dev_t device, bool repack) {
  if (!repack) return {ggml_backend_dev_buffer_type(device)};
  std::vector<ggml_backend_buffer_type_t> memories;
  const auto extras =
      extension<ggml_backend_dev_get_extra_bufts_t>(device, "ggml_backend_dev_get_extra_bufts");
  for (auto* memory = extras ? extras(device) : nullptr; memory && *memory; ++memory)
    memories.push_back(*memory);
  return memories;
}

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

  std::vector<std::byte> quantize(std::uint32_t type, std::span<const float> values, std::size_t columns,
                                  std::span<const float> importances) const override {
    const auto kind = static_cast<ggml_type>(type);
    const std::size_t rows = values.size() / columns;
    const std::vector<float> uniform(columns, 1);
    if (importances.empty() && ggml_quantize_requires_imatrix(kind)) importances = uniform;
    std::vector<std::byte> blocks(rows * ggml_row_size(kind, columns));
    if (kind == GGML_TYPE_Q8_1 || kind == GGML_TYPE_Q8_K) {
      const auto quantize_row = kind == GGML_TYPE_Q8_1 ? quantize_row_q8_1_ref : quantize_row_q8_K_ref;
      quantize_row(values.data(), blocks.data(), static_cast<std::int64_t>(values.size()));
      return blocks;
    }
    ggml_quantize_chunk(kind, values.data(), blocks.data(), 0, rows, columns,
                        importances.empty() ? nullptr : importances.data());
    return blocks;
  }

  std::unique_ptr<GgmlProduct> make_product(const GgmlProductSetup& setup) const override {
    if (setup.type >= GGML_TYPE_COUNT) return nullptr;
    ggml_backend_dev_t device =
        ggml_backend_dev_by_type(setup.gpu ? GGML_BACKEND_DEVICE_TYPE_GPU : GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!device) return nullptr;

    for (ggml_backend_buffer_type_t memory : memories_of(device, setup.repack)) {
      auto product = std::make_unique<GraphProduct>(setup, open_backend(device, setup.threads), memory);
      const bool lacks_kernel = setup.repack && product->weights()[0]->extra == nullptr;
      if (lacks_kernel || !product->is_supported()) continue;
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
