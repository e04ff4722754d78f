#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

#include "llmcore/base/result.hpp"

namespace llmcore::ggml {

/// Straight to the terminal: llama.cpp's programs hide ggml's log unless they are verbose.
inline void report(const std::string& line) { std::fprintf(stderr, "llmcore: %s\n", line.c_str()); }

/// The plug-in throws inside, and catches wherever ggml called it.
template <typename T>
T value_of(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

}  // namespace llmcore::ggml
