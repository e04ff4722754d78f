#pragma once

#include <string_view>

#include "ggml/adapter.hpp"
#include "ggml/llama_adapter.hpp"

namespace llmcore::bench {

/// A build of ggml from the peers' folder, or null if it is not there. "ggml" has native flags on every file;
/// "ggml-stock" has its released settings, and only decodes and quantizes.
const Ggml* find_ggml(std::string_view build);

/// ik_llama.cpp's fork of ggml, with native flags, or null.
const GgmlMultiplier* find_ik();

/// Likewise for llama.cpp, whose builds are "llama.cpp" and "llama.cpp-gpu".
const Llama* find_llama(std::string_view build);

}  // namespace llmcore::bench
