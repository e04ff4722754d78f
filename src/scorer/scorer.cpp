#include "llmcore/scorer/scorer.hpp"

#include <utility>

#include "base/error.hpp"
#include "scorer/session.hpp"

namespace llmcore {

Scorer::Scorer(std::unique_ptr<detail::ScorerState> session) : session_(std::move(session)) {}
Scorer::Scorer(Scorer&&) noexcept = default;
Scorer& Scorer::operator=(Scorer&&) noexcept = default;
Scorer::~Scorer() = default;

Result<Scorer> Scorer::create(const SentenceModel& model, const ScorerOptions& options) {
  return guarded("create a scorer",
                 [&] { return Scorer(std::make_unique<detail::ScorerState>(model.state_->model, options)); });
}

Result<void> Scorer::score(std::string_view context, const TextList& texts, std::span<double> scores,
                           const CancelFlag* cancel) {
  return guarded("score", [&] { session_->score(context, texts, scores, cancel); });
}

Result<std::vector<double>> Scorer::score(std::string_view context, const TextList& texts) {
  return guarded("score", [&] {
    std::vector<double> scores(texts.size());
    session_->score(context, texts, scores, nullptr);
    return scores;
  });
}

Result<void> Scorer::score_ids(Ids context, std::span<const std::vector<std::int32_t>> texts,
                               std::span<double> scores, const CancelFlag* cancel) {
  return guarded("score", [&] { session_->score_ids(context, texts, scores, cancel); });
}

Result<void> Scorer::next_log_probabilities(Ids ids, std::span<float> values, const CancelFlag* cancel) {
  return guarded("next_log_probabilities", [&] { session_->next_log_probabilities(ids, values, cancel); });
}

Result<void> Scorer::best_next(Ids ids, std::span<std::int32_t> best, const CancelFlag* cancel) {
  return guarded("best_next", [&] { session_->best_next(ids, best, cancel); });
}

Result<void> Scorer::best_next(const TokenTree& tree, std::span<std::int32_t> best,
                               const CancelFlag* cancel) {
  return guarded("best_next", [&] { session_->best_next(tree, best, cancel); });
}

Result<void> Scorer::next_logits(const TokenTree& tree, std::span<float> logits, const CancelFlag* cancel) {
  return guarded("next_logits", [&] { session_->next_logits(tree, logits, cancel); });
}

std::span<const float> Scorer::log_probabilities(std::size_t text) const noexcept {
  return session_->log_probabilities(text);
}

std::size_t Scorer::computed_positions() const noexcept { return session_->computed_positions(); }
std::size_t Scorer::cache_bytes() const noexcept { return session_->cache_bytes(); }
void Scorer::clear() noexcept { session_->clear(); }

}  // namespace llmcore
