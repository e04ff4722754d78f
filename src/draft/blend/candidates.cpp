#include "draft/blend/candidates.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

namespace llmcore::drafting {
namespace {

/// How many occurrences of each suffix are looked at, latest first, and how much each counts.
constexpr std::array<std::size_t, History::levels> level_reach{16, 10, 8, 6, 4, 3};
constexpr std::array<float, level_reach[0]> recency_weights = [] {
  std::array<float, level_reach[0]> weights{};
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = 1 / (1 + 0.2F * static_cast<float>(i));
  return weights;
}();
/// One over the weight of the first n occurrences, with a share for a follower not seen yet.
constexpr std::array<float, level_reach[0] + 1> share_scales = [] {
  std::array<float, level_reach[0] + 1> scales{};
  float total = 0.5F;
  for (std::size_t n = 1; n < scales.size(); ++n) scales[n] = 1 / (total += recency_weights[n - 1]);
  return scales;
}();

/// Which tokens are worth the time of scoring them: the best supported, down to a part of the best support.
struct Shortlist {
  std::size_t length;
  float least_ratio;
};
constexpr Shortlist narrow_list{4, 0.15F};
constexpr Shortlist wide_list{14, 0.008F};
constexpr std::size_t most_from_copy = 3;
static_assert(wide_list.length + most_from_copy <= Candidates::most);
/// The support that the request's votes give, where a probability from counts gives itself.
constexpr float vote_weight = 0.5F;

/// A shorter copy that breaks off was chance, not an edit.
constexpr std::uint32_t shortest_resumed_copy = 10;
/// A broken copy is expected to resume within this many tokens of where it broke off.
constexpr std::uint32_t resume_window = 24;

/// log2, exact at powers of two and linear between them: cheap, and the same on every machine.
float rough_log2(float x) { return static_cast<float>(std::bit_cast<std::int32_t>(x)) * 0x1p-23F - 127; }

/// 0 for 0, and about 1 for 2^`bits`.
float log_scale(std::uint32_t count, float bits) {
  return rough_log2(static_cast<float>(count) + 1) * (1 / bits);
}

/// How much rarer `part` is than `whole`: 0 if they are equal, 1 for one in 2^16.
float rarity_of(std::uint64_t part, std::uint64_t whole) {
  return (rough_log2(static_cast<float>(whole + 1)) - rough_log2(static_cast<float>(part + 1))) / 16;
}

template <std::ptrdiff_t length>
float similarity(const std::int32_t* earlier, const std::int32_t* latest) {
  int equal = 0;
  for (std::ptrdiff_t back = -length; back < 0; ++back) equal += earlier[back] == latest[back];
  return static_cast<float>(equal) / length;
}

/// 0 up to 2^-10, and 1 for 1.
float log_probability(float probability) { return 1 + rough_log2(std::max(probability, 0x1p-10F)) / 10; }

/// A token that some source proposes.
struct Proposal {
  struct Counted {
    float probability;
    float share;
    const Hit* longest;  ///< Null unless this source proposes it.
  };

  std::int32_t token;
  std::uint32_t position;      ///< Of its best match in the request, or 0.
  std::uint32_t known_length;  ///< That match is at least this long.
  float vote;                  ///< The sum of `shares`.
  std::array<float, History::levels> shares;
  Counted table;
  Counted memory;
  TokenFeatures* features;  ///< Null until it becomes a candidate.

  float support() const { return vote_weight * vote + table.probability + memory.probability; }
};

class Proposals {
 public:
  static constexpr std::size_t most =
      std::accumulate(level_reach.begin(), level_reach.end(), most_from_copy) + 2 * Guesses::most;

  std::span<Proposal> all() { return {proposals_.data(), count_}; }

  Proposal& of(std::int32_t token) {
    std::size_t slot = static_cast<std::uint32_t>(token) * 0x9E3779B1U >> 23;
    for (; slots_[slot] != 0; slot = (slot + 1) % slots_.size()) {
      if (Proposal& held = proposals_[slots_[slot] - 1]; held.token == token) return held;
    }
    slots_[slot] = static_cast<std::uint8_t>(++count_);
    return proposals_[count_ - 1] = {token, 0, 0, 0, {}, {}, {}, nullptr};
  }

 private:
  std::array<Proposal, most> proposals_;  // Only the first `count_` are initialised.
  std::array<std::uint8_t, 512> slots_{};
  std::size_t count_ = 0;
};

class Gatherer {
 public:
  Gatherer(const History& history, Sources sources, Candidates& out)
      : history_(history),
        table_(sources.table),
        memory_(sources.memory),
        id_limit_(sources.id_limit()),
        out_(out) {}

