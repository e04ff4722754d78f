#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "draft/observation_sorter.hpp"
#include "draft/progress_meter.hpp"
#include "io/scratch_space.hpp"

namespace llmcore::drafting {

/// Turns any number of observations into entries, within a memory limit. It deals them into buckets by their
/// leading key bits, spilling as needed, and sorts a bucket at a time. One too large for that is dealt again.
class OrderCounter {
 public:
  /// Advances `progress` by one for each observation that it has turned into entries or dropped.
  OrderCounter(const EntryRule& rule, std::uint64_t memory, const std::string& directory,
               ProgressMeter& progress);

  /// Begins an order whose keys are below 2^`key_bits`.
  void start(unsigned key_bits);
  void add(std::span<const Observation> observations);
  /// Appends the order's entries to `out` by increasing key.
  void finish(Spool<Entry>& out);

 private:
  static constexpr unsigned radix_bits = 8;
  static constexpr std::size_t bucket_count = std::size_t{1} << radix_bits;

  /// A chain of chunks in `space_`, from the last to the first. Each begins with a link to the one before: an
  /// observation whose key is that chunk's offset. Only the last may be short.
  struct Bucket {
    std::uint64_t last_chunk = 0;
    std::uint64_t size = 0;
    std::uint64_t any_bits = 0;
    std::uint64_t all_bits = UINT64_MAX;
  };

  void flush(std::size_t bucket);
  template <typename Visit>
  void for_each_chunk(const Bucket& bucket, const Visit& visit);
  void reduce_in_memory(const Bucket& bucket, Spool<Entry>& out);
  void reduce_single_key(const Bucket& bucket, Spool<Entry>& out);

  EntryRule rule_;
  ProgressMeter& progress_;
  std::size_t chunk_length_;  ///< With the link.
  std::size_t sort_capacity_;
  ScratchSpace space_;
  ObservationSorter sorter_;

  unsigned shift_ = 0;
  std::uint64_t first_offset_ = 0;
  std::vector<Bucket> buckets_;
  std::vector<Observation> open_chunks_;
  std::array<std::uint32_t, bucket_count> open_lengths_{};

  std::vector<Observation> chunk_;
  std::vector<Observation> sorting_;
};

}  // namespace llmcore::drafting
