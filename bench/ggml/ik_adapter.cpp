#include "product.hpp"

// What ik_llama.cpp's option -rtr calls. The tensor gets a type of its own, such as Q4_K_R4.
extern "C" void iqk_repack_tensor(ggml_tensor* tensor);
extern "C" int iqk_repacked_type(const ggml_tensor* tensor);

namespace llmcore::bench {
namespace {

/// The fork's numbers mean other types than ggml's from here on, but for one.
bool is_shared_type(std::uint32_t type) { return type <= GGML_TYPE_BF16 || type == GGML_TYPE_MXFP4; }

class IkAdapter final : public GgmlMultiplier {
 public:
  std::unique_ptr<GgmlProduct> make_product(const GgmlProductSetup& setup) const override {
    if (setup.gpu || !is_shared_type(setup.type)) return nullptr;
    ggml_backend_ptr backend(require(ggml_backend_cpu_init(), "backend"));
    ggml_backend_cpu_set_n_threads(backend.get(), setup.threads);
    auto product = std::make_unique<GraphProduct>(setup, std::move(backend), ggml_backend_cpu_buffer_type());
    const ggml_tensor* first = product->weights()[0];
    if (!product->is_supported() || (setup.repack && iqk_repacked_type(first) == first->type)) return nullptr;
    product->load(setup);
    if (setup.repack) {
      for (ggml_tensor* copy : product->weights()) iqk_repack_tensor(copy);
    }
    return product;
  }
};

}  // namespace
}  // namespace llmcore::bench

const llmcore::bench::GgmlMultiplier* llmcore_ik_adapter() {
  static const llmcore::bench::IkAdapter adapter;
  return &adapter;
}