  /// The steps of the table's lookup alternate with other work, which fills its waits for memory.
  void run(Breadth breadth) {
    const detail::Context suffix = table_ ? table_->context_of(history_.tokens()) : detail::Context({}, 0);
    if (table_) table_->prefetch(suffix);
    out_.count = 0;
    ContextFeatures& context = out_.context = {};
    context.is_wide = breadth == Breadth::wide ? 1 : 0;
    context.history_length = log_scale(std::min(history_.size(), 4096U), 12);
    context.last_token_repeats = log_scale(std::min(history_.repeats(history_.size()), 256U), 8);
    for (std::size_t level = History::levels - 1; level > 0; --level) count_level(level);
    if (table_) lookup_ = table_->begin_lookup(suffix);
    count_level(0);
    if (memory_) {
      memory_hits_ = memory_->find(history_.tokens());
      count_hits(memory_hits_, memory_->size(), &Proposal::memory, context.memory);
    }
    if (table_) {
      table_hits_ = table_->finish_lookup(lookup_);
      count_hits(table_hits_, table_->corpus_size(), &Proposal::table, context.table);
      context.has_runners_up = table_->version() > 1 ? 1 : 0;
    }
    shortlist(breadth == Breadth::wide ? wide_list : narrow_list);
    propose_from_copy();
    for (std::size_t i = 0; i < out_.count; ++i) {
      TokenFeatures& features = out_.features[i];
      features.has_longest_match =
          features.match_length > 0 && features.match_length == context.longest_match ? 1 : 0;
    }
  }

 private:
  /// Counts what followed the latest occurrences of one suffix of the request. Longer ones come first.
  void count_level(std::size_t level) {
    std::array<std::uint32_t, level_reach[0]> positions;
    std::uint32_t seen = 0;
    for (std::uint32_t position = history_.previous(history_.size(), level);
         position != 0 && seen < level_reach[level]; position = history_.previous(position, level))
      positions[seen++] = position;
    for (std::size_t i = 0; i < seen; ++i) {
      Proposal& proposal = proposals_.of(*history_.at(positions[i]));
      const bool first = proposal.position == 0;
      proposal.position = first ? positions[i] : proposal.position;
      proposal.known_length = first ? History::level_lengths[level] : proposal.known_length;
      const float share = recency_weights[i] * share_scales[seen];
      proposal.shares[level] += share;
      proposal.vote += share;
    }
    if (out_.context.longest_match_count == 0) out_.context.longest_match_count = log_scale(seen, 4);
  }

  void count_hits(const Hits& hits, std::uint64_t text_size, Proposal::Counted Proposal::*source,
                  CountContext& context) {
    if (hits.count == 0) return;
    float best = 0;
    for_each_claim(hits, most_followers, [&](const Hit& hit, Hit::Follower follower, float claim) {
      Proposal::Counted& counted = proposals_.of(follower.token).*source;
      best = std::max(best, counted.probability += claim);
      if (!counted.longest) counted.longest = &hit, counted.share = follower.share;
    });
    const Hit& longest = *hits.begin();
    context = {
        .best_probability = best,
        .order = order_scale(longest),
        .share = longest.followers[0].share,
        .observations = log_scale(longest.observations, 12),
        .last_token_rarity = rarity_of((hits.end() - 1)->observations, text_size),
        .size = log_scale(static_cast<std::uint32_t>(std::min<std::uint64_t>(text_size, 1 << 22)), 22)};
  }

  static float order_scale(const Hit& hit) { return static_cast<float>(hit.order) / max_draft_orders; }

  void shortlist(Shortlist list) {
    const std::span<Proposal> all = proposals_.all();
    float best_support = 0;
    float best_vote = 0;
    for (const Proposal& proposal : all) {
      best_support = std::max(best_support, proposal.support());
      best_vote = std::max(best_vote, proposal.vote);
    }
    out_.context.best_request_vote = best_vote / 3;
    // A rank is the bits of a support, with the lowest replaced to put earlier proposals first. Counting the
    // greater ranks needs no branch, and is faster than sorting so few.
    static_assert(Proposals::most <= 256);
    std::array<std::int32_t, Proposals::most> ranks;
    std::size_t count = 0;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const float support = all[i].support();
      ranks[count] = (std::bit_cast<std::int32_t>(support) | 255) - static_cast<std::int32_t>(i);
      count += support >= list.least_ratio * best_support;
    }
    std::array<std::uint8_t, Proposals::most> chosen;
    std::size_t taken = 0;
    for (std::size_t i = 0; i < count; ++i) {
      std::uint32_t greater = 0;
      for (std::size_t other = 0; count > list.length && other < count; ++other)
        greater += ranks[other] > ranks[i];
      chosen[taken] = static_cast<std::uint8_t>(~ranks[i]);
      taken += greater < list.length;
    }
    for (std::size_t i = 0; i < taken; ++i) nominate(all[chosen[i]]);
  }

