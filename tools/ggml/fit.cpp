// ggml's release and interface numbers stay the same over many commits, some of which move a field or
// renumber the operations. So what the plug-in relies on is also compared with what ggml's functions say.

#include "fit.hpp"

#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-impl.h>

#include <string_view>
#include <utility>

namespace llmcore::ggml {
namespace {

/// Each table of functions is followed by a field whose value is known.
bool tables_fit(ggml_backend_dev_t cpu) {
  ggml_backend_reg_t registration = ggml_backend_dev_backend_reg(cpu);
  if (registration->api_version != GGML_BACKEND_API_VERSION || cpu->reg != registration) return false;
  // With room after it, in case ggml's is longer.
  ggml_backend_buffer_type types[2]{};
  types[0].device = cpu;
  if (ggml_backend_buft_get_device(types) != cpu) return false;
  ggml_backend_buffer_type_t plain = ggml_backend_dev_buffer_type(cpu);
  const ggml_backend_buffer_ptr buffer(ggml_backend_buft_alloc_buffer(plain, 0));
  const ggml_backend_ptr backend(ggml_backend_dev_init(cpu, nullptr));
  return buffer && buffer->buft == plain && backend && backend->device == cpu;
}

bool graphs_fit() {
  const ggml_context_ptr context(
      ggml_init({ggml_tensor_overhead() + ggml_graph_overhead_custom(1, false), nullptr, true}));
  ggml_tensor* tensor = ggml_new_tensor_1d(context.get(), GGML_TYPE_F32, 1);
  ggml_set_output(tensor);
  ggml_cgraph* graph = ggml_new_graph_custom(context.get(), 1, false);
  // A graph's list of nodes follows it in memory.
  return ggml_get_name(tensor) == tensor->name && tensor->flags == GGML_TENSOR_FLAG_OUTPUT &&
         static_cast<void*>(ggml_graph_nodes(graph)) == graph + 1 && ggml_graph_nodes(graph) == graph->nodes;
}

bool operations_fit() {
  const std::pair<ggml_op, std::string_view> operations[] = {{GGML_OP_ADD, "ADD"},
                                                             {GGML_OP_MUL_MAT, "MUL_MAT"},
                                                             {GGML_OP_MUL_MAT_ID, "MUL_MAT_ID"},
                                                             {GGML_OP_VIEW, "VIEW"},
                                                             {GGML_OP_GET_ROWS, "GET_ROWS"},
                                                             {GGML_OP_GLU, "GLU"},
                                                             {GGML_OP_FLASH_ATTN_EXT, "FLASH_ATTN_EXT"}};
  for (const auto& [operation, name] : operations) {
    if (ggml_op_name(operation) != name) return false;
  }
  const std::pair<ggml_glu_op, std::string_view> gates[] = {
      {GGML_GLU_OP_GEGLU, "GEGLU"}, {GGML_GLU_OP_SWIGLU, "SWIGLU"}, {GGML_GLU_OP_GEGLU_ERF, "GEGLU_ERF"}};
  for (const auto& [gate, name] : gates) {
    if (ggml_glu_op_name(gate) != name) return false;
  }
  return true;
}

}  // namespace

std::optional<std::string> find_misfit() {
  const std::string version = ggml_version();
  if (version.substr(0, version.find('-')) != LLMCORE_GGML_VERSION)
    return "it was built for ggml " LLMCORE_GGML_VERSION ", and this is ggml " + version;
  ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) return "ggml has not loaded its CPU backend";
  if (!tables_fit(cpu) || !graphs_fit() || !operations_fit())
    return "it was built from another source than this ggml " + version;
  return std::nullopt;
}

}  // namespace llmcore::ggml
