#pragma once

#include <algorithm>
#include <cstddef>
#include <new>
#include <span>

#include "base/arithmetic.hpp"
#include "support/system.hpp"

namespace llmcore::test {

/// A copy of some bytes that touches an unreadable page, as the ends of a mapped file may.
class FencedBytes {
 public:
  enum class Fence { before, after };

  FencedBytes(std::span<const std::byte> bytes, Fence fence) {
    const std::size_t page = os::page_size();
    const std::size_t inside = round_up(bytes.size(), page);
    std::byte* const start = os::allocate_pages(inside + 2 * page);
    if (!start) throw std::bad_alloc();
    mapping_ = {start, inside + 2 * page};
    forbid(mapping_.first(page));
    forbid(mapping_.last(page));
    bytes_ = mapping_.subspan(fence == Fence::before ? page : page + inside - bytes.size(), bytes.size());
    std::copy(bytes.begin(), bytes.end(), bytes_.begin());
  }
  FencedBytes(const FencedBytes&) = delete;
  FencedBytes& operator=(const FencedBytes&) = delete;
  ~FencedBytes() { os::free_pages(mapping_); }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> bytes_;
};

}  // namespace llmcore::test
