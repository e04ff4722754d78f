#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/rules.hpp"

namespace llmcore::cli {

/// Byte-pair encoding: turns a word into ids by merging the best pair of neighbours, the leftmost among
/// equals, until none can merge. No special token comes of it, except the unknown one.
class Merger {
 public:
  explicit Merger(const TokenizerRules& rules);
  Merger(const Merger&) = delete;
  Merger& operator=(const Merger&) = delete;

  /// Appends the ids of `word`, which is valid UTF-8 of under 2 GiB. Returns how many of its bytes the
  /// vocabulary has no way to give.
  std::size_t encode(std::string_view word, std::vector<std::int32_t>& ids);

  /// The bytes of text that each id stands for: none, if it is special.
  const std::vector<std::string>& texts() const { return texts_; }

 private:
  static constexpr std::int32_t none = -1;

  struct Merge {
    std::uint32_t rank = 0;
    std::int32_t id = none;
  };

  /// A part of the word, in a list. One that has merged into the previous has no length.
  struct Symbol {
    std::uint32_t begin;
    std::uint32_t length;
    std::int32_t id;
    std::int32_t previous;
    std::int32_t next;
  };

  void read_merges(const TokenizerRules& rules);
  void rank_scores(const std::vector<float>& scores);
  std::int32_t id_of(std::string_view piece) const;
  Merge merge_after(std::string_view word, const Symbol& left) const;
  void merge_symbols(std::string_view word);
  void finish_symbols(std::string_view word, std::vector<std::int32_t>& ids);
  bool has_byte_tokens(std::string_view character) const;

  bool byte_level_;
  bool whole_words_;
  bool fuse_unknown_;
  std::optional<std::int32_t> unknown_;
  /// The bytes that a token matches in a normalized text.
  std::vector<std::string> pieces_;
  std::vector<std::string> texts_;
  std::unordered_map<std::string_view, std::int32_t> id_of_piece_;
  /// The token of each byte in a byte-level vocabulary, or else its fallback.
  std::array<std::int32_t, 256> id_of_byte_;
  /// By the ids of the pair. SentencePiece has a rank for each token instead.
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::vector<std::uint32_t> ranks_;
  /// The pairs of bytes that are neighbours in some token. Between any others, a word can be cut.
  std::bitset<256 * 256> neighbours_;

  std::vector<Symbol> symbols_;
  /// A heap of possible merges: the rank in the high half, and the left symbol in the low.
  std::vector<std::uint64_t> candidates_;
};

}  // namespace llmcore::cli
