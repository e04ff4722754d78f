#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace llmcore::test {

/// A path in the repository.
std::string source_path(std::string_view relative);

/// A path under tests/fixtures.
std::string fixture_path(std::string_view relative);

/// A path in the build folder.
std::string build_path(std::string_view relative);

/// A path under $LLMCORE_DATA, which holds files under other licences. If it is unset, a test says
/// `GTEST_SKIP() << needs_data`.
std::optional<std::string> data_path(std::string_view relative);

inline constexpr std::string_view needs_data = "LLMCORE_DATA is not set";

}  // namespace llmcore::test
