#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "llmcore/quant/block_parts.hpp"
#include "quant/levels.hpp"

namespace llmcore::encoding {

/// A group's scale or minimum as a block stores it: a field for the block, times a code for the group.
struct Factor {
  static Factor scale_of(const BlockLayout& layout) {
    return {layout.scale, layout.sub ? std::optional(layout.sub->scale) : std::nullopt};
  }
  static Factor min_of(const BlockLayout& layout) {
    return {layout.min, layout.sub ? layout.sub->min : std::nullopt};
  }

  std::optional<Field> field{};
  std::optional<Code> code{};
  FieldValues fields = field ? FieldValues(field->number) : FieldValues();
  Levels codes = code ? Levels::of_code(*code) : Levels();

  /// The largest magnitude of a product.
  double reach() const { return std::max(fields.highest(), -fields.lowest()) * codes.largest_magnitude(); }

  /// Such as "F16 times UINT6".
  std::string name() const {
    return (field ? number_name(field->number) : "") + (field && code ? " times " : "") +
           (code ? number_name(code->number) : "");
  }
};

}  // namespace llmcore::encoding
