#include "draft/tree.hpp"

#include <algorithm>

namespace llmcore::drafting {

Tree::Tree(std::size_t room, bool branches) : branches_(branches) {
  tokens_.reserve(room);
  probabilities_.reserve(room);
  parents_.reserve(room);
  depths_.reserve(room);
  path_.reserve(room);
  offers_.reserve(branches ? room * Guesses::most : 1);
}

void Tree::clear() {
  tokens_.clear();
  probabilities_.clear();
  parents_.clear();
  depths_.clear();
  path_.clear();
  offers_.clear();
}

void Tree::add(std::int32_t token, float probability, std::int32_t parent) {
  tokens_.push_back(token);
  probabilities_.push_back(probability);
  parents_.push_back(parent);
  depths_.push_back(parent < 0 ? 1 : depths_[static_cast<std::size_t>(parent)] + 1);
}

void Tree::Growth::offer(const Guesses& guesses) {
  const auto offer_one = [&](Guesses::Guess guess) {
    const double chance = chance_ * guess.probability;
    if (chance < theta_) return;
    tree_.offers_.push_back({chance, guess, tree_.newest()});
    std::push_heap(tree_.offers_.begin(), tree_.offers_.end());
  };
  if (tree_.branches_) {
    std::for_each(guesses.begin(), guesses.end(), offer_one);
  } else if (guesses.count != 0) {
    offer_one(guesses.best());
  }
}

bool Tree::Growth::add_likeliest() {
  std::vector<Offer>& offers = tree_.offers_;
  if (offers.empty()) return false;
  std::pop_heap(offers.begin(), offers.end());
  const Offer best = offers.back();
  offers.pop_back();
  tree_.add(best.guess.token, best.guess.probability, best.parent);
  chance_ = best.chance;
  return true;
}

void Tree::Growth::move_to_newest() {
  std::vector<std::int32_t>& path = tree_.path_;
  std::size_t shared = tree_.depths_.back();
  path.resize(shared, -1);
  for (std::int32_t node = tree_.newest(); shared > 0 && path[shared - 1] != node; --shared) {
    path[shared - 1] = node;
    node = tree_.parents_[static_cast<std::size_t>(node)];
  }
  history_.truncate(root_ + shared);
  history_.reserve_more(path.size() - shared);
  for (; shared < path.size(); ++shared) history_.push(tree_.tokens_[static_cast<std::size_t>(path[shared])]);
}

}  // namespace llmcore::drafting
