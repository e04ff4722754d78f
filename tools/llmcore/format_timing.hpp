#pragma once

#include <span>

#include "llmcore/backend/backend.hpp"
#include "support/command.hpp"

namespace llmcore::cli {

/// Times decoding, `prepare` and products on a random matrix of each format, and prints a table. It follows
/// `--backend`, `--threads` and `--precision`, which the command must declare.
void print_timings(std::span<const Format> formats, const Arguments& arguments);

/// The table's "batch 1" alone, in seconds and at its best of five: a matrix of about 4096 x 4096 times one
/// vector.
double time_one_product(const Backend& backend, const Format& format, Precision precision);

}  // namespace llmcore::cli
