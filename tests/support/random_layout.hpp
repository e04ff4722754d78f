#pragma once

#include <cstdint>

#include "llmcore/quant/block_layout.hpp"

namespace llmcore::test {

/// A valid layout in which no two parts overlap. Seeds range over odd lengths, codes that cross bytes or have
/// two planes, shuffled and backward digits, signs, biases, codebooks, every kind of scale, sub-blocks and
/// minimums.
BlockLayout random_layout(std::uint64_t seed);

}  // namespace llmcore::test
