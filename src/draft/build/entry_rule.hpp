#pragma once

// From the counts of a context's followers to its entry.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "draft/build/spool.hpp"
#include "draft/table/native_format.hpp"

namespace llmcore::drafting {

struct CountedToken {
  std::uint32_t token = 0;
  std::uint64_t count = 0;
};

/// The commonest of the tokens offered, in order; the lowest id wins a tie. Unused places have a count of 0.
struct FollowerRanking {
  std::array<CountedToken, most_followers> places{};

  void offer(std::uint32_t token, std::uint64_t count) {
    if (count == 0 || count < places.back().count) return;
    CountedToken carried{token, count};
    for (CountedToken& place : places) {
      if (carried.count > place.count || (carried.count == place.count && carried.token < place.token))
        std::swap(carried, place);
    }
  }
};

/// A share in 255ths, with halves rounded to even.
inline std::uint8_t confidence_of(std::uint64_t count, std::uint64_t total) {
  return static_cast<std::uint8_t>(std::lrint(static_cast<double>(count) / static_cast<double>(total) * 255));
}

/// Those after the first of `ranked` that have room and a confidence above 0.
inline RunnersUp runners_up_of(std::span<const CountedToken> ranked, std::uint64_t total) {
  RunnersUp others;
  for (const CountedToken& follower : ranked.first(std::min(ranked.size(), most_followers)).subspan(1)) {
    const std::uint8_t confidence = confidence_of(follower.count, total);
    if (confidence == 0) break;
    others.tokens[others.count] = follower.token;
    others.confidences[others.count++] = confidence;
  }
  return others;
}

/// Runners-up, in a table that has them, take the next place in the spool, just as in the file.
inline void push_entry(Spool<Entry>& out, const Entry& entry, const RunnersUp* others) {
  if (!others) return out.push(entry);
  out.append(std::array{entry, std::bit_cast<Entry>(*others)});
}

/// Which contexts a table stores, and how.
struct EntryRule {
  std::size_t vocab_size = 0;
  std::uint64_t min_count = 1;
  double min_confidence = 0;
  bool with_runners_up = false;

  /// Adds the entry for `key` to `out` if it qualifies.
  void keep(std::uint64_t key, const FollowerRanking& followers, std::uint64_t observations,
            Spool<Entry>& out) const {
    const CountedToken best = followers.places.front();
    const double share = static_cast<double>(best.count) / static_cast<double>(observations);
    if (observations < min_count || share < min_confidence) return;
    const RunnersUp others = with_runners_up ? runners_up_of(followers.places, observations) : RunnersUp{};
    push_entry(out, Entry::of(key, best.token, confidence_of(best.count, observations), observations),
               with_runners_up ? &others : nullptr);
  }
};

}  // namespace llmcore::drafting
