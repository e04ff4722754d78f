#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/draft/constants.hpp"
#include "llmcore/draft/memory.hpp"
#include "llmcore/draft/table.hpp"

namespace llmcore {

/// Where a `Drafter` takes its tokens from.
enum class DraftMode {
  blend,   ///< Weighs the request's own text against the table, if there is one. Later releases may draft
           ///< better.
  table,   ///< The table alone, as `DraftTable::draft`.
  lookup,  ///< Copies what followed the latest earlier occurrence of the last 3 tokens, or else of the
           ///< last 2.
  fill,    ///< The draft of `lookup` if it has one, and otherwise that of `table`.
};

constexpr std::size_t default_draft_tokens(DraftMode mode) noexcept {
  return mode == DraftMode::blend ? 32 : 8;
}

struct DrafterOptions {
  /// Required by the modes `table` and `fill`. The drafter keeps it alive.
  std::optional<DraftTable> table{};
  DraftMode mode = DraftMode::blend;
  /// The most tokens in one draft, often called k. Without a value it is `default_draft_tokens(mode)`.
  std::optional<std::size_t> max_tokens{};
  /// A draft ends before the token that would take the product of its probabilities below this. Without a
  /// value it is `default_blend_theta` for `blend` and `default_table_theta` otherwise. Copies made by
  /// `lookup` ignore it.
  std::optional<double> theta{};
  /// Nothing follows any of these ids in a draft.
  std::vector<std::int32_t> stop_tokens{};
  /// Lets a draft branch. It grows by the likeliest path that it lacks. Copies made by `lookup` never branch.
  bool tree = false;
  /// Earlier requests, for `blend` to draw on. The drafter keeps it alive, and only reads it.
  std::optional<DraftMemory> memory{};
};

/// Guessed tokens: a chain, or a tree with its likeliest paths first. The spans are equally long, and borrow
/// from the drafter until its next `draft` or its destruction.
struct Draft {
  std::span<const std::int32_t> tokens{};
  /// For each token, the estimated chance that it is right if its ancestors are.
  /// For a copy by `lookup` it is only a rule of thumb: L / (L + 3) after a match of L tokens.
  std::span<const float> probabilities{};
  /// For each token, the index of the earlier one that it follows, or -1 if it follows the history. In a
  /// chain, that is always the one before. Siblings differ.
  std::span<const std::int32_t> parents{};

  /// The best draft of at most `count` tokens within this one.
  Draft first(std::size_t count) const noexcept {
    if (count >= tokens.size()) return *this;
    return {tokens.first(count), probabilities.first(count), parents.first(count)};
  }

  /// The index of `token` among the children of `parent`, which may be -1. One step of verifying a draft.
  std::optional<std::int32_t> child(std::int32_t parent, std::int32_t token) const noexcept {
    for (auto i = static_cast<std::size_t>(parent + 1); i < tokens.size(); ++i) {
      if (parents[i] == parent && tokens[i] == token) return static_cast<std::int32_t>(i);
    }
    return std::nullopt;
  }
};

/// Guesses how one request goes on. A draft depends only on the options, the memory and the present history,
/// not on how that history came about, and its cost does not grow with the history. One thread at a time may
/// use a drafter.
/// The history takes 92 bytes a token, in a capacity that doubles. `append` and `truncate` take a constant
/// time, on average, for each token that they add or remove.
class Drafter {
 public:
  /// Fails if the mode needs a table and has none, `theta` is NaN, `max_tokens` exceeds
  /// its limit, or there is a memory for another mode than `blend` or another vocabulary than the table's.
  static Result<Drafter> create(DrafterOptions options = {});

  Drafter(Drafter&&) noexcept;
  Drafter& operator=(Drafter&&) noexcept;
  ~Drafter();

  /// Copies tokens to the end of the history: the prompt, and then whatever the model accepts or produces.
  /// Any id is allowed; no mode drafts one that is negative or beyond a known vocabulary. The
  /// history holds at most 2^30 tokens.
  Result<void> append(std::span<const std::int32_t> tokens);
  Result<void> append(std::initializer_list<std::int32_t> tokens) {
    return append(std::span<const std::int32_t>(tokens));
  }
  Result<void> append(std::int32_t token) { return append(std::span(&token, 1)); }
  /// Goes back to the first `length` tokens. Does nothing if the history is no longer than that.
  void truncate(std::size_t length) noexcept;
  /// Forgets the request, and keeps the storage for the next.
  void clear() noexcept { truncate(0); }
  /// Valid until the next call that is not const.
  std::span<const std::int32_t> history() const noexcept;

  /// Guesses at most `budget` tokens, and at most `max_tokens`, in all branches together. The history stays
  /// as it is. Allocates only to hold more tokens than ever before, and fails only if that fails.
  Result<Draft> draft(std::size_t budget = SIZE_MAX);

  double theta() const noexcept;
  /// Changes the threshold for later drafts, for example with the load on a server. Fails if it is NaN.
  Result<void> set_theta(double theta);

 private:
  class State;
  explicit Drafter(std::unique_ptr<State> state) noexcept;

  std::unique_ptr<State> state_;
};

}  // namespace llmcore
