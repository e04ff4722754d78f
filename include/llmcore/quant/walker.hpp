#pragma once

// The reference walker: the definition of what a block holds, against which every fast decoder is tested.
// Its functions require a valid layout and `layout.block_bytes` readable bytes at `block`.

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "llmcore/quant/block_layout.hpp"

namespace llmcore {
namespace detail {

inline float through_memory(float value) {
  const volatile float stored = value;
  return stored;
}

/// Hides a value from the optimiser, which under -ffast-math would fuse, reorder and drop the sign of zero.
constexpr float opaque(float value) { return std::is_constant_evaluated() ? value : through_memory(value); }
constexpr float strict_product(float a, float b) { return opaque(opaque(a) * opaque(b)); }

/// The `bits` (at most 8) bits at `address`. Touches only the bytes that hold them.
constexpr std::uint32_t read_bits(const std::byte* block, std::uint32_t address, std::uint32_t bits) {
  const std::uint32_t shift = address % 8;
  auto window = static_cast<std::uint32_t>(block[address / 8]);
  if (shift + bits > 8) window |= static_cast<std::uint32_t>(block[address / 8 + 1]) << 8;
  return window >> shift & ((1U << bits) - 1);
}

constexpr std::uint32_t join_planes(const Code& code, const std::byte* block, std::uint32_t low_address,
                                    std::uint32_t high_address) {
  const std::uint32_t low = read_bits(block, low_address, code.low.bits);
  return code.high ? low | read_bits(block, high_address, code.high->bits) << code.low.bits : low;
}

/// What the stored bits of a sub-block's scale or minimum stand for: `s` or `t`.
constexpr float code_value(const Code& code, std::uint32_t bits) {
  if (!code.number.is_integer()) return to_float(code.number, bits);
  return static_cast<float>(to_integer(code.number, bits) - code.bias);
}

constexpr float read_field(const Field& field, const std::byte* block) {
  return read_number(field.number, block + field.byte_offset);
}

}  // namespace detail

/// The stored bits of item `index`, with the planes joined and neither sign nor bias applied.
constexpr std::uint32_t read_code(const Code& code, const std::byte* block, std::uint32_t index) {
  return detail::join_planes(code, block, code.low.address(index), code.high ? code.high->address(index) : 0);
}

/// What the stored bits of an element stand for before scaling: `c`.
constexpr float element_value(const BlockLayout& layout, std::uint32_t bits) {
  if (!layout.codebook.empty()) return layout.codebook[bits];
  if (!layout.element.number.is_integer()) return to_float(layout.element.number, bits);
  return static_cast<float>(layout.multiplier * detail::to_integer(layout.element.number, bits) -
                            layout.element.bias);
}

namespace detail {

/// The same layout with integer elements, for code that knows no others. Float elements become the indices of
/// a codebook, which unlike a valid layout's may hold NaN and infinities.
constexpr BlockLayout with_integer_elements(const BlockLayout& layout) {
  if (layout.element.number.is_integer()) return layout;
  std::array<float, Codebook::capacity> values{};
  for (std::uint32_t bits = 0; bits < values.size(); ++bits) values[bits] = element_value(layout, bits);
  BlockLayout indexed = layout;
  indexed.element.number = numbers::unsigned_integer(8);
  indexed.codebook = Codebook(values);
  return indexed;
}

}  // namespace detail

/// What the elements of a group are multiplied by: `d * s`.
constexpr float group_scale(const BlockLayout& layout, const std::byte* block, std::uint32_t group) {
  if (!layout.sub) return detail::read_field(*layout.scale, block);
  const float s = detail::code_value(layout.sub->scale, read_code(layout.sub->scale, block, group));
  return layout.scale ? detail::strict_product(detail::read_field(*layout.scale, block), s) : s;
}

/// What is then added to them: `min_multiplier * (m * t)`. Requires `layout.min`.
constexpr float group_offset(const BlockLayout& layout, const std::byte* block, std::uint32_t group) {
  float offset = detail::read_field(*layout.min, block);
  if (layout.sub && layout.sub->min) {
    const Code& min = *layout.sub->min;
    offset = detail::strict_product(offset, detail::code_value(min, read_code(min, block, group)));
  }
  return detail::strict_product(static_cast<float>(layout.min_multiplier), offset);
}

/// Writes the block's `layout.elements` values to `out`.
constexpr void decode_block(const BlockLayout& layout, const std::byte* block, float* out) {
  PlaneCursor low(layout.element.low);
  PlaneCursor high(layout.element.high.value_or(Plane{}));
  const std::uint32_t length = layout.group_elements();
  for (std::uint32_t group = 0; group < layout.groups(); ++group) {
    const float scale = group_scale(layout, block, group);
    const float offset = layout.min ? group_offset(layout, block, group) : 0;
    for (std::uint32_t i = 0; i < length; ++i) {
      const std::uint32_t bits = detail::join_planes(layout.element, block, low.address(), high.address());
      const float scaled = detail::strict_product(element_value(layout, bits), scale);
      *out++ = layout.min ? detail::opaque(scaled + offset) : scaled;
      low.advance();
      if (layout.element.high) high.advance();
    }
  }
}

}  // namespace llmcore
