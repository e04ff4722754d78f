#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "draft/build/entry_rule.hpp"
#include "draft/build/observation.hpp"

namespace llmcore::drafting {

/// Followers are counted in an array indexed by token, for vocabularies up to this size.
inline constexpr std::size_t most_counters = std::size_t{1} << 18;

/// Turns observations that fit in memory into entries. It splits them by key, but abandons a range as soon as
/// it is too short to hold an entry, and never orders the observations of one key.
template <typename Observation>
class ObservationSorter {
 public:
  explicit ObservationSorter(const EntryRule& rule);

  /// Appends the entries to `out` by increasing key. Overwrites both spans, which are equally long and hold
  /// fewer than 2^32 observations.
  void reduce(std::span<Observation> observations, std::span<Observation> spare, Spool<Entry>& out);

 private:
  using Range = std::span<Observation>;

  void split(Range observations, Range spare, std::size_t depth);
  void split_by_radix(Range observations, Range spare, std::size_t depth);
  void split_around(std::uint64_t pivot, Range observations, Range spare, std::size_t depth);
  void tally(Range same_key);

  EntryRule rule_;
  Spool<Entry>* out_ = nullptr;
  std::vector<std::uint32_t> follower_counts_;
  std::vector<std::vector<std::uint32_t>> bin_ends_;  ///< For each depth of `split`.
};

}  // namespace llmcore::drafting
