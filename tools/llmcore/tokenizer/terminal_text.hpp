#pragma once

#include <string>
#include <string_view>

namespace llmcore::cli {

/// Makes text that arrives in pieces fit for a terminal. It holds back half a character until the rest has
/// come, and escapes invalid bytes and every control character but newline and tab.
class TerminalText {
 public:
  std::string feed(std::string_view bytes);

 private:
  std::string held_;
};

}  // namespace llmcore::cli
