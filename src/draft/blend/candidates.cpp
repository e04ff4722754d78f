#include "draft/blend/candidates.hpp"

#include <algorithm>
#include <bit>

namespace llmcore::drafting {
namespace {

/// How many occurrences of each suffix are looked at, latest first, and how much each counts.
constexpr std::array<std::size_t, History::levels> level_reach{16, 10, 8, 6, 4, 3};
constexpr std::array<float, level_reach[0]> recency_weights = [] {
  std::array<float, level_reach[0]> weights{};
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] = 1 / (1 + 0.2F * static_cast<float>(i));
  return weights;
}();
constexpr std::size_t most_from_request = 3;
constexpr std::size_t most_from_table = 3;
/// Tokens with less support than this hardly ever win, and are not worth the time of scoring them.
constexpr float least_vote_ratio = 0.2F;
constexpr float least_table_weight = 0.02F;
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

/// What followed the earlier occurrences of the request's suffixes.
class Followers {
 public:
  struct Follower {
    std::int32_t token;
    std::uint32_t position;  ///< Of its best match.
    std::uint32_t match_length;
    float vote;  ///< The sum of `shares`.
    std::array<float, History::levels> shares;
  };

  explicit Followers(const History& history) : history_(history) {
    for (std::size_t level = History::levels; level-- > 0;) count_level(level);
  }

  std::span<Follower> all() { return {followers_.data(), count_}; }
  const Follower* find(std::int32_t token) const {
    const std::uint8_t held = slots_[slot_of(token)];
    return held == 0 ? nullptr : &followers_[held - 1];
  }
  std::uint32_t longest_match() const { return longest_match_; }
  /// The occurrences seen at the highest level that has any.
  std::uint32_t longest_match_count() const { return longest_match_count_; }

 private:
  static constexpr std::size_t most = 47;  // The sum of `level_reach`.

  std::size_t slot_of(std::int32_t token) const {
    std::size_t slot = static_cast<std::uint32_t>(token) * 0x9E3779B1U >> 24;
    while (slots_[slot] != 0 && followers_[slots_[slot] - 1].token != token)
      slot = (slot + 1) % slots_.size();
    return slot;
  }

  Follower& follower_at(std::uint32_t position, std::size_t level) {
    const std::int32_t token = *history_.at(position);
    std::uint8_t& held = slots_[slot_of(token)];
    if (held == 0) {
      const std::uint32_t length = history_.match_length(position, History::level_lengths[level]);
      longest_match_ = std::max(longest_match_, length);
      followers_[count_] = {token, position, length, 0, {}};
      held = static_cast<std::uint8_t>(++count_);
    }
    return followers_[held - 1];
  }

  void count_level(std::size_t level) {
    std::uint32_t position = history_.previous(history_.size(), level);
    if (position == 0) return;
    float total = 0.5F;  // Leaves a share for a follower not seen yet.
    std::uint32_t seen = 0;
    for (; position != 0 && seen < level_reach[level];
         position = history_.previous(position, level), ++seen) {
      follower_at(position, level).shares[level] += recency_weights[seen];
      total += recency_weights[seen];
    }
    const float scale = 1 / total;
    for (Follower& follower : all()) follower.vote += follower.shares[level] *= scale;
    if (longest_match_count_ == 0) longest_match_count_ = seen;
  }

  const History& history_;
  std::array<Follower, most> followers_;  // Only the first `count_` are initialised.
  std::array<std::uint8_t, 256> slots_{};
  std::size_t count_ = 0;
  std::uint32_t longest_match_ = 0;
  std::uint32_t longest_match_count_ = 0;
};

class Gatherer {
 public:
  Gatherer(const History& history, const Table* table, Candidates& out)
      : history_(history),
        table_(table),
        out_(out),
        id_limit_(table ? table->layout().vocab_size : native_id_limit + 1),
        followers_(history) {}

  void run() {
    out_.count = 0;
    out_.context = {};
    const Lookup lookup = table_ ? table_->begin_lookup(table_->context_of(history_.tokens())) : Lookup{};
    propose_from_request();
    propose_from_copy();
    if (!table_) return;
    const TableHits hits = table_->finish_lookup(lookup);
    propose_from_table(hits);
    describe_in_table(hits);
  }

