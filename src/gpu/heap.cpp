#include "gpu/heap.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace llmcore::gpu {
namespace {

constexpr std::uint64_t smallest_arena = std::uint64_t{4} << 20;
constexpr std::uint64_t largest_arena = std::uint64_t{128} << 20;
constexpr std::uint64_t largest_shared = largest_arena / 4;

}  // namespace

Allocation& Allocation::operator=(Allocation&& other) noexcept {
  std::swap(heap_, other.heap_);
  std::swap(range_, other.range_);
  return *this;
}

Heap::Allocation::~Allocation() {
  if (heap_) heap_->release(range_);
}

Allocation Heap::allocate(std::uint64_t bytes) {
  if (bytes > UINT64_MAX / 2) fail(ErrorCode::out_of_memory, "no device can hold {} bytes", bytes);
  const std::lock_guard lock(mutex_);
  Allocation allocation;
  allocation.range_ = place(round_up(std::max<std::uint64_t>(bytes, 1), binding_alignment));
  allocation.heap_ = this;
  return allocation;
}

Extent Heap::place(std::uint64_t bytes) {
  std::uint64_t held = 0;
  for (Arena& arena : arenas_) {
    held += arena.bytes;
    std::uint64_t gap = 0;
    for (const auto& [offset, length] : arena.used) {
      if (offset - gap >= bytes) break;
      gap = offset + length;
    }
    if (arena.bytes - gap < bytes) continue;
    arena.used.emplace(gap, bytes);
    return {arena.memory.get(), gap, bytes};
  }
  // Arenas grow with use, so that a small model takes little memory.
  const std::uint64_t size =
      bytes > largest_shared ? bytes : std::max(bytes, std::clamp(held, smallest_arena, largest_arena));
  arenas_.push_back({api_.allocate(size, MemoryKind::device), size, {{0, bytes}}});
  return {arenas_.back().memory.get(), 0, bytes};
}

void Heap::release(const Extent& range) {
  const std::lock_guard lock(mutex_);
  const auto arena = std::find_if(arenas_.begin(), arenas_.end(),
                                  [&](const Arena& each) { return each.memory.get() == range.memory; });
  arena->used.erase(range.offset);
  if (arena->used.empty()) arenas_.erase(arena);
}

}  // namespace llmcore::gpu
