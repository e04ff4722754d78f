#include "model_judge.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace llmcore::cli {
namespace {

/// Enough positions for a fast batch, in at most 32 MiB a model.
std::size_t rows_at_once(std::size_t vocab_size) {
  return std::clamp<std::size_t>((std::size_t{8} << 20) / vocab_size, 1, 128);
}

std::ptrdiff_t top_of(std::span<const float> row) {
  return std::max_element(row.begin(), row.end()) - row.begin();
}

void normalize_row(std::span<float> row) {
  const float peak = row[top_of(row)];
  double total = 0;
  for (const float value : row) total += std::exp(value - peak);
  const auto log_total = static_cast<float>(peak + std::log(total));
  for (float& value : row) value -= log_total;
}

/// A sum of rounded terms can fall a little below 0, which no divergence does.
double divergence_of(std::span<const float> weights, std::span<const float> reference,
                     std::span<const float> other) {
  double sum = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) sum += weights[i] * (reference[i] - other[i]);
  return std::max(sum, 0.0);
}

}  // namespace

void Verdict::add(double log_probability) {
  ++tokens_;
  log_probability_ += log_probability;
}

void Verdict::add_comparison(double divergence, bool same_top) {
  const double deviation = divergence - kl_;
  kl_ += deviation / static_cast<double>(tokens_);
  kl_squared_deviations_ += deviation * (divergence - kl_);
  same_top_ += same_top ? 1 : 0;
}

double Verdict::perplexity() const { return std::exp(-log_probability_ / static_cast<double>(tokens_)); }

double Verdict::kl_error() const {
  const auto count = static_cast<double>(tokens_);
  return std::sqrt(kl_squared_deviations_ / (count - 1) / count);
}

double Verdict::same_top() const { return static_cast<double>(same_top_) / static_cast<double>(tokens_); }

ModelJudge::ModelJudge(std::span<const SentenceModel> models, std::shared_ptr<Executor> executor)
    : vocab_size_(models[0].config().vocab_size), executor_(std::move(executor)), verdicts_(models.size()) {
  for (const SentenceModel& model : models) {
    scorers_.push_back(take(Scorer::create(model)));
    self_normalized_.push_back(model.config().self_normalized);
  }
}

void ModelJudge::add_window(std::span<const std::int32_t> ids,
                            const std::function<void(std::size_t)>& advance) {
  advance(1);
  if (ids.size() < 2) return;
  for (Scorer& scorer : scorers_) scorer.clear();
  if (scorers_.size() == 1) {
    const std::vector<std::int32_t> text(ids.begin() + 1, ids.end());
    double total = 0;
    take(scorers_[0].score_ids(ids.first(1), {&text, 1}, {&total, 1}));
    for (const float term : scorers_[0].log_probabilities(0)) verdicts_[0].add(term);
    return advance(text.size());
  }
  for (std::size_t done = 1; done < ids.size();) {
    const std::size_t rows = std::min(rows_at_once(vocab_size_), ids.size() - done);
    compare(ids.first(done += rows), rows);
    advance(rows);
  }
}

void ModelJudge::compare(std::span<const std::int32_t> ids, std::size_t rows) {
  const auto row_of = [&](std::vector<float>& values, std::size_t row) {
    return std::span(values).subspan(row * vocab_size_, vocab_size_);
  };
  std::vector<std::ptrdiff_t> reference_tops(rows), tops(rows);
  std::vector<float> terms(rows);
  std::vector<double> divergences(rows);
  weights_.resize(rows * vocab_size_);
  for (std::size_t model = 0; model < scorers_.size(); ++model) {
    std::vector<float>& predictions = model == 0 ? reference_ : other_;
    predictions.resize(rows * vocab_size_);
    take(scorers_[model].next_log_probabilities(ids.first(ids.size() - 1), predictions));
    executor_->run(rows, [&](std::size_t i) {
      const std::span<float> row = row_of(predictions, i);
      terms[i] = row[ids.last(rows)[i]];
      tops[i] = top_of(row);
      // Such a model's probabilities sum only roughly to 1.
      if (self_normalized_[model]) normalize_row(row);
      if (model > 0) {
        divergences[i] = divergence_of(row_of(weights_, i), row_of(reference_, i), row);
      } else {
        std::transform(row.begin(), row.end(), row_of(weights_, i).begin(),
                       [](float value) { return std::exp(value); });
        reference_tops[i] = tops[i];
      }
    });
    for (std::size_t i = 0; i < rows; ++i) {
      verdicts_[model].add(terms[i]);
      verdicts_[model].add_comparison(divergences[i], tops[i] == reference_tops[i]);
    }
  }
}

}  // namespace llmcore::cli
