#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "llmcore/scorer/scorer.hpp"

namespace llmcore::cli {

/// What one model did at the positions scored so far.
class Verdict {
 public:
  void add(double log_probability);
  /// For the position just added.
  void add_comparison(double divergence, bool same_top);

  std::uint64_t tokens() const { return tokens_; }
  double perplexity() const;
  /// The mean of KL(reference ‖ model), in nats, and its standard error.
  double kl() const { return kl_; }
  double kl_error() const;
  double same_top() const;

 private:
  std::uint64_t tokens_ = 0;
  std::uint64_t same_top_ = 0;
  double log_probability_ = 0;
  double kl_ = 0;
  double kl_squared_deviations_ = 0;
};

/// Runs models side by side over windows of ids, and compares their predictions a few positions at a time, so
/// that none is kept.
class ModelJudge {
 public:
  /// Of one vocabulary. If there are several, the first is the reference.
  ModelJudge(std::span<const SentenceModel> models, std::shared_ptr<Executor> executor);

  /// Scores every id but the first, and tells `advance` how many more ids are done.
  void add_window(std::span<const std::int32_t> ids, const std::function<void(std::size_t)>& advance);

  /// For each model.
  std::span<const Verdict> verdicts() const { return verdicts_; }

 private:
  /// Compares the predictions of the last `rows` of `ids`.
  void compare(std::span<const std::int32_t> ids, std::size_t rows);

  std::size_t vocab_size_;
  std::shared_ptr<Executor> executor_;
  std::vector<Scorer> scorers_;
  std::vector<bool> self_normalized_;
  std::vector<Verdict> verdicts_;
  /// A row for each position: the reference's log-probabilities and probabilities, and another model's.
  std::vector<float> reference_;
  std::vector<float> weights_;
  std::vector<float> other_;
};

}  // namespace llmcore::cli