 private:
  /// The features of `token`, which becomes a candidate unless the model could not produce it.
  TokenFeatures& propose(std::int32_t token) {
    if (static_cast<std::uint32_t>(token) >= id_limit_) return discarded_;
    for (std::size_t i = 0; i < out_.count; ++i) {
      if (out_.tokens[i] == token) return out_.features[i];
    }
    out_.tokens[out_.count] = token;
    TokenFeatures& features = out_.features[out_.count++] = {};
    describe_in_request(token, features);
    if (table_) features.rarity = rarity_of(table_->occurrences(token), table_->corpus_size());
    return features;
  }

  void propose_from_request() {
    ContextFeatures& context = out_.context;
    context.history_length = log_scale(std::min(history_.size(), 4096U), 12);
    context.longest_match = log_scale(followers_.longest_match(), 5);
    context.longest_match_count = log_scale(followers_.longest_match_count(), 4);
    context.last_token_repeats = log_scale(std::min(history_.repeats(history_.size()), 256U), 8);
    const std::span<Followers::Follower> all = followers_.all();
    for (std::size_t taken = 0; taken < std::min(all.size(), most_from_request); ++taken) {
      const auto best =
          std::max_element(all.begin(), all.end(), [](auto& a, auto& b) { return a.vote < b.vote; });
      if (taken == 0) context.best_request_vote = best->vote / 3;
      if (best->vote / 3 < least_vote_ratio * context.best_request_vote) break;
      propose(best->token);
      best->vote = -1;
    }
  }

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

  void propose_from_table(const TableHits& hits) {
    std::size_t taken = 0;
    std::int32_t last = -1;
    for (const TableHit& hit : hits) {
      if (hit.token == last || (taken != 0 && hit.weight < least_table_weight)) continue;
      propose(last = hit.token);
      if (++taken == most_from_table) break;
    }
  }

  void describe_in_request(std::int32_t token, TokenFeatures& features) const {
    const std::uint32_t size = history_.size();
    const auto distance_to = [size](std::uint32_t position) {
      return log_scale(std::min(size - position, 4096U), 12);
    };
    const std::uint32_t latest = history_.after_latest(token);
    if (latest == 0) return;
    features.recency = 1.25F - distance_to(latest);
    features.repeats = log_scale(std::min(history_.repeats(latest), 256U), 8);
    const Followers::Follower* follower = followers_.find(token);
    if (!follower) return;
    features.level_share = follower->shares;
    features.match_length = log_scale(follower->match_length, 5);
    features.has_longest_match = follower->match_length == followers_.longest_match() ? 1 : 0;
    features.match_distance = distance_to(follower->position);
    features.near_similarity = similarity<8>(history_.at(follower->position), history_.at(size));
    features.far_similarity =
        similarity<History::padding>(history_.at(follower->position), history_.at(size));
  }

  void describe_in_table(const TableHits& hits) {
    ContextFeatures& context = out_.context;
    if (hits.count != 0) {
      context.table_order = static_cast<float>(hits.begin()->order) / max_draft_orders;
      context.last_token_rarity = rarity_of((hits.end() - 1)->observations, table_->corpus_size());
      context.table_share = hits.begin()->share;
      context.table_observations = log_scale(hits.begin()->observations, 12);
    }
    for (std::size_t i = 0; i < out_.count; ++i) {
      TokenFeatures& features = out_.features[i];
      describe_hits(hits, out_.tokens[i], features);
      context.best_table_probability = std::max(context.best_table_probability, features.table_probability);
    }
  }

  static void describe_hits(const TableHits& hits, std::int32_t token, TokenFeatures& features) {
    const TableHit* longest = nullptr;
    for (const TableHit& hit : hits) {
      if (hit.token != token) continue;
      features.table_probability += hit.weight;
      if (!longest) longest = &hit;
    }
    if (!longest) return;
    features.table_certainty = -rough_log2(std::max(1 - features.table_probability, 0x1p-8F)) / 8;
    features.table_order = static_cast<float>(longest->order) / max_draft_orders;
    features.table_share = longest->share;
    features.table_observations = log_scale(longest->observations, 12);
  }

  const History& history_;
  const Table* table_;
  Candidates& out_;
  std::uint32_t id_limit_;
  Followers followers_;
  TokenFeatures discarded_;
};

static_assert(most_from_request + 3 + most_from_table <= Candidates::most);

}  // namespace

void gather_candidates(const History& history, const Table* table, Candidates& out) {
  if (table) table->prefetch(table->context_of(history.tokens()));
  Gatherer(history, table, out).run();
}

}  // namespace llmcore::drafting
