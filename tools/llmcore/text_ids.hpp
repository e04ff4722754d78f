#pragma once

// A user's text as ids.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/file.hpp"
#include "support/command.hpp"
#include "support/text_reader.hpp"
#include "tokenizer/tokenizer.hpp"

namespace llmcore::cli {

inline constexpr Option special_option{"--special", "", "Take text such as <|im_end|> for the special token"};

/// Says so if `tokenizer` has left out more than the `known` bytes of text.
void note_lost_bytes(const Tokenizer& tokenizer, std::uint64_t known = 0);

/// The ids of a text that a model is to continue. The start token goes first if the model asks for it, or if
/// there is nothing else.
std::vector<std::int32_t> prompt_ids(const Tokenizer& tokenizer, std::string_view text, bool special);

/// Tokenizes a text file in bounded memory, to the ids that it would have as one text.
class TextIdReader {
 public:
  TextIdReader(const Tokenizer& tokenizer, const std::string& path, bool special = false);
  TextIdReader(const TextIdReader&) = delete;
  TextIdReader& operator=(const TextIdReader&) = delete;

  /// The path, or "standard input".
  const std::string& name() const { return stream_.name(); }

  /// Valid until the next call; empty at the end.
  std::span<const std::int32_t> next_piece();

  /// For showing progress. The total is 0 if it is unknown.
  std::uint64_t bytes_read() const { return bytes_encoded_; }
  std::uint64_t total_bytes() const { return stream_.size().value_or(0); }

 private:
  /// Reads on until some of the text can be encoded, and returns how much.
  std::size_t read_to_cut();
  void check_start() const;

  Tokenizer tokenizer_;
  bool special_;
  InputStream stream_;
  TextReader reader_{stream_};
  std::string text_;
  std::vector<std::int32_t> ids_;
  std::uint64_t bytes_encoded_ = 0;
  std::uint64_t lost_before_ = tokenizer_.lost_bytes();
  bool ended_ = false;
};

}  // namespace llmcore::cli
