#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tokenizer/rules.hpp"

namespace llmcore::cli {

struct TokenizeOptions {
  /// The spelling of a special token gives that token. Otherwise it is text like any other.
  bool special = false;
  /// The text follows an earlier one, so it gets no leading space from SentencePiece.
  bool continues = false;
};

/// Turns text into ids and back. Copies share their state, so one thread at a time uses any of them.
class Tokenizer {
 public:
  /// For one call of `encode`, which needs up to 40 times as much memory.
  static constexpr std::size_t max_text_bytes = std::size_t{1} << 26;

  explicit Tokenizer(TokenizerRules rules);

  /// Adds no start or end token. Refuses invalid UTF-8.
  std::vector<std::int32_t> encode(std::string_view text, TokenizeOptions options = {}) const;

  /// An offset near the end of `text` at which it can be cut, whatever follows, without a change to its ids.
  /// 0 if none was found.
  std::size_t find_cut(std::string_view text, bool special) const;

  /// How many bytes `encode` has left out so far, for want of a token. So does the model's own tokenizer.
  std::uint64_t lost_bytes() const;

  /// The bytes that an id stands for, which may be part of a character. None for a special or unused id.
  std::string_view text_of(std::int32_t id) const;

  /// That of the model, which may have ids without tokens.
  std::size_t vocab_size() const;
  std::optional<std::int32_t> start_id() const;
  /// Whether the model expects `start_id` before every text.
  bool wants_start() const;
  /// The ids with which the model ends a text or a turn.
  std::span<const std::int32_t> end_ids() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace llmcore::cli
