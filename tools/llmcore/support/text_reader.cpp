#include "support/text_reader.hpp"

#include <utility>

#include "base/error.hpp"

namespace llmcore::cli {

bool TextReader::append_some() {
  char bytes[1 << 16];
  const std::size_t count = stream_.read_some(std::as_writable_bytes(std::span(bytes)));
  unread_.append(bytes, count);
  ended_ = count == 0;
  return !ended_;
}

void TextReader::take_mark() {
  constexpr std::string_view utf8_mark = "\xEF\xBB\xBF";
  const bool may_be_mark = static_cast<unsigned char>(unread_[0]) >= 0xEF;
  while (may_be_mark && unread_.size() < utf8_mark.size() && append_some()) continue;
  if (unread_.starts_with("\xFF\xFE") || unread_.starts_with("\xFE\xFF")) utf16_mark_ = unread_.substr(0, 2);
  unread_.erase(0, unread_.starts_with(utf8_mark) ? utf8_mark.size() : utf16_mark_.size());
}

/// Leaves a character that is cut short for the next piece.
void TextReader::decode_utf16() {
  std::size_t whole = unread_.size() / 2 * 2;
  const std::size_t high_byte = utf16_mark_[0] == '\xFE' ? 0 : 1;
  const bool ends_in_half_a_pair = whole > 0 && (unread_[whole - 2 + high_byte] & 0xFC) == 0xD8;
  whole = ended_ ? unread_.size() : whole - (ends_in_half_a_pair ? 2 : 0);
  piece_ = decode_text_file(utf16_mark_ + unread_.substr(0, whole));
  unread_.erase(0, whole);
}

std::string_view TextReader::next_piece() {
  piece_.clear();
  while (piece_.empty() && !ended_) {
    append_some();
    if (!std::exchange(started_, true)) take_mark();
    utf16_mark_.empty() ? piece_.swap(unread_) : decode_utf16();
  }
  return piece_;
}

}  // namespace llmcore::cli
