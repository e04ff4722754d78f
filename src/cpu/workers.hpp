#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "cpu/weights.hpp"
#include "io/system/aligned_bytes.hpp"

namespace llmcore::cpu {

/// Makes room for `size` bytes, losing the contents if it has to grow. Doubling keeps that rare.
inline void reserve(AlignedBytes& scratch, std::size_t size) {
  if (size > scratch.size()) scratch = AlignedBytes(std::max(size, 2 * scratch.size()));
}

/// A loop whose items are independent.
struct Work {
  std::size_t items = 0;
  /// Very roughly, the processor cycles that an item takes. It only decides how many threads are worth
  /// waking.
  std::size_t item_cycles = 0;
  std::size_t scratch_bytes = 0;
};

/// Shares loops out over an executor, and keeps each worker's scratch memory. For one calling thread.
class Workers {
 public:
  explicit Workers(Executor* executor)
      : executor_(executor), shares_(std::max<std::size_t>(concurrency_of(executor), 1)) {}

  std::size_t count() const { return shares_.size(); }

  /// Calls `body(item, scratch)`, which must not throw, for each item. A worker starts on a run of
  /// consecutive items, so that it reads memory in order, and then helps those that are behind.
  template <typename Body>
  void share(const Work& work, const Body& body) {
    if (work.items == 0) return;
    const std::size_t worthwhile = work.items / divide_up(least_cycles, work.item_cycles + 1);
    const std::size_t workers = std::clamp<std::size_t>(worthwhile, 1, count());
    const std::size_t scratch_stride = round_up(work.scratch_bytes, scratch_alignment);
    reserve(scratch_, workers * scratch_stride);
    if (workers == 1) {
      for (std::size_t item = 0; item < work.items; ++item) body(item, scratch_.data());
      return;
    }
    for (std::size_t i = 0; i < workers; ++i) {
      shares_[i].next.store(work.items * i / workers, std::memory_order_relaxed);
      shares_[i].end = work.items * (i + 1) / workers;
    }
    const std::size_t claim = divide_up(least_claim_cycles, work.item_cycles + 1);
    executor_->run(workers, [&](std::size_t worker) {
      std::byte* scratch = scratch_.data() + worker * scratch_stride;
      for (std::size_t i = 0; i < workers; ++i) {
        shares_[(worker + i) % workers].drain(claim, [&](std::size_t item) { body(item, scratch); });
      }
    });
  }

 private:
  static constexpr std::size_t least_cycles = 4096;
  static constexpr std::size_t least_claim_cycles = 2048;

  struct alignas(scratch_alignment) Share {
    std::atomic<std::size_t> next = 0;
    std::size_t end = 0;

    template <typename Body>
    void drain(std::size_t claim, const Body& body) {
      while (next.load(std::memory_order_relaxed) < end) {
        const std::size_t first = next.fetch_add(claim, std::memory_order_relaxed);
        for (std::size_t item = first; item < std::min(first + claim, end); ++item) body(item);
      }
    }
  };

  Executor* executor_;
  std::vector<Share> shares_;
  AlignedBytes scratch_;
};

}  // namespace llmcore::cpu
