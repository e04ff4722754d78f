#pragma once

#include <string>
#include <string_view>
#include <type_traits>

#include "io/json.hpp"

namespace llmcore::cli {

/// One thing that `info` says about a file.
struct Fact {
  std::string key{};
  std::string json{};
  /// For people.
  std::string text{};
};

/// A fact from anything that `json_text` takes.
template <typename T>
Fact fact(std::string key, const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    return {std::move(key), json_text(value), std::string(value)};
  } else {
    return {std::move(key), json_text(value), json_text(value)};
  }
}

}  // namespace llmcore::cli
