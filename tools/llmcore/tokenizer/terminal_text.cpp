#include "tokenizer/terminal_text.hpp"

#include "base/text.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::cli {
namespace {

std::string printable_lines(std::string_view text) {
  std::string out;
  for (std::size_t end = 0; (end = text.find_first_of("\n\t")) != std::string_view::npos;
       text.remove_prefix(end + 1))
    out.append(printable(text.substr(0, end))).push_back(text[end]);
  return out.append(printable(text));
}

}  // namespace

std::string TerminalText::feed(std::string_view bytes) {
  held_ += bytes;
  const std::size_t whole = whole_characters_length(held_);
  std::string text = printable_lines(std::string_view(held_).substr(0, whole));
  held_.erase(0, whole);
  return text;
}

}  // namespace llmcore::cli
