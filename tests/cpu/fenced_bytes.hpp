#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>

#include "base/arithmetic.hpp"

namespace llmcore::test {

/// A copy of some bytes that touches an unreadable page, as the ends of a mapped file may.
class FencedBytes {
 public:
  enum class Fence { before, after };

  FencedBytes(std::span<const std::byte> bytes, Fence fence) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t inside = round_up(bytes.size(), page);
    void* start = mmap(nullptr, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    mapping_ = {static_cast<std::byte*>(start), inside + 2 * page};
    mprotect(&mapping_[page], inside, PROT_READ | PROT_WRITE);
    bytes_ = mapping_.subspan(fence == Fence::before ? page : page + inside - bytes.size(), bytes.size());
    std::copy(bytes.begin(), bytes.end(), bytes_.begin());
  }
  FencedBytes(const FencedBytes&) = delete;
  FencedBytes& operator=(const FencedBytes&) = delete;
  ~FencedBytes() { munmap(mapping_.data(), mapping_.size()); }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

}  // namespace llmcore::test
