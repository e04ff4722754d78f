#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "llmcore/scorer/scorer.hpp"
#include "scorer/model.hpp"
#include "scorer/planner.hpp"
#include "scorer/runner.hpp"
#include "scorer/window.hpp"

namespace llmcore::scorer {

/// A `Scorer` from the inside: the same calls, which throw.
class Session {
 public:
  using Cancel = Runner::Cancel;

  Session(std::shared_ptr<const Model> model, const ScorerOptions& options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  void score(std::string_view context, const TextList& texts, std::span<double> scores, Cancel cancel);
  void score_ids(Ids context, std::span<const std::vector<std::int32_t>> texts, std::span<double> scores,
                 Cancel cancel);
  void next_log_probabilities(Ids ids, std::span<float> values, Cancel cancel);
  void best_next(Ids ids, std::span<std::int32_t> best, Cancel cancel);
  void best_next(const TokenTree& tree, std::span<std::int32_t> best, Cancel cancel);
  void next_logits(const TokenTree& tree, std::span<float> logits, Cancel cancel);

  std::span<const float> log_probabilities(std::size_t text) const noexcept;
  std::size_t computed_positions() const noexcept { return computed_positions_; }
  std::size_t cache_bytes() const noexcept { return planner_.full_size() * Cache::slot_bytes(*model_); }
  void clear() noexcept { planner_.clear(); }

 private:
  /// The texts of a call, cut to the window and laid end to end, with a log-probability for each id.
  struct Batch {
    std::vector<std::int32_t> ids{};
    std::vector<float> terms{};
    std::vector<std::size_t> starts{0};  ///< Of each text, and then the end.

    std::size_t size() const noexcept { return starts.size() - 1; }
    void clear() noexcept;
    void add(Ids text);
    Candidate operator[](std::size_t text) noexcept;
  };

  void score_batch(Ids context, std::optional<std::int32_t> bos, std::span<double> scores, Cancel cancel);
  /// Returns how many positions it ran.
  std::size_t compute_terms(Cancel cancel);
  void share_unknown_terms() noexcept;
  double total(std::span<const float> terms) const noexcept;
  void check_ids(Ids ids) const;
  void check_sequence(Ids ids, std::size_t predictions) const;
  void check_tree(const TokenTree& tree);

  /// Each runs the plan of `planner_.plan_predictions(source...)`.
  template <typename... Source>
  void predict_best(std::span<std::int32_t> best, Cancel cancel, const Source&... source);
  template <typename... Source>
  void predict_all(Answer answer, std::span<float> values, Cancel cancel, const Source&... source);

  /// Runs `work`, which gives plans to the runner and returns how many positions they ran, and keeps the
  /// planner true to the cache.
  template <typename Work>
  void attempt(Cancel cancel, const Work& work);

  std::shared_ptr<const Model> model_;
  ScoreRules rules_;
  Window window_;
  Runner runner_;
  Planner planner_;

  Batch batch_;   ///< Of the call under way.
  Batch scored_;  ///< Of the latest call that succeeded.
  std::size_t computed_positions_ = 0;

  // Kept for their memory only.
  std::vector<std::int32_t> context_, lead_in_, ids_;
  std::vector<Candidate> candidates_;
};

}  // namespace llmcore::scorer

namespace llmcore::detail {

struct ScorerState : scorer::Session {
  using Session::Session;
};

struct SentenceModelState {
  std::shared_ptr<const scorer::Model> model{};
  std::mutex mutex{};
  std::optional<scorer::Session> session{};  ///< Made on first use, and guarded by the mutex.
};

}  // namespace llmcore::detail
