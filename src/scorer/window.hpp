#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "llmcore/scorer/rules.hpp"

namespace llmcore::scorer {

using Ids = std::span<const std::int32_t>;

/// Fits texts and their context into a model's positions, by the rules.
class Window {
 public:
  /// `context_chars` is 0 if the model names none.
  Window(std::size_t positions, std::size_t context_chars, const ScoreRules& rules) noexcept;

  /// The part of a text that is scored: at most one id fewer than there are positions.
  Ids cut_text(Ids text) const noexcept;

  /// Replaces `lead_in` by the ids that run before texts of up to `longest` ids, which is at least 1 and
  /// fewer than the positions. `bos` goes before the context unless it is cut off with it.
  void cut_context(Ids context, std::optional<std::int32_t> bos, std::size_t longest,
                   std::vector<std::int32_t>& lead_in) const;

 private:
  std::size_t positions_;
  std::size_t most_context_;
  ScoreRules rules_;
};

}  // namespace llmcore::scorer
