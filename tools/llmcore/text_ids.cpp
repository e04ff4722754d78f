#include "text_ids.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "support/console.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t text_piece_bytes = std::size_t{1} << 17;

}  // namespace

void note_lost_bytes(const Tokenizer& tokenizer, std::uint64_t known) {
  if (tokenizer.lost_bytes() == known) return;
  note(formatted("llmcore: the vocabulary has no token for {} of the text's bytes, which are left out",
                 tokenizer.lost_bytes() - known));
}

std::vector<std::int32_t> prompt_ids(const Tokenizer& tokenizer, std::string_view text, bool special) {
  std::vector<std::int32_t> ids = tokenizer.encode(text, {.special = special});
  // A prompt in a chat format may spell out its start token.
  if (!ids.empty() && (!tokenizer.wants_start() || ids[0] == tokenizer.start_id())) return ids;
  if (!tokenizer.start_id() && tokenizer.end_ids().empty())
    fail(ErrorCode::invalid_argument, "it is empty, and the model names no start token");
  ids.insert(ids.begin(), tokenizer.start_id() ? *tokenizer.start_id() : tokenizer.end_ids()[0]);
  return ids;
}

TextIdReader::TextIdReader(const Tokenizer& tokenizer, const std::string& path, bool special)
    : tokenizer_(tokenizer), special_(special), stream_(path) {}

void TextIdReader::check_start() const {
  const std::string_view start = std::string_view(text_).substr(0, identifying_bytes);
  const auto checked = guarded("", [&] { require_headerless(bytes_of(start)); });
  // A web page may be just the text that is meant.
  if (!checked && start.starts_with('<'))
    return note(formatted("llmcore: {} is a web page, and is read as text", name()));
  take(checked);
  if (start.find('\0') != std::string_view::npos ||
      find_invalid_utf8(start.substr(0, whole_characters_length(start))))
    refuse_lookalike(bytes_of(start));
}

std::size_t TextIdReader::read_to_cut() {
  for (std::size_t wanted = text_piece_bytes;;
       wanted = std::min(2 * text_.size(), Tokenizer::max_text_bytes + 1)) {
    while (!ended_ && text_.size() < wanted) {
      const std::string_view piece = reader_.next_piece();
      ended_ = piece.empty();
      text_ += piece;
    }
    if (bytes_encoded_ == 0 && wanted == text_piece_bytes) check_start();
    const std::string_view whole(text_.data(), ended_ ? text_.size() : whole_characters_length(text_));
    if (const auto offset = find_invalid_utf8(whole))
      fail(ErrorCode::invalid_data, "invalid UTF-8 at byte offset {}", bytes_encoded_ + *offset);
    if (ended_ && whole.size() <= Tokenizer::max_text_bytes) return whole.size();
    if (const std::size_t cut = tokenizer_.find_cut(whole.substr(0, Tokenizer::max_text_bytes), special_))
      return cut;
    if (text_.size() > Tokenizer::max_text_bytes)
      fail(ErrorCode::limit_exceeded, "a stretch without the end of a word is over the limit of {}",
           size_text(Tokenizer::max_text_bytes));
  }
}

std::span<const std::int32_t> TextIdReader::next_piece() {
  ids_.clear();
  while (ids_.empty() && !(ended_ && text_.empty())) {
    within(name(), [&] {
      const std::size_t cut = read_to_cut();
      ids_ = tokenizer_.encode(std::string_view(text_).substr(0, cut),
                               {.special = special_, .continues = bytes_encoded_ > 0});
      text_.erase(0, cut);
      bytes_encoded_ += cut;
    });
  }
  if (ids_.empty()) note_lost_bytes(tokenizer_, std::exchange(lost_before_, tokenizer_.lost_bytes()));
  return ids_;
}

}  // namespace llmcore::cli
