#include "model_files.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>

namespace llmcore::ggml {
namespace {

/// Through the host's own descriptor: closing another one would release the host's locks on the file.
bool is_gguf(int descriptor) {
  // A whole aligned block, in case the file was opened for direct I/O.
  alignas(4096) char block[4096];
  return ::pread(descriptor, block, sizeof block, 0) >= 4 && std::memcmp(block, "GGUF", 4) == 0;
}

}  // namespace

std::vector<std::string> open_gguf_paths() {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd", ignored)) {
    if (link.is_regular_file(ignored) && is_gguf(std::stoi(link.path().filename())))
      paths.push_back(std::filesystem::read_symlink(link, ignored));
  }
  return paths;
}

void release_mapped_pages(const void* address) {
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    void* begin = nullptr;
    void* end = nullptr;
    char permissions[5] = {};
    if (std::sscanf(line.c_str(), "%p-%p %4s", &begin, &end, permissions) != 3) continue;
    if (std::less<const void*>()(address, begin) || !std::less<const void*>()(address, end)) continue;
    // It fails for locked pages, which the user wants resident.
    if (std::strcmp(permissions, "r--s") == 0)
      ::madvise(begin, static_cast<char*>(end) - static_cast<char*>(begin), MADV_DONTNEED);
    return;
  }
}

}  // namespace llmcore::ggml
