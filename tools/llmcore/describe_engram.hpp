#pragma once

#include <vector>

#include "llmcore/io/gguf.hpp"
#include "support/facts.hpp"

namespace llmcore::cli {

/// The shape of a model's Engram layers, from its headers alone. Empty if it has none; if they cannot be
/// used, one fact that says why.
std::vector<Fact> describe_engram(const GgufFile& file);

}  // namespace llmcore::cli
