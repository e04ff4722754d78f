#pragma once

// What a block stores, part by part, for tools that draw, check or write blocks.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmcore/quant/block_layout.hpp"

namespace llmcore {

/// Sums of runs of codes, which ggml's formats for activations carry beside what decoding reads.
struct CodeSums {
  /// The first of them. As int16 they are plain sums, and as F16 they are multiplied by `d`.
  Field field{};
  std::uint32_t count = 0;
};

std::optional<CodeSums> code_sums_of(const BlockLayout& layout);

/// A field or a plane of a block, as a run of `items` bit fields. Here a plane's items may be up to 32 bits
/// wide.
struct BlockPart {
  enum class Role { element, scale, min, sub_scale, sub_min, sums };

  Role role = Role::element;
  /// As in a layout file: "scale", "element.low", "sub.min.high".
  std::string_view name{};
  NumberLayout number{};
  Plane plane{};
  std::uint32_t items = 1;
  /// The place of the plane's lowest bit in the number.
  std::uint32_t shift = 0;
};

/// Everything that a block of a valid layout stores.
std::vector<BlockPart> parts_of(const BlockLayout& layout);

/// "F16", "UINT4" and so on: what a layout file calls a number of a valid layout.
std::string number_name(const NumberLayout& number);

/// Every number that has such a name.
std::vector<NumberLayout> layout_numbers();

}  // namespace llmcore
