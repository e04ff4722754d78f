#pragma once

#include <string>
#include <vector>

#include "llmcore/quant/block_layout.hpp"

namespace llmcore::cli {

/// Lines for people about a valid layout: its formula, its parts, and a map of the bits in a block.
std::vector<std::string> draw_layout(const BlockLayout& layout);

}  // namespace llmcore::cli
