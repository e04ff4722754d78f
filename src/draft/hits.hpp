#pragma once

// What counted text, in a table or a memory, says about the next token.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "llmcore/draft/constants.hpp"

namespace llmcore::drafting {

inline constexpr std::size_t most_followers = 4;

/// A known suffix of the history, with its commonest followers.
struct Hit {
  struct Follower {
    std::int32_t token;
    float share;
  };

  std::uint32_t order;
  std::uint32_t observations;  ///< 0 in `EMBERDT1`, which does not record them.
  std::uint32_t count;         ///< Of `followers`; at least 1.
  std::array<Follower, most_followers> followers;
};

/// The hits of a history, longest first.
struct Hits {
  std::array<Hit, max_draft_orders> items;  // Only the first `count` are initialised.
  std::size_t count = 0;

  /// The caller fills in the followers.
  Hit& add(std::uint32_t order, std::uint32_t observations, std::uint32_t followers) {
    return items[count++] = {order, observations, followers, {}};
  }
  const Hit* begin() const { return items.data(); }
  const Hit* end() const { return items.data() + count; }
};

/// Calls `visit(hit, follower, claim)` for up to `followers` of each hit. A token's probability is the sum of
/// its claims. Each hit shares out what longer ones left unclaimed.
template <typename Visit>
void for_each_claim(const Hits& hits, std::size_t followers, const Visit& visit) {
  // Taken from the count of every follower, so that 2 of 2 is less sure than 2000 of 2000.
  constexpr float discount = 0.85F;
  float unclaimed = 1;
  std::uint32_t longer_observations = 0;
  for (const Hit& hit : hits) {
    float cut = 0;
    if (hit.observations != 0) {
      // A shorter context that was seen no more often than a longer one only repeats its evidence.
      cut = hit.observations == longer_observations ? 1 : discount / static_cast<float>(hit.observations);
    }
    float claimed = 0;
    for (std::size_t rank = 0; rank < std::min<std::size_t>(hit.count, followers); ++rank) {
      const float claim =
          std::min(std::max(0.0F, hit.followers[rank].share - cut), std::max(0.0F, 1 - claimed));
      visit(hit, hit.followers[rank], unclaimed * claim);
      claimed += claim;
    }
    unclaimed *= std::max(0.0F, 1 - claimed);
    longer_observations = hit.observations;
  }
}

/// Distinct tokens that may come next.
struct Guesses {
  struct Guess {
    std::int32_t token;
    float probability;
  };
  static constexpr std::size_t most = max_draft_orders * most_followers;

  std::array<Guess, most> items;  // Only the first `count` are initialised.
  std::size_t count = 0;

  const Guess* begin() const { return items.data(); }
  const Guess* end() const { return items.data() + count; }
  /// The first of the likeliest. Requires one.
  const Guess& best() const {
    return *std::max_element(begin(), end(), [](Guess a, Guess b) { return a.probability < b.probability; });
  }
};

/// The sums of `for_each_claim`, with the tokens of longer contexts first.
inline Guesses interpolate(const Hits& hits, std::size_t followers) {
  Guesses guesses;
  for_each_claim(hits, followers, [&](const Hit&, Hit::Follower follower, float claim) {
    std::size_t i = 0;
    while (i < guesses.count && guesses.items[i].token != follower.token) ++i;
    if (i == guesses.count) guesses.items[guesses.count++] = {follower.token, 0};
    guesses.items[i].probability = std::min(guesses.items[i].probability + claim, 1.0F);
  });
  return guesses;
}

}  // namespace llmcore::drafting
