#include "llmcore/draft/sizer.hpp"

#include <algorithm>
#include <cmath>

#include "base/float_environment.hpp"

namespace llmcore {
namespace {

/// One timing may be of a cold or an interrupted pass.
constexpr std::uint64_t least_sure_count = 2;
/// After this many passes, the timings of a size are in doubt again.
constexpr std::uint64_t timing_lifetime = 200;
/// Of a row, until one is measured. It errs low, so that drafts get tried.
constexpr float assumed_row_cost = 0.05F;
/// Every so many passes, sizes in doubt are credited with only a part of the rise in cost that their
/// neighbours suggest. That finds the steps in a machine's costs, and keeps a bad timing from banning a size.
constexpr std::uint64_t trial_period = 5;
constexpr float hoped_rise = 0.3F;
/// A pass that takes more than this many times as long, or as short, as usual says no more about the pace.
constexpr double largest_surprise = 2;
constexpr double pace_step = 0.2;
/// The drafter starts with the credit of this many tokens accepted as it foretold.
constexpr double initial_credit = 5;
constexpr double credit_decay = 0.99;

using ExpectedTokens = std::array<float, DraftSizer::most_tokens + 1>;

/// How many of the first n tokens of a draft are expected to be accepted, for each n.
ExpectedTokens expected_tokens(const Draft& draft) {
  ExpectedTokens chances{1};  // Of the history, and then of each path.
  ExpectedTokens sums{};
  for (std::size_t i = 0; i < draft.tokens.size(); ++i) {
    const std::size_t parent = static_cast<std::size_t>(draft.parents[i]) + 1;
    if (parent <= i) chances[i + 1] = chances[parent] * draft.probabilities[i];
    sums[i + 1] = sums[i] + chances[i + 1];
  }
  return sums;
}

}  // namespace

bool DraftSizer::is_sure(std::size_t tokens) const noexcept {
  return timings_[tokens].count >= least_sure_count && passes_ - timings_[tokens].last_pass < timing_lifetime;
}

/// Straight lines join the known sizes, and the line from no draft to the largest goes on beyond it.
DraftSizer::Costs DraftSizer::costs(bool hopeful) const noexcept {
  const auto is_known = [&](std::size_t size) { return hopeful ? is_sure(size) : timings_[size].count != 0; };
  const float rise = hopeful ? hoped_rise : 1;
  Costs costs{timings_[0].count == 0 ? 1 : timings_[0].typical};
  // More rows are never faster, so a larger size corrects a slow timing of a smaller one.
  float ceiling = INFINITY;
  for (std::size_t size = most_tokens; size > 0; --size) {
    if (is_known(size)) costs[size] = ceiling = std::min(ceiling, timings_[size].typical);
  }
  costs[0] = std::min(costs[0], ceiling);
  std::size_t last = 0;
  const auto draw = [&](std::size_t end, float slope) {
    for (std::size_t size = last + 1; size < end; ++size)
      costs[size] = costs[last] + rise * slope * static_cast<float>(size - last);
  };
  for (std::size_t size = 1; size <= most_tokens; ++size) {
    if (!is_known(size)) continue;
    draw(size, (costs[size] - costs[last]) / static_cast<float>(size - last));
    last = size;
  }
  draw(costs.size(),
       last == 0 ? assumed_row_cost * costs[0] : (costs[last] - costs[0]) / static_cast<float>(last));
  return costs;
}

Draft DraftSizer::trim(const Draft& draft) const noexcept {
  if (!is_sure(0)) return {};
  const DefaultFloatEnvironment environment(&draft);
  const Draft longest = draft.first(most_tokens);
  const ExpectedTokens expected = expected_tokens(longest);
  const double trust = (accepted_ + initial_credit) / (expected_ + initial_credit);
  const auto best_size = [&](const Costs& cost, std::size_t most) {
    const auto rate = [&](std::size_t size) { return (1 + trust * expected[size]) / cost[size]; };
    std::size_t best = 0;
    for (std::size_t size = 1; size <= std::min(most, longest.tokens.size()); ++size) {
      if (rate(size) > rate(best)) best = size;
    }
    return best;
  };
  const std::size_t best = best_size(costs(false), most_tokens);
  return draft.first(passes_ % trial_period == 0 ? best_size(costs(true), 2 * best + 2) : best);
}

void DraftSizer::record(const Draft& verified, std::size_t accepted, double seconds) noexcept {
  const DefaultFloatEnvironment environment(&seconds);
  const std::size_t size = verified.tokens.size();
  if (!std::isnormal(seconds) || seconds < 0 || size > most_tokens) return;
  accepted_ = credit_decay * accepted_ + static_cast<double>(std::min(accepted, size));
  expected_ = credit_decay * expected_ + expected_tokens(verified)[size];

  if (passes_ == 0) pace_ = seconds;
  const double time = std::clamp(seconds / pace_, 1e-9, 1e9);
  Timings& timings = timings_[size];
  if (is_sure(size)) {
    pace_ *= std::pow(std::clamp(time / timings.typical, 1 / largest_surprise, largest_surprise), pace_step);
  } else if (passes_ - timings.last_pass >= timing_lifetime) {
    timings.count = 0;
  }
  timings.latest[timings.count++ % timings.latest.size()] = static_cast<float>(time);
  timings.last_pass = ++passes_;
  auto sorted = timings.latest;
  const auto count = static_cast<std::ptrdiff_t>(std::min<std::uint64_t>(timings.count, sorted.size()));
  std::fill(sorted.begin() + count, sorted.end(), INFINITY);
  std::sort(sorted.begin(), sorted.end());
  timings.typical = sorted[static_cast<std::size_t>(count - 1) / 2];
}

double DraftSizer::relative_cost(std::size_t tokens) const noexcept {
  const DefaultFloatEnvironment environment(&tokens);
  const Costs cost = costs(false);
  return cost[std::min(tokens, most_tokens)] / cost[0];
}

}  // namespace llmcore
