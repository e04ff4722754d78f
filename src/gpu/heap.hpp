#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "gpu/api.hpp"

namespace llmcore::gpu {

/// Device memory. Drivers allow few allocations and make them slowly, so small matrices and buffers share
/// large ones. Anything as large as a vocabulary head gets one of its own. Safe to call from any thread.
class Heap {
  struct Arena;

 public:
  /// Gives its memory back when destroyed, which has to be before the heap is.
  class Allocation {
   public:
    Allocation() = default;
    Allocation(Allocation&& other) noexcept { *this = std::move(other); }
    Allocation& operator=(Allocation&& other) noexcept;
    ~Allocation();

    /// Its offset and length are multiples of `binding_alignment`.
    const Extent& range() const { return range_; }

   private:
    friend class Heap;

    Heap* heap_ = nullptr;
    Extent range_{};
  };

  explicit Heap(Api& api) : api_(api) {}

  /// Its contents are undefined.
  Allocation allocate(std::uint64_t bytes);

 private:
  struct Arena {
    std::unique_ptr<Memory> memory{};
    std::uint64_t bytes = 0;
    /// Offset and length of each allocation.
    std::map<std::uint64_t, std::uint64_t> used{};
  };

  Extent place(std::uint64_t bytes);
  void release(const Extent& range);

  Api& api_;
  std::mutex mutex_;
  std::list<Arena> arenas_;
};

using Allocation = Heap::Allocation;

}  // namespace llmcore::gpu
