#include "token_generator.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/error.hpp"

namespace llmcore::cli {
namespace {

/// The id at which the cumulative probability passes `uniform`, from 0 up to 1. Overwrites `logits`.
std::int32_t sample_id(std::span<float> logits, double temperature, double uniform) {
  constexpr double least_exponent = -80;
  const double peak = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (float& value : logits) {
    const double exponent = (value - peak) / temperature;
    total += value = exponent < least_exponent ? 0 : std::exp(static_cast<float>(exponent));
  }
  std::size_t id = 0;
  for (double sum = logits[0]; sum <= uniform * total && id + 1 < logits.size();) sum += logits[++id];
  return static_cast<std::int32_t>(id);
}

/// The nodes that are likelier to be accepted than not, which form a chain.
Draft likely_part(const Draft& draft) {
  std::size_t count = 0;
  for (float chance = 1; count < draft.tokens.size(); ++count) {
    chance *= draft.probabilities[count];
    if (chance < 0.5F || draft.parents[count] + 1 != static_cast<std::int32_t>(count)) break;
  }
  return draft.first(count);
}

}  // namespace

TokenGenerator::TokenGenerator(const SentenceModel& model, std::vector<std::int32_t> prompt,
                               GeneratorOptions options)
    : options_(std::move(options)),
      vocab_size_(model.config().vocab_size),
      scorer_(take(Scorer::create(model))),
      prompt_length_(prompt.size()),
      ids_(std::move(prompt)),
      random_(options_.seed) {
  if (!options_.drafter) return;
  options_.drafter->stop_tokens = options_.end_ids;
  drafter_ = take(Drafter::create(*options_.drafter));
}

Draft TokenGenerator::next_draft() {
  if (!drafter_) return {};
  take(drafter_->append(std::span(ids_).subspan(drafter_->history().size())));
  const Draft draft = take(drafter_->draft(options_.count - generated().size() - 1));
  if (!options_.sizes_drafts) return draft;
  // The sizer starts by timing plain passes, which can wait while the guesses are good.
  return in_opening_ ? likely_part(draft) : sizer_.trim(draft);
}

void TokenGenerator::predict(const Draft& draft) {
  const TokenTree tree{ids_, draft.tokens, draft.parents};
  const std::size_t rows = draft.tokens.size() + 1;
  if (options_.temperature == 0) {
    best_.resize(rows);
    take(scorer_.best_next(tree, best_));
  } else {
    logits_.resize(std::max(logits_.size(), rows * vocab_size_));
    take(scorer_.next_logits(tree, std::span(logits_).first(rows * vocab_size_)));
  }
}

std::int32_t TokenGenerator::choose_after(std::int32_t node) {
  const auto row = static_cast<std::size_t>(node + 1);
  if (options_.temperature == 0) return best_[row];
  // The standard fixes the engine's numbers, but not those of its distributions.
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  return sample_id(std::span(logits_).subspan(row * vocab_size_, vocab_size_), options_.temperature, uniform);
}

std::span<const std::int32_t> TokenGenerator::step() {
  const auto start = std::chrono::steady_clock::now();
  const Draft draft = next_draft();
  predict(draft);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  const std::size_t known = ids_.size();
  std::size_t accepted = 0;
  for (std::optional<std::int32_t> node = -1; node; accepted += node ? 1 : 0) {
    const std::int32_t id = choose_after(*node);
    met_end_ = std::count(options_.end_ids.begin(), options_.end_ids.end(), id) > 0;
    if (met_end_) break;
    ids_.push_back(id);
    node = draft.child(*node, id);
  }
  if (drafter_ && passes_ > 0) sizer_.record(draft, accepted, time.count());
  in_opening_ &= accepted == draft.tokens.size() && (accepted > 0 || passes_ == 0);
  ++passes_;
  drafted_ += draft.tokens.size();
  return std::span(ids_).subspan(known);
}

}  // namespace llmcore::cli
