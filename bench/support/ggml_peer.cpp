#include "support/ggml_peer.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.hpp"
#include "support/contest.hpp"

namespace llmcore::bench {
namespace {

template <typename Entry>
auto load_adapter(std::string_view build, const char* entry_name) -> decltype(std::declval<Entry>()()) {
  if (!settings().peers) return nullptr;
  const std::string path = formatted("{}/{}-adapter/adapter.so", *settings().peers, build);
  if (!std::filesystem::exists(path)) return nullptr;
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module ? ::dlsym(module, entry_name) : nullptr;
  if (!entry) fail(ErrorCode::io, "cannot load {}: {}", path, ::dlerror());
  return reinterpret_cast<Entry>(entry)();
}

}  // namespace

const Ggml* find_ggml(std::string_view build) {
  return load_adapter<decltype(&llmcore_ggml_adapter)>(build, "llmcore_ggml_adapter");
}

const Llama* find_llama(std::string_view build) {
  return load_adapter<decltype(&llmcore_llama_adapter)>(build, "llmcore_llama_adapter");
}

const GgmlMultiplier* find_ik() {
  return load_adapter<decltype(&llmcore_ik_adapter)>("ik", "llmcore_ik_adapter");
}

}  // namespace llmcore::bench
