#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "draft/build/bucket_map.hpp"
#include "draft/build/observation_sorter.hpp"
#include "draft/build/progress_meter.hpp"
#include "io/system/scratch_space.hpp"

namespace llmcore::drafting {

/// Turns any number of observations into entries, within a memory limit. It deals them into buckets by their
/// leading key bits, spilling as needed, and sorts a bucket at a time. One too large for that is dealt again.
template <typename Observation>
class OrderCounter {
 public:
  /// Advances `progress` by one for each observation that it has turned into entries or dropped.
  OrderCounter(const EntryRule& rule, std::uint64_t memory, const std::string& directory,
               ProgressMeter& progress);

  /// Begins an order.
  void start(BucketMap map);
  void add(std::span<const Observation> observations);
  /// Appends the order's entries to `out` by increasing key.
  void finish(Spool<Entry>& out);

 private:
  static constexpr std::size_t bucket_count = BucketMap::bucket_count;

  /// A chain of chunks in `space_`, from the last to the first. Each begins with a link to the one before: an
  /// observation whose key is that chunk's offset. Only the last may be short.
  struct Bucket {
    std::uint64_t last_chunk = 0;
    std::uint64_t size = 0;
  };

  void flush(std::size_t bucket);
  std::size_t last_chunk_size(std::uint64_t left) const { return (left - 1) % (chunk_length_ - 1) + 1; }
  template <typename Visit>
  void for_each_chunk(const Bucket& bucket, const Visit& visit);
  void reduce_in_memory(const Bucket& bucket, Spool<Entry>& out);
  void reduce_large(const Bucket& bucket, Spool<Entry>& out);
  void reduce_single_key(const Bucket& bucket, std::uint64_t key, Spool<Entry>& out);

  EntryRule rule_;
  ProgressMeter& progress_;
  std::size_t chunk_length_;  ///< With the link.
  std::size_t sort_capacity_;
  ScratchSpace space_;
  ObservationSorter<Observation> sorter_;

  BucketMap map_;
  std::uint64_t first_offset_ = 0;
  std::vector<Bucket> buckets_;
  std::vector<Observation> open_chunks_;
  std::array<std::uint32_t, bucket_count> open_lengths_{};

  std::vector<Observation> chunk_;
  std::unique_ptr<Observation[]> sorting_;  ///< Twice `sort_capacity_`. Its pages cost nothing until used.
};

}  // namespace llmcore::drafting
