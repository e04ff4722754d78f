#include "support/locations.hpp"

#include <cstdlib>

#include "base/text.hpp"

namespace llmcore::test {

// The variable lets the tests run on another machine than the one that built them.
std::string source_path(std::string_view relative) {
  const char* moved = std::getenv("LLMCORE_SOURCE_DIR");
  return formatted("{}/{}", moved ? moved : LLMCORE_SOURCE_DIR, relative);
}

std::string fixture_path(std::string_view relative) {
  return source_path(formatted("tests/fixtures/{}", relative));
}

std::string build_path(std::string_view relative) { return formatted("{}/{}", LLMCORE_BINARY_DIR, relative); }

std::optional<std::string> data_path(std::string_view relative) {
  const char* root = std::getenv("LLMCORE_DATA");
  if (!root || !*root) return std::nullopt;
  return formatted("{}/{}", root, relative);
}

}  // namespace llmcore::test
