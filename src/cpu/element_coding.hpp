#pragma once

#include <optional>

#include "cpu/code_plan.hpp"
#include "cpu/decode_kernels.hpp"
#include "llmcore/quant/block_layout.hpp"

namespace llmcore::cpu {

/// Shares the way from an element's stored bits to its value between unpacking, which applies `map`, and
/// the kernel that reads the unpacked bytes.
struct ElementCoding {
  ByteMap map{};
  /// Without its book.
  ElementPlan plan{};
  /// Whether every byte is from 0 to 127.
  bool non_negative = false;
};

/// Maps stored bits to the integer that they encode plus `add`, modulo 256.
ByteMap integer_map(const NumberLayout& number, int add);

/// Does as much as it can in bytes, four times as many to a vector as floats.
ElementCoding coding_for_decoding(const BlockLayout& layout);

/// An affine coding that prefers non-negative bytes and no work at all, since a product applies slope and
/// addend once per group. There is none if a codebook's values are not small integers.
std::optional<ElementCoding> coding_for_products(const BlockLayout& layout);

}  // namespace llmcore::cpu
