#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "llmcore/scorer/scorer.hpp"
#include "scorer/prefix_tree.hpp"
#include "scorer/window.hpp"

namespace llmcore::scorer {

/// How much of a node's results its slot holds. Each stage includes those before it.
enum class Stage : std::uint8_t {
  nothing,
  keys,        ///< Every layer's key and value: enough to be attended to.
  hidden,      ///< The final hidden state: enough to predict the next token.
  normalized,  ///< The logarithm of the softmax's denominator: enough to give log-probabilities.
};

/// The work of one call, as the index arrays that the device reads.
struct Plan {
  /// Rows that go through the model together, and then the targets to read off.
  struct Pass {
    std::size_t first_row = 0;
    std::size_t rows = 0;
    std::size_t key_rows = 0;  ///< How many of the rows, at the front, stop at `Stage::keys`.
    std::size_t first_target = 0;
    std::size_t targets = 0;
  };

  Stage goal = Stage::hidden;  ///< Where the other rows stop.
  std::vector<Pass> passes{};

  // A row is a node to compute. Its three `path_bounds` say which of `paths` it attends to, as in
  // `Attention`.
  std::vector<std::int32_t> tokens{}, positions{}, slots{}, path_bounds{};
  std::vector<Slot> paths{};

  // A target asks for the log-probability of a token after the node in a slot.
  std::vector<std::int32_t> target_slots{}, target_tokens{};

  /// The nodes whose predictions are wanted at the end.
  std::vector<Slot> predictions{};
};

/// A text to score, and the place for the log-probability of each of its ids.
struct Candidate {
  Ids ids{};
  std::span<float> terms{};
};

/// In slots. The cache starts at the usual size, and grows when a single call has more nodes.
struct CacheSize {
  std::size_t usual = 0;
  std::size_t most = 0;  ///< Only what a call cannot do without takes it beyond this.
  /// Whether a long context comes on top of the most, so that it leaves room for the texts.
  bool context_is_extra = false;
  std::size_t window = 0;
};

/// Keeps track of what the device's cache holds, and plans the least work that answers a call. A batch
/// that does not fit the cache or the scratch rows becomes several passes, the later reusing slots.
///
/// After each plan comes either `abandon` or, once the device has run it, `finish_scores` if it scores.
class Planner {
 public:
  /// `grow_cache` gives the device that many slots, or throws.
  Planner(CacheSize size, std::size_t rows_per_pass, std::function<void(std::size_t)> grow_cache);

  /// The slots of the cache when it is full.
  std::size_t full_size() const noexcept { return std::max(size_.most, tree_.capacity()); }

  /// Plans the terms of `candidates`, none of them empty, and reorders them.
  const Plan& plan_scores(Ids lead_in, std::span<Candidate> candidates, Stage goal);

  /// Completes the terms of the same candidates from the values of the plan's targets.
  void finish_scores(Ids lead_in, std::span<const Candidate> candidates, std::span<const float> values);

  /// Plans the hidden states after the last `count` of `ids`.
  const Plan& plan_predictions(Ids ids, std::size_t count);

  /// The same after the context and each token of a valid tree.
  const Plan& plan_predictions(const TokenTree& tree);

  /// Forgets the rows of the latest plan, which did not run to its end.
  void abandon() noexcept;

  /// Forgets every result.
  void clear() noexcept;

 private:
  struct Entry {
    Stage stage = Stage::nothing;
    std::optional<float> term{};  ///< The log-probability of the node's token after its parent.
    std::uint64_t last_pass = 0;  ///< The latest pass that reads or writes the slot.
  };

  Entry& entry(Slot slot) noexcept { return entries_[static_cast<std::size_t>(slot)]; }
  Slot tip() const noexcept { return path_.empty() ? PrefixTree::root() : path_.back(); }

  void reserve(std::size_t needed, std::size_t useful);
  void make_room(Ids lead_in, std::span<const Candidate> candidates);
  void begin(Ids ids, std::size_t predictions, Stage goal);
  void walk_text(const Candidate& candidate, std::size_t walked, std::size_t shared);
  void find_term(std::int32_t token, float& term);
  void step(std::int32_t token, Stage needed);
  void add_row(std::int32_t token, Stage stage);
  void open_pass();
  void publish_path();

  CacheSize size_;
  std::function<void(std::size_t)> grow_cache_;
  PrefixTree tree_;
  std::vector<Entry> entries_;
  std::size_t rows_per_pass_;
  std::uint64_t pass_number_ = 0;
  std::size_t trunk_ = 0;  ///< How many slots, at the start of `paths`, the lead-in has.
  bool ascending_ = false;
  Plan plan_;
  std::vector<Slot> path_;            ///< From position 0 to the node being visited.
  std::vector<float*> target_terms_;  ///< Where each target's value goes.
  /// A `TokenTree`, by the index of each prediction, and the nodes still to visit.
  struct Branch {
    std::size_t first_child = 0, next_sibling = 0, depth = 0;
  };
  std::vector<Branch> branches_;
  std::vector<std::size_t> unvisited_;
};

}  // namespace llmcore::scorer
