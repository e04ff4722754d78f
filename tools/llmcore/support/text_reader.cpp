#include "support/text_reader.hpp"

#include <utility>

#include "base/text.hpp"

namespace llmcore::cli {

bool TextReader::append_some() {
  char bytes[1 << 16];
  const std::size_t count = stream_.read_some(std::as_writable_bytes(std::span(bytes)));
  piece_.append(bytes, count);
  return count > 0;
}

std::string_view TextReader::next_piece() {
  constexpr std::uint64_t max_utf16_bytes = std::uint64_t{1} << 30;
  piece_.clear();
  if (!append_some() || std::exchange(started_, true)) return piece_;

  const auto first = static_cast<unsigned char>(piece_[0]);
  while (first == 0xEF && piece_.size() <= 3 && append_some()) continue;
  if (first >= 0xFE) piece_ += stream_.read_all(max_utf16_bytes);
  piece_ = decode_text_file(std::move(piece_));
  return piece_;
}

}  // namespace llmcore::cli
