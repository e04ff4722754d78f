#pragma once

#include <string>
#include <utility>

#include "io/json.hpp"

namespace llmcore::cli {

/// One thing that `info` says about a file.
struct Fact {
  std::string key{};
  JsonValue json{};
  /// For people.
  std::string text{};
};

/// A fact that people read as its JSON, or as the text that it is.
inline Fact fact(std::string key, const JsonValue& value) {
  return {std::move(key), value, value.is_string() ? value.get<std::string>() : json_text(value)};
}

}  // namespace llmcore::cli
