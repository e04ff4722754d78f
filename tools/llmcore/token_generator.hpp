#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "llmcore/draft/drafter.hpp"
#include "llmcore/draft/sizer.hpp"
#include "llmcore/scorer/scorer.hpp"

namespace llmcore::cli {

struct GeneratorOptions {
  /// The most tokens. With the prompt, they fit the model's window.
  std::size_t count = 0;
  std::vector<std::int32_t> end_ids{};
  /// 0 takes the likeliest token.
  double temperature = 0;
  std::uint64_t seed = 0;
  std::optional<DrafterOptions> drafter{};
  /// Whether drafts are cut to what pays on this machine, or verified as the drafter gives them.
  bool sizes_drafts = true;
};

/// Continues a prompt, a pass of the model at a time. A pass verifies a tree of guesses: the model's choices
/// count for as long as the tree has them, and one further. Each is made from the same logits and the same
/// random number as without a tree, so drafts change nothing but the speed.
class TokenGenerator {
 public:
  TokenGenerator(const SentenceModel& model, std::vector<std::int32_t> prompt, GeneratorOptions options);

  bool is_done() const { return met_end_ || generated().size() == options_.count; }
  /// Runs a pass, and returns its tokens, which are valid until the next. An end token is not among them.
  std::span<const std::int32_t> step();

  std::span<const std::int32_t> generated() const { return std::span(ids_).subspan(prompt_length_); }
  std::size_t passes() const { return passes_; }
  /// The guesses that all passes verified, right or wrong.
  std::size_t drafted() const { return drafted_; }
  bool met_end() const { return met_end_; }

 private:
  Draft next_draft();
  void predict(const Draft& draft);
  /// The token after a node of the draft, or after the context for -1.
  std::int32_t choose_after(std::int32_t node);

  GeneratorOptions options_;
  std::size_t vocab_size_;
  Scorer scorer_;
  std::size_t prompt_length_;
  std::vector<std::int32_t> ids_;
  std::mt19937_64 random_;
  std::optional<Drafter> drafter_;
  DraftSizer sizer_;
  /// No guess has been wrong so far, and every pass since the prompt's had some.
  bool in_opening_ = true;
  std::vector<std::int32_t> best_;
  std::vector<float> logits_;
  std::size_t passes_ = 0;
  std::size_t drafted_ = 0;
  bool met_end_ = false;
};

}  // namespace llmcore::cli
