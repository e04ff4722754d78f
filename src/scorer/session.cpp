#include "scorer/session.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.hpp"

namespace llmcore::scorer {
namespace {

CacheSize cache_size_for(std::size_t memory_limit, const SentenceModelConfig& config) {
  constexpr std::size_t most_useful = 4096;  // Finding a child takes a walk along its siblings.
  const auto slots_within = [&](std::size_t bytes) {
    return std::max(config.context_length, std::min(bytes / Transformer::slot_bytes(config), most_useful));
  };
  if (memory_limit != ScorerOptions::automatic)
    return {slots_within(memory_limit), slots_within(memory_limit)};
  const std::size_t usual = slots_within(std::size_t{5} << 20);
  constexpr std::size_t large_call = 32 * 64;  // 32 candidates that fill an input method's window.
  return {usual, std::max(usual, std::min(large_call, slots_within(std::size_t{64} << 20)))};
}

void check_output(std::size_t expected, std::size_t actual) {
  if (expected != actual)
    fail(ErrorCode::invalid_argument, "expected room for {} results, got {}", expected, actual);
}

void check_not_cancelled(Session::Cancel cancel) {
  if (cancel && cancel->load()) fail(ErrorCode::cancelled, "cancelled");
}

/// Weights that are all finite can still be large enough to overflow.
void check_finite(std::span<const float> values) {
  if (std::all_of(values.begin(), values.end(), detail::is_finite)) return;
  fail(ErrorCode::invalid_data, "the model's weights overflow: a log-probability is not finite");
}

/// Runs `body`, naming the text in its error. Unlike `within`, it formats nothing unless there is one.
template <typename Body>
void for_text(std::size_t index, const Body& body) {
  try {
    body();
  } catch (...) {
    fail(current_error(formatted("texts[{}]", index)));
  }
}

}  // namespace

void Session::Batch::clear() noexcept {
  ids.clear();
  terms.clear();
  starts.resize(1);
}

void Session::Batch::add(Ids text) {
  ids.insert(ids.end(), text.begin(), text.end());
  terms.resize(ids.size());
  starts.push_back(ids.size());
}

Candidate Session::Batch::operator[](std::size_t text) noexcept {
  const std::size_t length = starts[text + 1] - starts[text];
  return {Ids(ids).subspan(starts[text], length), std::span(terms).subspan(starts[text], length)};
}

Session::Session(std::shared_ptr<const Model> model, const ScorerOptions& options)
    : model_(std::move(model)),
      rules_(options.rules),
      window_(model_->config.context_length, model_->config.context_chars, rules_),
      cache_size_(cache_size_for(options.memory_limit, model_->config)),
      planner_(cache_size_, Transformer::rows_per_pass),
      transformer_(*model_, cache_size_.most) {
  if (rules_.context_step == 0) fail(ErrorCode::invalid_argument, "context_step must be at least 1");
}

template <typename Work>
void Session::attempt(Cancel cancel, const Work& work) {
  check_not_cancelled(cancel);
  try {
    computed_positions_ = work();
  } catch (...) {
    planner_.abandon();
    throw;
  }
}

void Session::score(std::string_view context, const TextList& texts, std::span<double> scores,
                    Cancel cancel) {
  const Vocabulary& vocabulary = model_->vocabulary;
  vocabulary.require_characters();
  within("context", [&] { vocabulary.encode(context, context_); });
  batch_.clear();
  for (std::size_t i = 0; i < texts.size(); ++i) {
    for_text(i, [&] { vocabulary.encode(texts[i], ids_); });
    batch_.add(window_.cut_text(ids_));
  }
  score_batch(context_, SentenceModel::bos_id, scores, cancel);
}

void Session::score_ids(Ids context, std::span<const std::vector<std::int32_t>> texts,
                        std::span<double> scores, Cancel cancel) {
  if (context.empty()) fail(ErrorCode::invalid_argument, "expected at least one id of context");
  within("context", [&] { check_ids(context); });
  batch_.clear();
  for (std::size_t i = 0; i < texts.size(); ++i) {
    for_text(i, [&] { check_ids(texts[i]); });
    batch_.add(window_.cut_text(texts[i]));
  }
  score_batch(context, std::nullopt, scores, cancel);
}

void Session::next_log_probabilities(Ids ids, std::span<float> values, Cancel cancel) {
  check_sequence(ids);
  check_output(model_->config.vocab_size, values.size());
  values_.resize(values.size());
  attempt(cancel, [&] {
    const Plan& plan = planner_.plan_predictions(ids, 1);
    transformer_.distribution(plan, planner_.path().back(), values_, cancel);
    check_finite(values_);
    return plan.slots.size();
  });
  std::copy(values_.begin(), values_.end(), values.begin());
}

void Session::best_next(Ids ids, std::span<std::int32_t> best, Cancel cancel) {
  check_sequence(ids);
  if (best.size() > ids.size())
    fail(ErrorCode::invalid_argument, "{} ids cannot give {} predictions", ids.size(), best.size());
  ids_.resize(best.size());
  values_.resize(best.size());
  attempt(cancel, [&] {
    const Plan& plan = planner_.plan_predictions(ids, best.size());
    transformer_.best_tokens(plan, planner_.path().last(best.size()), ids_, values_, cancel);
    check_finite(values_);
    return plan.slots.size();
  });
  std::copy(ids_.begin(), ids_.end(), best.begin());
}

std::span<const float> Session::log_probabilities(std::size_t text) const noexcept {
  if (text >= scored_.size()) return {};
  return {scored_.terms.data() + scored_.starts[text], scored_.terms.data() + scored_.starts[text + 1]};
}

void Session::score_batch(Ids context, std::optional<std::int32_t> bos, std::span<double> scores,
                          Cancel cancel) {
  check_output(batch_.size(), scores.size());
  candidates_.clear();
  std::size_t longest = 0;
  for (std::size_t i = 0; i < batch_.size(); ++i) {
    if (!batch_[i].ids.empty()) candidates_.push_back(batch_[i]);
    longest = std::max(longest, batch_[i].ids.size());
  }
  lead_in_.clear();
  if (longest > 0) window_.cut_context(context, bos, longest, lead_in_);
  attempt(cancel, [&] { return compute_terms(cancel); });
  if (rules_.share_unknown && model_->vocabulary.missing_characters() > 0) share_unknown_terms();

  for (std::size_t i = 0; i < batch_.size(); ++i) scores[i] = total(batch_[i].terms);
  std::swap(batch_, scored_);
}

std::size_t Session::compute_terms(Cancel cancel) {
  if (candidates_.empty()) return 0;
  const Stage goal = model_->config.self_normalized ? Stage::hidden : Stage::normalized;
  const Plan& plan = planner_.plan_scores(lead_in_, candidates_, goal);
  values_.resize(plan.target_tokens.size());
  transformer_.score(plan, values_, cancel);
  check_finite(values_);
  if (goal == Stage::normalized) {
    // In F32, a logit and the denominator sum the same terms in different orders, so their last bits differ.
    for (float& value : values_) value = std::min(value, 0.0F);
  }
  planner_.finish_scores(lead_in_, candidates_, values_);
  return plan.slots.size();
}

void Session::share_unknown_terms() noexcept {
  const float log_shares = std::log(static_cast<float>(model_->vocabulary.missing_characters()));
  for (std::size_t i = 0; i < batch_.ids.size(); ++i) {
    if (batch_.ids[i] == SentenceModel::unknown_id) batch_.terms[i] -= log_shares;
  }
}

double Session::total(std::span<const float> terms) const noexcept {
  if (terms.empty()) return rules_.empty_ranks_last ? -std::numeric_limits<double>::infinity() : 0;
  const double sum = std::accumulate(terms.begin(), terms.end(), 0.0);
  return rules_.mean ? sum / static_cast<double>(terms.size()) : sum;
}

void Session::check_ids(Ids ids) const {
  const std::size_t vocabulary = model_->config.vocab_size;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] >= 0 && static_cast<std::size_t>(ids[i]) < vocabulary) continue;
    fail(ErrorCode::invalid_argument, "id {} at position {} is out of range: expected 0 to {}", ids[i], i,
         vocabulary - 1);
  }
}

void Session::check_sequence(Ids ids) const {
  const std::size_t window = model_->config.context_length;
  if (ids.empty() || ids.size() > window)
    fail(ErrorCode::invalid_argument, "expected 1 to {} ids, got {}", window, ids.size());
  check_ids(ids);
}

}  // namespace llmcore::scorer
