#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "llmcore/draft/detail/table_layout.hpp"

namespace llmcore::drafting {

/// Fails if an order has more entries than an index can hold.
void check_entry_count(std::uint64_t count);

/// Finds keys in a sorted column in about two memory accesses, and rules most absent ones out in one.
///
/// The range of the keys is cut into equal cells, with a bit for each that says whether it has a key. A
/// bucket is 32 such bits and the position of its first key, so counting bits leads to the key or just before
/// it. Buckets are written in order, which keeps loading fast.
class KeyIndex {
 public:
  struct Options {
    std::size_t keys_per_bucket = 1;
    /// For keys that crowd into a few cells: indexes a scrambled copy, at 16 more bytes a key.
    bool scramble = false;
  };

  /// The first half of a lookup. It has no branch, so the probes of several orders wait for memory together.
  struct Probe {
    std::uint64_t key;
    std::uint64_t cell;
    std::uint32_t cells_in_use;

    bool may_hit() const { return cells_in_use >> cell % cells_per_bucket & 1; }
  };

  KeyIndex() = default;
  KeyIndex(detail::KeyColumn keys, Options options);
  KeyIndex(KeyIndex&&) = default;
  KeyIndex& operator=(KeyIndex&&) = default;

  /// Starts to fetch what `probe` will read.
  void prefetch(std::uint64_t key) const { fetch(&buckets_[cell_of(key * multiplier_) / cells_per_bucket]); }

  Probe probe(std::uint64_t key) const {
    key *= multiplier_;
    const std::uint64_t cell = cell_of(key);
    return {key, cell, buckets_[cell / cells_per_bucket].cells_in_use};
  }

  /// Starts to fetch what `resolve` will read.
  void prefetch(const Probe& probe) const { fetch(keys_.address(first_position(probe))); }

  /// The position of the probe's key in the column, or `detail::no_entry`. Requires `probe.may_hit()`.
  std::size_t resolve(const Probe& probe) const {
    std::size_t i = first_position(probe);
    if (keys_[i] != probe.key) [[unlikely]] {
      i = search_on(probe, i);
      if (i == detail::no_entry) return i;
    }
    return scrambled_.empty() ? i : scrambled_[i].position;
  }

  std::size_t find(std::uint64_t key) const {
    const Probe found = probe(key);
    return found.may_hit() ? resolve(found) : detail::no_entry;
  }

 private:
  static constexpr unsigned cells_per_bucket = 32;

  struct Bucket {
    std::uint32_t cells_in_use = 0;
    std::uint32_t first = 0;
  };

  struct ScrambledKey {
    std::uint64_t key;
    std::uint64_t position;
  };

  /// Without the empty statement, GCC takes a caller that only prefetches for one without effect, and drops
  /// it.
  static void fetch(const void* address) {
    __builtin_prefetch(address);
    asm volatile("");
  }

  /// `std::popcount` is a library call unless the compiler may assume an instruction for it.
  static std::uint32_t count_bits(std::uint32_t bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return ((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101 >> 24;
  }

  std::uint64_t cell_of(std::uint64_t key) const {
    return (std::min(key, largest_) >> shift_) * scale_ >> 32;
  }

  std::size_t first_position(const Probe& probe) const {
    const std::uint32_t earlier_cells = (1U << probe.cell % cells_per_bucket) - 1;
    return buckets_[probe.cell / cells_per_bucket].first + count_bits(probe.cells_in_use & earlier_cells);
  }

  /// The rare path, kept out of the unrolled lookups.
  [[gnu::noinline]] std::size_t search_on(Probe probe, std::size_t from) const;
  void scramble();
  void fill_buckets();

  detail::KeyColumn keys_;
  std::vector<Bucket> buckets_;
  std::vector<ScrambledKey> scrambled_;
  std::uint64_t multiplier_ = 1;
  std::uint64_t largest_ = 0;
  std::uint64_t scale_ = 0;
  unsigned shift_ = 0;
};

}  // namespace llmcore::drafting
