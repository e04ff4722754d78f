#include "io/system/aligned_bytes.hpp"

#include <new>

#include "io/system/os.hpp"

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
  if (size >= huge_page) os::prefer_huge_pages({bytes_.get(), size / huge_page * huge_page});
}

void AlignedBytes::Release::operator()(std::byte* bytes) const {
  ::operator delete(bytes, alignment_for(size));
}

}  // namespace llmcore
