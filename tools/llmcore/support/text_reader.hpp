#pragma once

#include <string>
#include <string_view>

#include "io/file.hpp"

namespace llmcore::cli {

/// The text of a stream in pieces, as UTF-8 without a byte-order mark. It never waits for more than a piece,
/// except that UTF-16 is read whole.
class TextReader {
 public:
  explicit TextReader(InputStream& stream) : stream_(stream) {}

  /// Valid until the next call; empty at the end.
  std::string_view next_piece();

 private:
  bool append_some();

  InputStream& stream_;
  std::string piece_;
  bool started_ = false;
};

}  // namespace llmcore::cli
