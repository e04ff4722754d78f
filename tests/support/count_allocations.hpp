#pragma once

// Replaces the global `new` with one that counts. Include it in just one file of a test program.

#include <algorithm>
#include <cstdlib>
#include <new>

#include "base/arithmetic.hpp"

namespace llmcore::test {

/// How often the calling thread has allocated.
inline thread_local std::size_t allocations = 0;

inline void* counted_allocation(std::size_t size, std::size_t alignment = __STDCPP_DEFAULT_NEW_ALIGNMENT__) {
  ++allocations;
  alignment = std::max(alignment, sizeof(void*));
  if (size > PTRDIFF_MAX) return nullptr;
  size = round_up(std::max<std::size_t>(size, 1), alignment);
#ifdef _WIN32
  return _aligned_malloc(size, alignment);
#else
  return std::aligned_alloc(alignment, size);
#endif
}

inline void free_counted(void* memory) {
#ifdef _WIN32
  _aligned_free(memory);
#else
  std::free(memory);
#endif
}

inline void* or_bad_alloc(void* memory) { return memory ? memory : throw std::bad_alloc(); }

}  // namespace llmcore::test

// Replacements may not be inline. Nor are they inlined, so that the compiler never sees `free` meet `new`.
// NOLINTBEGIN(misc-definitions-in-headers)
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  return llmcore::test::counted_allocation(size);
}
[[gnu::noinline]] void* operator new(std::size_t size) {
  return llmcore::test::or_bad_alloc(llmcore::test::counted_allocation(size));
}
[[gnu::noinline]] void* operator new(std::size_t size, std::align_val_t alignment) {
  return llmcore::test::or_bad_alloc(
      llmcore::test::counted_allocation(size, static_cast<std::size_t>(alignment)));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { llmcore::test::free_counted(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept {
  llmcore::test::free_counted(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept {
  llmcore::test::free_counted(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t, std::align_val_t) noexcept {
  llmcore::test::free_counted(memory);
}
// NOLINTEND(misc-definitions-in-headers)
