#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/scorer/rules.hpp"
#include "llmcore/scorer/sentence_model.hpp"
#include "llmcore/scorer/text_list.hpp"

namespace llmcore {
namespace detail {
struct ScorerState;
}  // namespace detail

struct ScorerOptions {
  static constexpr std::size_t automatic = SIZE_MAX;

  /// Use `ScoreRules::typing()` to score on every keystroke.
  ScoreRules rules{};
  /// The most bytes for cached positions, of which up to 4,096 or a window are kept. It changes the speed,
  /// and no result: the cache always grows to hold a call's longest sequence, or its tree. `automatic` is 5
  /// MiB, and more once a single call needs it.
  /// It grows up to 2,048 positions or 64 MiB, or half the size of the weights if that is more. The least
  /// recently used positions go first, and a call larger than the cache runs in several passes. Scratch space
  /// comes on top: for 128 positions with weights under 32 MiB on the CPU, and otherwise for 512.
  std::size_t memory_limit = automatic;
};

/// Continuations of a context that may branch, such as a draft. It has a prediction after the context, and
/// then one after each token.
struct TokenTree {
  static constexpr std::size_t max_tokens = 4096;

  /// At least one id. With the deepest branch it fits the window.
  std::span<const std::int32_t> context{};
  std::span<const std::int32_t> tokens{};
  /// For each token, the index of an earlier one that it follows, or -1 if it follows the context.
  std::span<const std::int32_t> parents{};
};

/// Scores texts for one input field. It keeps the positions of earlier calls in a prefix tree and computes
/// only those that are new, whether the user has typed, deleted or committed.
///
/// One thread uses it at a time. Scorers share their model, keep it alive and never wait for each other.
/// On one CPU backend and precision, a text's score has the same bits whatever else is in the call or in the
/// cache and however many threads run, as long as the same part of the context fits before it.
///
/// A call that fails leaves its output as it was. Once warm, calls with an output span do not allocate. If
/// another thread sets `*cancel`, the call fails with `cancelled` after the current matrix product; a GPU
/// finishes what it has been sent. A scorer that has been moved from can only be assigned or destroyed.
class Scorer {
 public:
  using Ids = std::span<const std::int32_t>;
  using CancelFlag = std::atomic<bool>;

  static Result<Scorer> create(const SentenceModel& model, const ScorerOptions& options = {});

  Scorer(Scorer&&) noexcept;
  Scorer& operator=(Scorer&&) noexcept;
  ~Scorer();

  /// Writes the score of each text after `<bos>` and `context`, in nats. `scores` is as long as `texts`.
  Result<void> score(std::string_view context, const TextList& texts, std::span<double> scores,
                     const CancelFlag* cancel = nullptr);
  Result<std::vector<double>> score(std::string_view context, const TextList& texts);

  /// The same for ids, to which nothing is added: `context` needs at least one.
  Result<void> score_ids(Ids context, std::span<const std::vector<std::int32_t>> texts,
                         std::span<double> scores, const CancelFlag* cancel = nullptr);

  /// The log-probability of each character or id of a text in the latest successful `score` or `score_ids`:
  /// of those that were scored, if it had to be cut. Empty if there was no such text. Valid until the next
  /// call.
  std::span<const float> log_probabilities(std::size_t text) const noexcept;

  /// Writes the log-probability of every id of the vocabulary as the one after `ids`, of which there are from
  /// one to a window's worth. If `values` holds n such vectors, they are those after the last n of `ids`.
  Result<void> next_log_probabilities(Ids ids, std::span<float> values, const CancelFlag* cancel = nullptr);

  /// Writes the likeliest next id after each of the last `best.size()` of `ids`, the lowest among equals.
  /// That is one greedy step, or with a draft at the end of `ids`, its verification in one pass.
  Result<void> best_next(Ids ids, std::span<std::int32_t> best, const CancelFlag* cancel = nullptr);

  /// The likeliest id, or the logit of every id, for each of the tree's `tokens.size() + 1` predictions, in
  /// one pass. Its nodes stay cached, so the next call may go on from any of them.
  Result<void> best_next(const TokenTree& tree, std::span<std::int32_t> best,
                         const CancelFlag* cancel = nullptr);
  Result<void> next_logits(const TokenTree& tree, std::span<float> logits,
                           const CancelFlag* cancel = nullptr);

  /// How many positions the latest successful call ran through the model. The cache answered for the rest.
  std::size_t computed_positions() const noexcept;

  /// The memory of the cache when it is full, unless a longer sequence comes.
  std::size_t cache_bytes() const noexcept;

  /// Forgets the cached positions. It is never needed for correct results.
  void clear() noexcept;

 private:
  explicit Scorer(std::unique_ptr<detail::ScorerState> session);

  std::unique_ptr<detail::ScorerState> session_;
};

}  // namespace llmcore
