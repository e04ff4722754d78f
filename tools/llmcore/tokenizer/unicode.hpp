#pragma once

// What tokenizers and tables need of Unicode. All text is valid UTF-8.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "tokenizer/rules.hpp"

namespace llmcore::cli {

inline bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

/// The length of the character that starts with `byte`.
inline std::size_t character_length(char byte) {
  const auto value = static_cast<unsigned char>(byte);
  return value < 0xC0 ? 1 : value < 0xE0 ? 2 : value < 0xF0 ? 3 : 4;
}

/// The length of `bytes` without a last character that is cut short. They need not be valid.
std::size_t whole_characters_length(std::string_view bytes);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

/// Whether a word ends at `offset`, which is inside `text`: before a space, or between a letter or digit and
/// white space or punctuation.
bool is_word_end(std::string_view text, std::size_t offset);

/// How many columns of a terminal `text` takes.
std::size_t display_width(std::string_view text);

std::string replaced(std::string_view text, std::string_view from, std::string_view to);

/// Where a stretch of text lies. One that continues an earlier text gets no prefix.
enum class Place { start, continuation, after_token };

std::string rewritten(std::string_view text, std::span<const Rewrite> steps, Place place);

}  // namespace llmcore::cli
