#pragma once

#include <span>

#include "llmcore/quant/format.hpp"
#include "support/command.hpp"

namespace llmcore::cli {

/// Times decoding, `prepare` and products on a random matrix of each format, and prints a table. It follows
/// `--backend`, `--threads` and `--precision`, which the command must declare.
void print_timings(std::span<const Format> formats, const Arguments& arguments);

}  // namespace llmcore::cli
