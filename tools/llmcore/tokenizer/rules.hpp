#pragma once

// A tokenizer is data. A text is cut at the added tokens, normalized, cut into words by patterns, and then
// the characters of each word are merged in pairs.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace llmcore::cli {

inline constexpr std::size_t max_tokens = std::size_t{1} << 21;
inline constexpr std::size_t max_added_token_bytes = 1024;

/// What SentencePiece writes for a space.
inline constexpr const char* space_mark = "\xE2\x96\x81";

/// A token that is found in the text as a whole, before anything is merged.
struct AddedToken {
  std::string text{};
  std::int32_t id = 0;
  /// Such as `<|im_end|>`: found only on request, and never printed.
  bool special = false;
  /// It is looked for after normalizing.
  bool normalized = false;
  /// It takes in the white space on that side.
  bool strips_left = false;
  bool strips_right = false;
};

/// One step of normalizing.
struct Rewrite {
  enum class Kind { nfc, nfd, nfkc, nfkd, replace, prefix };

  Kind kind = Kind::nfc;
  std::string from{};
  /// The replacement, or the prefix.
  std::string to{};
  /// When a prefix is left out. Otherwise it also follows each added token.
  bool unless_present = false;
  bool only_at_start = false;
};

/// Each match of the pattern becomes a word, and so does what lies between matches.
struct Split {
  /// In the syntax of tokenizer.json, which is Oniguruma's.
  std::string pattern{};
  bool matches_only = false;
};

struct TokenizerRules {
  /// As the file spells them, by id. An id without a token has an empty one.
  std::vector<std::string> tokens{};
  std::vector<AddedToken> added{};

  std::vector<Rewrite> normalizer{};
  /// Applied once the normalized added tokens have been found.
  std::vector<Rewrite> late_normalizer{};
  std::vector<Split> splits{};

  /// Tokens are spelt in GPT-2's alphabet, which has a character for each byte.
  bool byte_level = false;
  /// Earlier pairs merge first.
  std::vector<std::pair<std::string, std::string>> merges{};
  /// SentencePiece has these instead, one for each token: the pair that makes the highest merges first.
  std::vector<float> scores{};
  /// A word that is a token stays whole, wherever the merges would lead.
  bool whole_words = false;

  /// A character without a token becomes tokens such as `<0xE2>`, or else `unknown`, or else nothing.
  bool byte_fallback = false;
  std::optional<std::int32_t> unknown{};
  /// A run of such characters gives one `unknown`.
  bool fuse_unknown = false;

  std::optional<std::int32_t> start{};
  /// The model expects `start` before every text.
  bool wants_start = false;
  std::vector<std::int32_t> ends{};
};

}  // namespace llmcore::cli
