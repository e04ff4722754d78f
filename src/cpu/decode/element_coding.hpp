#pragma once

#include "cpu/decode/code_plan.hpp"
#include "cpu/decode/kernels.hpp"
#include "llmcore/quant/block_layout.hpp"

namespace llmcore::cpu {

/// How an element's stored bits become its value: `map` gives a byte, and `plan` says what that stands for.
struct ElementCoding {
  ByteMap map{};
  /// Without its book.
  ElementPlan plan{};
};

/// Maps stored bits to the integer that they encode plus `add`, modulo 256.
ByteMap integer_map(const NumberLayout& number, int add);

/// Does as much as it can in bytes, four times as many to a vector as floats.
ElementCoding coding_for_decoding(const BlockLayout& layout);

}  // namespace llmcore::cpu
