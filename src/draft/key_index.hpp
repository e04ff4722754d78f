#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "llmcore/draft/detail/table_layout.hpp"

namespace llmcore::drafting {

/// Finds keys in a sorted column without a search of the whole. A short column gets a hash table. A long one
/// gets a directory of where each run of leading bits starts, which takes under a byte a key and is written
/// in order, so that loading stays fast.
class KeyIndex {
 public:
  KeyIndex() = default;
  explicit KeyIndex(detail::KeyColumn keys);

  /// The position of `key` in the column, or `detail::no_entry`.
  std::size_t find(std::uint64_t key) const { return hashed_ ? find_hashed(key) : find_in_directory(key); }

  /// A lookup in a large table waits for memory twice. Several lookups share both waits if all of them call
  /// `prefetch_index`, and then all call `prefetch_keys`.
  void prefetch_index(std::uint64_t key) const {
    if (!hashed_) __builtin_prefetch(&slots_[bucket_of(key)]);
  }
  void prefetch_keys(std::uint64_t key) const {
    if (hashed_) return;
    const std::size_t bucket = bucket_of(key);
    const std::size_t first = slots_[bucket];
    const std::size_t end = slots_[bucket + 1];
    for (const std::size_t i : {first, (first + end) / 2, end}) __builtin_prefetch(keys_.address(i));
  }

 private:
  /// A slot of the hash table holds a position plus one in its low bits, and bits of the hash above them.
  static constexpr std::uint32_t position_mask = (1 << 18) - 1;

  static std::uint64_t hash_of(std::uint64_t key) { return (key ^ key >> 29) * detail::golden_gamma; }
  static std::uint32_t tag_of(std::uint64_t hash) {
    return static_cast<std::uint32_t>(hash >> 12) & ~position_mask;
  }

  std::size_t find_hashed(std::uint64_t key) const {
    const std::uint64_t hash = hash_of(key);
    for (std::size_t slot = hash >> shift_; slots_[slot] != 0; ++slot) {
      const std::uint32_t position = (slots_[slot] ^ tag_of(hash)) - 1;
      if (position < position_mask && keys_[position] == key) return position;
    }
    return detail::no_entry;
  }

  std::size_t bucket_of(std::uint64_t key) const {
    return std::min<std::uint64_t>(key >> shift_, last_bucket_);
  }

  std::size_t find_in_directory(std::uint64_t key) const {
    const std::size_t bucket = bucket_of(key);
    return keys_.find(key, slots_[bucket], slots_[bucket + 1] - slots_[bucket]);
  }

  bool build_hash_table();
  void build_directory();

  detail::KeyColumn keys_;
  std::vector<std::uint32_t> slots_;
  std::uint64_t last_bucket_ = 0;
  unsigned shift_ = 0;
  bool hashed_ = false;
};

}  // namespace llmcore::drafting
