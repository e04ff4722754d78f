#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace llmcore::test {

/// One of the library's parsers.
struct FuzzTarget {
  std::string_view name;
  /// Parses `bytes` and uses whatever loads. Returns whether it loaded.
  bool (*run)(std::span<const std::byte> bytes);
  /// Small valid inputs to start from.
  std::vector<std::string> (*seeds)();
};

std::span<const FuzzTarget> fuzz_targets();

}  // namespace llmcore::test
