#include "io/system/aligned_bytes.hpp"

#include <sys/mman.h>

#include <new>

namespace llmcore {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::size_t huge_page = std::size_t{2} << 20;

std::align_val_t alignment_for(std::size_t size) {
  return std::align_val_t{size >= huge_page ? huge_page : cache_line};
}

}  // namespace

AlignedBytes::AlignedBytes(std::size_t size) {
  if (size == 0) return;
  bytes_ = {static_cast<std::byte*>(::operator new(size, alignment_for(size))), Release{size}};
#ifdef MADV_HUGEPAGE
  // Only advice: the memory works the same if it is refused.
  if (size >= huge_page) madvise(bytes_.get(), size / huge_page * huge_page, MADV_HUGEPAGE);
#endif
}

void AlignedBytes::Release::operator()(std::byte* bytes) const {
  ::operator delete(bytes, alignment_for(size));
}

}  // namespace llmcore