  /// The features of the proposal, which becomes a candidate unless the model could not produce it.
  TokenFeatures& nominate(Proposal& proposal) {
    if (proposal.features) return *proposal.features;
    if (static_cast<std::uint32_t>(proposal.token) >= id_limit_) return discarded_;
    out_.tokens[out_.count] = proposal.token;
    TokenFeatures& features = out_.features[out_.count++] = {};
    proposal.features = &features;
    if (table_) features.rarity = rarity_of(table_->occurrences(proposal.token), table_->corpus_size());
    describe_in_request(proposal, features);
    describe_counts(proposal.table, features.table);
    describe_counts(proposal.memory, features.memory);
    return features;
  }

  TokenFeatures& propose(std::int32_t token) { return nominate(proposals_.of(token)); }

  /// After an edit, a copy tends to go on from near where it broke off.
  void propose_from_copy() {
    const History::Copy copy = history_.copy();
    if (copy.source == 0) return;
    out_.context.copy_length = log_scale(std::min<std::uint32_t>(copy.length, 512), 8);
    out_.context.copy_gap = log_scale(copy.gap, 6);
    if (copy.gap == 0) {
      propose(*history_.at(copy.source)).continues_copy = 1;
      return;
    }
    if (copy.length < shortest_resumed_copy || copy.gap > 2 * copy.length) return;
    propose(*history_.at(copy.source)).after_insertion = 1;
    propose(*history_.at(copy.source + 1)).after_replacement = 1;
    std::uint32_t best = 0;
    std::uint32_t best_length = 0;
    const std::uint32_t end = std::min(copy.source + resume_window, history_.size());
    for (std::uint32_t position = copy.source + 1; position < end; ++position) {
      const std::uint32_t length = history_.match_length(position);
      if (length > best_length) best = position, best_length = length;
    }
    if (best != 0) propose(*history_.at(best)).resumed_length = log_scale(best_length, 2);
  }

  void describe_in_request(const Proposal& proposal, TokenFeatures& features) {
    const std::uint32_t size = history_.size();
    const auto distance_to = [size](std::uint32_t position) {
      return log_scale(std::min(size - position, 4096U), 12);
    };
    const std::uint32_t latest = history_.after_latest(proposal.token);
    if (latest == 0) return;
    features.recency = 1.25F - distance_to(latest);
    features.repeats = log_scale(std::min(history_.repeats(latest), 256U), 8);
    if (proposal.position == 0) return;
    features.level_share = proposal.shares;
    features.log_vote = log_probability(proposal.vote);
    features.match_length = log_scale(history_.match_length(proposal.position, proposal.known_length), 5);
    out_.context.longest_match = std::max(out_.context.longest_match, features.match_length);
    features.match_distance = distance_to(proposal.position);
    features.near_similarity = similarity<8>(history_.at(proposal.position), history_.at(size));
    features.far_similarity = similarity<History::padding>(history_.at(proposal.position), history_.at(size));
  }

  static void describe_counts(const Proposal::Counted& counted, CountFeatures& features) {
    if (!counted.longest) return;
    features = {.probability = counted.probability,
                .log_probability = log_probability(counted.probability),
                .certainty = 1 - log_probability(1 - counted.probability),
                .order = order_scale(*counted.longest),
                .share = counted.share,
                .observations = log_scale(counted.longest->observations, 12)};
  }

  const History& history_;
  const Table* table_;
  const Memory* memory_;
  std::uint32_t id_limit_;
  Candidates& out_;
  Lookup lookup_;
  Hits table_hits_;
  Hits memory_hits_;
  Proposals proposals_;
  TokenFeatures discarded_;
};

}  // namespace

void gather_candidates(const History& history, Sources sources, Breadth breadth, Candidates& out) {
  Gatherer(history, sources, out).run(breadth);
}

}  // namespace llmcore::drafting
