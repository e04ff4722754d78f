#pragma once

#include <cstdio>
#include <cstdlib>
#include <llmcore/base/result.hpp>
#include <type_traits>
#include <utility>

/// Ends the program unless `holds`.
inline void require(bool holds, const char* problem) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", problem);
  std::exit(1);
}

/// The value of a call that has to succeed.
template <typename T>
T must(llmcore::Result<T> result) {
  require(result.ok(), result.error().message.c_str());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}
