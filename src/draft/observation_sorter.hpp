#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "draft/native_format.hpp"
#include "draft/spool.hpp"

namespace llmcore::drafting {

/// One place in the corpus: the key of a context, and the token that followed it.
struct [[gnu::packed, gnu::aligned(4)]] Observation {
  std::uint64_t key;
  std::uint32_t token;
};

/// Which contexts a table stores.
struct EntryRule {
  std::size_t vocabulary_size = 0;
  std::uint64_t min_count = 1;
  double min_confidence = 0;

  /// Adds the entry for `key` to `out` if it qualifies: `token` followed it in `count` of `observations`
  /// cases.
  void keep(std::uint64_t key, std::uint32_t token, std::uint64_t count, std::uint64_t observations,
            Spool<Entry>& out) const {
    const double share = static_cast<double>(count) / static_cast<double>(observations);
    if (observations < min_count || share < min_confidence) return;
    out.push(Entry::of(key, token, confidence_of(share), observations));
  }

  /// A share in 255ths, with halves rounded to even.
  static std::uint8_t confidence_of(double share) {
    return static_cast<std::uint8_t>(std::lrint(share * 255));
  }
};

/// Turns observations that fit in memory into entries. It is a radix sort from the top bit that abandons a
/// range as soon as it is too short to hold an entry, and stops at one that has a single key.
class ObservationSorter {
 public:
  /// Followers are counted in an array indexed by token, for vocabularies up to this size.
  static constexpr std::size_t most_counters = std::size_t{1} << 18;

  explicit ObservationSorter(const EntryRule& rule);

  /// Appends the entries to `out` by increasing key. Overwrites both spans, which are equally long and hold
  /// fewer than 2^32 observations.
  void reduce(std::span<Observation> observations, std::span<Observation> spare, Spool<Entry>& out);

 private:
  void split(std::span<Observation> observations, std::span<Observation> spare, std::size_t depth);
  void sort_short(std::span<Observation> observations);
  void tally(std::span<Observation> same_key);

  EntryRule rule_;
  Spool<Entry>* out_ = nullptr;
  std::vector<std::uint32_t> follower_counts_;
  std::vector<std::vector<std::uint32_t>> bin_ends_;  ///< For each depth of `split`.
};

}  // namespace llmcore::drafting
