// What GGML_BACKEND_PATH loads. It adds no device, since llama.cpp would cut its graph at every product and
// lend that device no threads. It wraps four entries in the tables of ggml's CPU device instead, so that the
// device offers one more kind of memory for weights, and runs their products among its own nodes.

#include <ggml-backend-impl.h>

#include <atomic>
#include <exception>
#include <memory>
#include <string_view>
#include <vector>

#include "fit.hpp"
#include "graph_runner.hpp"
#include "report.hpp"
#include "weights.hpp"

namespace llmcore::ggml {
namespace {

/// The CPU's tables as they were.
ggml_backend_device_i stock_device;
ggml_backend_reg_i stock_registration;
/// Ours and then ggml's own, ending in null. llama.cpp offers a weight to every GPU before these.
std::vector<ggml_backend_buffer_type_t> extra_buffer_types;

/// To ggml's functions this is the CPU backend that it wraps, as it has the same identity and context.
struct WrappedBackend : ggml_backend {
  explicit WrappedBackend(ggml_backend_t wrapped) : ggml_backend(*wrapped), stock(wrapped), runner(wrapped) {}

  ggml_backend_t stock;
  GraphRunner runner;
};

ggml_status compute_graph(ggml_backend_t backend, ggml_cgraph* graph) {
  static std::atomic_flag has_computed;
  if (!has_computed.test_and_set() && !has_taken_weights())
    report("took no weights: they are on a GPU or of other types, or repacking is off");
  try {
    return static_cast<WrappedBackend*>(backend)->runner.run(*graph);
  } catch (const std::exception& error) {
    report(error.what());
    return GGML_STATUS_FAILED;
  }
}

ggml_backend_t init_backend(ggml_backend_dev_t device, const char* parameters) {
  ggml_backend_t stock = stock_device.init_backend(device, parameters);
  if (stock == nullptr) return nullptr;
  auto backend = std::make_unique<WrappedBackend>(stock);
  backend->iface.graph_compute = compute_graph;
  // ggml's plans, which llama.cpp does not use, would read prepared weights as stored ones.
  backend->iface.graph_plan_create = nullptr;
  backend->iface.free = [](ggml_backend_t freed) {
    const std::unique_ptr<WrappedBackend> wrapped(static_cast<WrappedBackend*>(freed));
    ggml_backend_free(wrapped->stock);
  };
  return backend.release();
}

/// llama.cpp places a weight by asking about its usual operation, in a buffer not yet marked as weights.
/// Once it is placed, the runner serves every operation that the CPU has.
bool supports_op(ggml_backend_dev_t device, const ggml_tensor* op) {
  for (const ggml_tensor* source : op->src) {
    const bool is_offered = source && source->buffer && source->buffer->buft == weights_buffer_type() &&
                            source->buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    if (is_offered && !is_worth_taking(*source, *op)) return false;
  }
  return stock_device.supports_op(device, op);
}

bool supports_buffer_type(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
  return type == weights_buffer_type() || stock_device.supports_buft(device, type);
}

constexpr std::string_view extras_function = "ggml_backend_dev_get_extra_bufts";

void* find_function(ggml_backend_reg_t registration, const char* name) {
  if (name != extras_function) return stock_registration.get_proc_address(registration, name);
  const ggml_backend_dev_get_extra_bufts_t extras = [](ggml_backend_dev_t) {
    return extra_buffer_types.data();
  };
  return reinterpret_cast<void*>(extras);
}

void wrap(ggml_backend_dev_t cpu) {
  extra_buffer_types = {weights_buffer_type()};
  if (void* extras = ggml_backend_reg_get_proc_address(cpu->reg, extras_function.data())) {
    for (auto* type = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(extras)(cpu); type && *type;
         ++type)
      extra_buffer_types.push_back(*type);
  }
  extra_buffer_types.push_back(nullptr);
  stock_device = cpu->iface;
  stock_registration = cpu->reg->iface;
  cpu->iface.init_backend = init_backend;
  cpu->iface.supports_op = supports_op;
  cpu->iface.supports_buft = supports_buffer_type;
  cpu->reg->iface.get_proc_address = find_function;
}

ggml_backend_reg registration_without_devices() {
  ggml_backend_reg registration{};
  registration.api_version = GGML_BACKEND_API_VERSION;
  registration.iface.get_name = [](ggml_backend_reg_t) { return "llmcore"; };
  registration.iface.get_device_count = [](ggml_backend_reg_t) { return std::size_t{0}; };
  return registration;
}

}  // namespace
}  // namespace llmcore::ggml

// A host may load its backends several times, and then calls both functions again.

/// At zero, ggml leaves the plug-in alone.
extern "C" [[gnu::visibility("default")]] int ggml_backend_score() {
  static const bool fits = [] {
    const std::optional<std::string> misfit = llmcore::ggml::find_misfit();
    if (misfit) llmcore::ggml::report("not used: " + *misfit + ". Run tools/ggml/build for this llama.cpp.");
    return !misfit;
  }();
  return fits ? 1 : 0;
}

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  using namespace llmcore::ggml;
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu->iface.init_backend != init_backend) wrap(cpu);
  static ggml_backend_reg registration = registration_without_devices();
  return &registration;
}
