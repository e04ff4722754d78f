#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "draft/history.hpp"
#include "draft/hits.hpp"
#include "llmcore/draft/drafter.hpp"

namespace llmcore::drafting {

/// The storage of a draft. A chain is a tree that does not branch.
class Tree {
 public:
  class Growth;

  /// Does not allocate again for drafts of up to `room` tokens.
  Tree(std::size_t room, bool branches);

  Draft draft() const { return {tokens_, probabilities_, parents_}; }
  std::size_t size() const { return tokens_.size(); }
  void clear();
  /// Adds a child to the newest token. Not for use beside a `Growth`.
  void extend(std::int32_t token, float probability) { add(token, probability, newest()); }

 private:
  /// A token that may join the tree.
  struct Offer {
    double chance;  ///< Of its whole path.
    Guesses::Guess guess;
    std::int32_t parent;

    bool operator<(const Offer& other) const { return chance < other.chance; }
  };

  std::int32_t newest() const { return static_cast<std::int32_t>(size()) - 1; }
  void add(std::int32_t token, float probability, std::int32_t parent);

  bool branches_;
  std::vector<std::int32_t> tokens_;
  std::vector<float> probabilities_;
  std::vector<std::int32_t> parents_;
  std::vector<std::uint32_t> depths_;  ///< 1 for a child of the history.
  std::vector<Offer> offers_;          ///< A heap.
  std::vector<std::int32_t> path_;     ///< The tokens, by index, that have joined the history.
};

/// Grows an empty tree, likeliest path first. The path being continued joins the history meanwhile, so that
/// it can match and repeat itself.
class Tree::Growth {
 public:
  Growth(Tree& tree, History& history, double theta)
      : tree_(tree), history_(history), root_(history.size()), theta_(theta) {}
  Growth(const Growth&) = delete;
  Growth& operator=(const Growth&) = delete;
  ~Growth() { history_.truncate(root_); }

  /// Offers children of the newest token, or of the history while the tree is empty.
  void offer(const Guesses& guesses);
  /// Adds the likeliest offer to the tree, unless none is left.
  bool add_likeliest();
  /// Of the path to the newest token.
  double chance() const { return chance_; }
  /// Makes the history end in the path to the newest token.
  void move_to_newest();

 private:
  Tree& tree_;
  History& history_;
  std::size_t root_;
  double theta_;
  double chance_ = 1;
};

}  // namespace llmcore::drafting
