#pragma once

#include <optional>
#include <string>

namespace llmcore::ggml {

/// How the ggml in this process differs from the one that the plug-in was compiled for, if it does.
std::optional<std::string> find_misfit();

}  // namespace llmcore::ggml
