#include "scorer/planner.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace llmcore::scorer {
namespace {

/// Keeps every bound of a path within 32 bits.
constexpr std::size_t most_path_slots = std::size_t{1} << 28;

std::size_t shared_length(Ids a, Ids b) noexcept {
  return static_cast<std::size_t>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

bool sorts_before(const Candidate& a, const Candidate& b) noexcept {
  return std::lexicographical_compare(a.ids.begin(), a.ids.end(), b.ids.begin(), b.ids.end());
}

}  // namespace

Planner::Planner(CacheSize size, std::size_t rows_per_pass, std::function<void(std::size_t)> grow_cache)
    : size_(size), grow_cache_(std::move(grow_cache)), rows_per_pass_(rows_per_pass) {
  reserve(size.usual, 0);
}

const Plan& Planner::plan_scores(Ids lead_in, std::span<Candidate> candidates, Stage goal) {
  // In sorted order a shared prefix is computed once, however small the cache. The direction alternates
  // so that a batch larger than the cache starts with what the previous keystroke left in it.
  std::sort(candidates.begin(), candidates.end(), sorts_before);
  ascending_ = !ascending_;
  if (!ascending_) std::reverse(candidates.begin(), candidates.end());

  make_room(lead_in, candidates);
  begin(lead_in, 1, goal);
  Ids previous;
  for (const Candidate& candidate : candidates) {
    const std::size_t shared = shared_length(previous, candidate.ids);
    path_.resize(std::min(path_.size(), lead_in.size() + std::min(shared, candidate.ids.size() - 1)));
    walk_text(candidate, path_.size() - lead_in.size(), shared);
    previous = candidate.ids;
  }
  return plan_;
}

void Planner::finish_scores(Ids lead_in, std::span<const Candidate> candidates,
                            std::span<const float> values) {
  for (std::size_t i = 0; i < target_terms_.size(); ++i) *target_terms_[i] = values[i];
  Candidate previous;
  for (const Candidate& candidate : candidates) {
    std::copy_n(previous.terms.begin(), shared_length(previous.ids, candidate.ids), candidate.terms.begin());
    previous = candidate;

    Slot node = path_[lead_in.size() - 1];
    for (std::size_t i = 0; i < candidate.ids.size(); ++i) {
      node = tree_.follow(node, candidate.ids[i]);
      if (node == no_slot) break;
      entry(node).term = candidate.terms[i];
    }
  }
}

const Plan& Planner::plan_predictions(Ids ids, std::size_t count) {
  reserve(ids.size(), 0);
  begin(ids, count, Stage::hidden);
  plan_.predictions.assign(path_.end() - static_cast<std::ptrdiff_t>(count), path_.end());
  return plan_;
}

const Plan& Planner::plan_predictions(const TokenTree& tree) {
  const std::size_t count = tree.tokens.size();
  reserve(tree.context.size() + count, 0);
  plan_predictions(tree.context, 1);
  plan_.predictions.resize(count + 1);
  branches_.assign(count + 1, {});
  for (std::size_t node = 1; node <= count; ++node) {
    Branch& parent = branches_[static_cast<std::size_t>(tree.parents[node - 1]) + 1];
    branches_[node] = {.next_sibling = std::exchange(parent.first_child, node), .depth = parent.depth + 1};
  }
  // Depth first, so that the rows along a branch share its list of slots.
  unvisited_.assign(1, branches_[0].first_child);
  while (!unvisited_.empty()) {
    const std::size_t node = unvisited_.back();
    unvisited_.pop_back();
    if (node == 0) continue;
    const Branch& branch = branches_[node];
    path_.resize(trunk_ + branch.depth - 1);
    step(tree.tokens[node - 1], Stage::hidden);
    plan_.predictions[node] = tip();
    if (branch.first_child == 0) publish_path();
    unvisited_.insert(unvisited_.end(), {branch.next_sibling, branch.first_child});
  }
  return plan_;
}

void Planner::abandon() noexcept {
  for (const Slot slot : plan_.slots) entry(slot).stage = Stage::nothing;
}

void Planner::clear() noexcept { std::fill(entries_.begin(), entries_.end(), Entry{}); }

/// Grows by a half at least, and leaves room after a long prompt, so that a text seldom has the cache copied.
void Planner::reserve(std::size_t needed, std::size_t useful) {
  const std::size_t wanted = std::max(needed, useful);
  const std::size_t capacity = tree_.capacity();
  if (wanted <= capacity) return;
  const std::size_t ceiling = wanted <= size_.most ? size_.most : size_.window + size_.most;
  const std::size_t headroom = capacity > 0 && needed > capacity ? 256 + needed / 8 : 0;
  const std::size_t slots =
      std::clamp(std::max(capacity + capacity / 2, needed + headroom), wanted, std::max(wanted, ceiling));
  grow_cache_(slots);
  entries_.resize(slots);
  tree_.grow(slots);
}

/// Gets slots for all the nodes of a call. If they fit, it marks those that are cached as used, or a new
/// node of one text could evict an old one of the next.
void Planner::make_room(Ids lead_in, std::span<const Candidate> candidates) {
  std::size_t nodes = lead_in.size();
  std::size_t longest = 0;
  Ids previous;
  for (const Candidate& candidate : candidates) {
    nodes += candidate.ids.size() - shared_length(previous, candidate.ids);
    longest = std::max(longest, candidate.ids.size());
    previous = candidate.ids;
  }
  const bool long_context = size_.context_is_extra && lead_in.size() > size_.most / 2;
  reserve(lead_in.size() + longest, std::min(nodes, size_.most + (long_context ? lead_in.size() : 0)));
  if (nodes > tree_.capacity()) return;
  const auto follow_all = [&](Slot node, Ids ids) {
    for (std::size_t i = 0; i < ids.size() && node != no_slot; ++i) node = tree_.follow(node, ids[i]);
    return node;
  };
  const Slot fork = follow_all(PrefixTree::root(), lead_in);
  for (const Candidate& candidate : candidates) follow_all(fork, candidate.ids);
}

/// Starts a plan with the path of `ids`, of which only the last few predict anything.
void Planner::begin(Ids ids, std::size_t predictions, Stage goal) {
  for (auto* list : {&plan_.tokens, &plan_.positions, &plan_.slots, &plan_.path_bounds, &plan_.paths,
                     &plan_.target_slots, &plan_.target_tokens, &plan_.predictions, &path_}) {
    list->clear();
  }
  target_terms_.clear();
  plan_.passes.clear();
  plan_.goal = goal;
  trunk_ = ids.size();
  open_pass();
  for (std::size_t i = 0; i < ids.size(); ++i)
    step(ids[i], i + predictions < ids.size() ? Stage::keys : goal);
  plan_.paths = path_;
}

/// Continues a text whose first `walked` ids are on the path and whose first `shared` terms are those of
/// the text before. Its last id is only a target: no node is made for it.
void Planner::walk_text(const Candidate& candidate, std::size_t walked, std::size_t shared) {
  for (std::size_t i = walked; i < candidate.ids.size(); ++i) {
    if (i >= shared) find_term(candidate.ids[i], candidate.terms[i]);
    if (i + 1 < candidate.ids.size()) step(candidate.ids[i], plan_.goal);
  }
  publish_path();
}

/// Fills in the log-probability of `token` after the path if it is known, and otherwise asks for it.
void Planner::find_term(std::int32_t token, float& term) {
  const Slot node = tree_.follow(tip(), token);
  if (node != no_slot && entry(node).term) {
    term = *entry(node).term;
    return;
  }
  entry(tip()).last_pass = pass_number_;
  plan_.target_slots.push_back(tip());
  plan_.target_tokens.push_back(token);
  target_terms_.push_back(&term);
  ++plan_.passes.back().targets;
}

/// Extends the path by a token, whose node is brought to the needed stage.
void Planner::step(std::int32_t token, Stage needed) {
  Slot node = tree_.follow(tip(), token);
  if (node == no_slot) {
    if (entry(tree_.next_free()).last_pass == pass_number_) open_pass();
    node = tree_.add(tip(), token);
    entry(node) = {};
  }
  path_.push_back(node);
  if (entry(node).stage < needed) add_row(token, needed);
}

void Planner::add_row(std::int32_t token, Stage stage) {
  if (plan_.passes.back().rows == rows_per_pass_) open_pass();
  plan_.slots.push_back(tip());
  plan_.tokens.push_back(token);
  plan_.positions.push_back(static_cast<std::int32_t>(path_.size() - 1));
  const std::size_t shared = std::min(path_.size(), trunk_);
  for (const std::size_t bound : {shared, plan_.paths.size(), plan_.paths.size() + path_.size() - shared})
    plan_.path_bounds.push_back(static_cast<std::int32_t>(bound));
  ++plan_.passes.back().rows;
  if (stage == Stage::keys) ++plan_.passes.back().key_rows;
  entry(tip()).stage = stage;
  entry(tip()).last_pass = pass_number_;  // Its ancestors cannot be evicted before it is.
}

void Planner::open_pass() {
  plan_.passes.push_back({.first_row = plan_.slots.size(), .first_target = plan_.target_slots.size()});
  ++pass_number_;
}

/// Lists the path for the rows that were added since the last time. They all lie on it.
void Planner::publish_path() {
  if (plan_.slots.empty() || static_cast<std::size_t>(plan_.path_bounds.back()) <= plan_.paths.size()) return;
  plan_.paths.insert(plan_.paths.end(), path_.begin() + static_cast<std::ptrdiff_t>(trunk_), path_.end());
  if (plan_.paths.size() > most_path_slots) {
    fail(ErrorCode::limit_exceeded, "the texts and their context are over the limit of {} positions a call",
         most_path_slots);
  }
}

}  // namespace llmcore::scorer
