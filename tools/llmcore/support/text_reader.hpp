#pragma once

#include <string>
#include <string_view>

#include "io/system/file.hpp"

namespace llmcore::cli {

/// The text of a stream in pieces, as UTF-8 without a byte-order mark. It never waits for more than a piece.
class TextReader {
 public:
  explicit TextReader(InputStream& stream) : stream_(stream) {}

  /// Valid until the next call; empty at the end.
  std::string_view next_piece();

 private:
  bool append_some();
  void take_mark();
  void decode_utf16();

  InputStream& stream_;
  std::string unread_;  ///< Bytes that are not in a piece yet.
  std::string piece_;
  std::string utf16_mark_;
  bool started_ = false;
  bool ended_ = false;
};

}  // namespace llmcore::cli
