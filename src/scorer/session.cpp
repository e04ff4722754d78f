#include "scorer/session.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/error.hpp"

namespace llmcore::scorer {
namespace {

CacheSize cache_size_for(std::size_t memory_limit, const Model& model) {
  const std::size_t window = model.config.context_length;
  const std::size_t least = std::min<std::size_t>(window, 256);
  const std::size_t most_useful = std::max<std::size_t>(window, 4096);  // Finding a child walks its siblings.
  const auto slots_within = [&](std::size_t bytes) {
    return std::clamp(bytes / Cache::slot_bytes(model), least, most_useful);
  };
  const bool automatic = memory_limit == ScorerOptions::automatic;
  const std::size_t asked = slots_within(automatic ? std::size_t{5} << 20 : memory_limit);
  const std::size_t usual = std::min<std::size_t>(asked, 4096);
  if (!automatic) return {usual, asked, false, window};
  constexpr std::size_t large_call = 32 * 64;  // 32 candidates that fill an input method's window.
  const std::size_t affordable = slots_within(std::max(std::size_t{64} << 20, model.matrix_bytes / 2));
  return {usual, std::max(usual, std::min(large_call, affordable)), true, window};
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
  unsigned others = 0;  // No early exit, so that the loop is vectorised.
  for (const float value : values) others |= unsigned{!detail::is_finite(value)};
  if (others == 0) return;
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
      runner_(*model_),
      planner_(cache_size_for(options.memory_limit, *model_), runner_.rows_per_pass(),
               [this](std::size_t slots) { runner_.grow_cache(slots); }) {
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

template <typename... Source>
void Session::predict_all(Answer answer, std::span<float> values, Cancel cancel, const Source&... source) {
  attempt(cancel, [&] {
    const Plan& plan = planner_.plan_predictions(source...);
    const std::span<const float> results = runner_.run(plan, answer, cancel);
    check_finite(results);
    std::copy(results.begin(), results.end(), values.begin());
    return plan.slots.size();
  });
}

template <typename... Source>
void Session::predict_best(std::span<std::int32_t> best, Cancel cancel, const Source&... source) {
  attempt(cancel, [&] {
    const Plan& plan = planner_.plan_predictions(source...);
    check_finite(runner_.run(plan, Answer::best_tokens, cancel));
    std::copy_n(runner_.best_tokens().begin(), best.size(), best.begin());
    return plan.slots.size();
  });
}

void Session::next_log_probabilities(Ids ids, std::span<float> values, Cancel cancel) {
  const std::size_t vocabulary = model_->config.vocab_size;
  const std::size_t count = std::max<std::size_t>(values.size() / vocabulary, 1);
  check_sequence(ids, count);
  check_output(count * vocabulary, values.size());
  predict_all(model_->config.self_normalized ? Answer::logits : Answer::distributions, values, cancel, ids,
              count);
}

void Session::next_logits(const TokenTree& tree, std::span<float> logits, Cancel cancel) {
  check_tree(tree);
  check_output((tree.tokens.size() + 1) * model_->config.vocab_size, logits.size());
  predict_all(Answer::logits, logits, cancel, tree);
}

void Session::best_next(Ids ids, std::span<std::int32_t> best, Cancel cancel) {
  check_sequence(ids, best.size());
  predict_best(best, cancel, ids, best.size());
}

void Session::best_next(const TokenTree& tree, std::span<std::int32_t> best, Cancel cancel) {
  check_tree(tree);
  check_output(tree.tokens.size() + 1, best.size());
  predict_best(best, cancel, tree);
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
  const std::span<float> values = runner_.run(plan, Answer::targets, cancel);
  check_finite(values);
  if (goal == Stage::normalized) {
    // In F32, a logit and the denominator sum the same terms in different orders, so their last bits differ.
    for (float& value : values) value = std::min(value, 0.0F);
  }
  planner_.finish_scores(lead_in_, candidates_, values);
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

void Session::check_sequence(Ids ids, std::size_t predictions) const {
  const std::size_t window = model_->config.context_length;
  if (ids.empty() || ids.size() > window)
    fail(ErrorCode::invalid_argument, "expected 1 to {} ids, got {}", window, ids.size());
  if (predictions > ids.size())
    fail(ErrorCode::invalid_argument, "{} ids cannot give {} predictions", ids.size(), predictions);
  check_ids(ids);
}

void Session::check_tree(const TokenTree& tree) {
  within("context", [&] { check_sequence(tree.context, 1); });
  const std::size_t count = tree.tokens.size();
  if (count > TokenTree::max_tokens)
    fail(ErrorCode::limit_exceeded, "a tree of {} tokens is over the limit of {}", count,
         TokenTree::max_tokens);
  if (tree.parents.size() != count)
    fail(ErrorCode::invalid_argument, "expected a parent for each of {} tokens, got {}", count,
         tree.parents.size());
  within("tokens", [&] { check_ids(tree.tokens); });
  std::vector<std::int32_t>& depths = ids_;
  depths.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::int32_t parent = tree.parents[i];
    if (parent < -1 || parent >= static_cast<std::int32_t>(i))
      fail(ErrorCode::invalid_argument, "the parent of token {} is {}: expected an earlier token, or -1", i,
           parent);
    depths[i] = parent < 0 ? 1 : depths[static_cast<std::size_t>(parent)] + 1;
    if (tree.context.size() + static_cast<std::size_t>(depths[i]) > model_->config.context_length)
      fail(ErrorCode::invalid_argument, "token {} lies beyond the window of {}", i,
           model_->config.context_length);
  }
}

}  // namespace llmcore::scorer
