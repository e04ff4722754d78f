#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <new>
#include <span>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "cpu/simd/cache_line.hpp"
#include "io/system/aligned_bytes.hpp"

namespace llmcore::cpu {

/// Makes room for `size` bytes, losing the contents if it has to grow. Doubling keeps that rare.
inline void reserve(AlignedBytes& scratch, std::size_t size) {
  if (size > scratch.size()) scratch = AlignedBytes(std::max(size, 2 * scratch.size()));
}

/// Deals the items of a loop out to workers, in memory that they share. Each starts on a run of consecutive
/// items, so that it reads memory in order, and then helps those that are behind.
class WorkShares {
 public:
  static std::size_t bytes(std::size_t workers) { return workers * sizeof(Share); }

  WorkShares(std::byte* memory, std::size_t workers) : shares_(reinterpret_cast<Share*>(memory), workers) {}

  /// Comes before any worker starts.
  void deal(std::size_t items) const {
    for (std::size_t i = 0; i < shares_.size(); ++i)
      new (&shares_[i]) Share{items * i / shares_.size(), items * (i + 1) / shares_.size()};
  }

  /// Calls `body(item)` until none is left, claiming `claim` items at a time.
  template <typename Body>
  void work(std::size_t worker, std::size_t claim, const Body& body) const {
    for (std::size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(worker + i) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::size_t first = share.next.fetch_add(claim, std::memory_order_relaxed);
        for (std::size_t item = first; item < std::min(first + claim, share.end); ++item) body(item);
      }
    }
  }

 private:
  struct alignas(cache_line) Share {
    std::atomic<std::size_t> next;
    std::size_t end;
  };

  std::span<Share> shares_;
};

/// A loop whose items are independent.
struct Work {
  std::size_t items = 0;
  /// Very roughly, the processor cycles that an item takes. It only decides how many threads are worth
  /// waking.
  std::size_t item_cycles = 0;
  std::size_t scratch_bytes = 0;
};

/// Shares work out over an executor, and keeps the memory for it. For one calling thread.
class Workers {
 public:
  explicit Workers(Executor* executor) : executor_(executor) {}

  std::size_t worth_waking(std::size_t cycles) const {
    return std::clamp<std::size_t>(cycles / least_cycles, 1,
                                   std::max<std::size_t>(concurrency_of(executor_), 1));
  }

  /// Valid until the next call, or the next `share`.
  std::byte* scratch(std::size_t bytes) {
    reserve(scratch_, bytes);
    return scratch_.data();
  }

  /// Calls `body(i)` for each `i` below `count`, on the executor unless the work is not worth it.
  template <typename Body>
  void run(std::size_t count, std::size_t cycles, const Body& body) const {
    parallel_for(worth_waking(cycles) > 1 ? executor_ : nullptr, count, body);
  }

  /// Calls `body(item, scratch)` for each item.
  template <typename Body>
  void share(const Work& work, const Body& body) {
    const std::size_t cycles = work.items * work.item_cycles;
    const std::size_t workers = std::min(worth_waking(cycles), work.items);
    const std::size_t stride = round_up(work.scratch_bytes, cache_line);
    std::byte* const memory = scratch(workers * stride + WorkShares::bytes(workers));
    const WorkShares shares(memory + workers * stride, workers);
    shares.deal(work.items);
    const std::size_t claim = workers == 1 ? work.items : divide_up(least_claim_cycles, work.item_cycles + 1);
    run(workers, cycles, [&](std::size_t worker) {
      shares.work(worker, claim, [&](std::size_t item) { body(item, memory + worker * stride); });
    });
  }

 private:
  static constexpr std::size_t least_cycles = 4096;
  static constexpr std::size_t least_claim_cycles = 2048;

  Executor* executor_;
  AlignedBytes scratch_;
};

}  // namespace llmcore::cpu
