#include "support/ggml_peer.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "base/error.hpp"
#include "support/contest.hpp"

namespace llmcore::bench {

const Ggml* find_ggml(std::string_view build) {
  if (!settings().peers) return nullptr;
  const std::string path = formatted("{}/{}/adapter.so", *settings().peers, build);
  if (!std::filesystem::exists(path)) return nullptr;
  void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module ? ::dlsym(module, "llmcore_ggml_adapter") : nullptr;
  if (!entry) fail(ErrorCode::io, "cannot load {}: {}", path, ::dlerror());
  return reinterpret_cast<decltype(&llmcore_ggml_adapter)>(entry)();
}

}  // namespace llmcore::bench
