#include "cpu/decode/element_coding.hpp"

#include <bit>
#include <cstdint>

#include "llmcore/quant/walker.hpp"

namespace llmcore::cpu {
namespace {

constexpr unsigned table_bits = 4;

bool is_int8(float value) {
  if (!(value >= INT8_MIN && value <= INT8_MAX)) return false;
  const auto rounded = static_cast<float>(static_cast<int>(value));
  return std::bit_cast<std::uint32_t>(rounded) == std::bit_cast<std::uint32_t>(value);  // -0 is no integer.
}

std::uint32_t code_count(const BlockLayout& layout) { return 1U << layout.element.number.bits(); }

bool has_int8_elements(const BlockLayout& layout) {
  for (std::uint32_t bits = 0; bits < code_count(layout); ++bits) {
    if (!is_int8(element_value(layout, bits))) return false;
  }
  return true;
}

/// For int8 elements. An F16 has 11 significant bits and an element at most 7, which leaves 6 of F32's 24 for
/// a sub-block's scale. F16's range keeps the product normal.
bool has_exact_products(const BlockLayout& layout) {
  if (!layout.scale || layout.scale->number != numbers::f16) return false;
  if (!layout.sub) return true;
  const Code& scale = layout.sub->scale;
  return scale.number.is_integer() && scale.number.bits() <= 6 && scale.bias == 0;
}

bool fits_table(const BlockLayout& layout) { return layout.element.number.bits() <= table_bits; }

/// Maps stored bits to their value.
ByteMap table_map(const BlockLayout& layout) {
  ByteMap map{.kind = ByteMap::Kind::table};
  for (std::uint32_t bits = 0; bits < code_count(layout); ++bits) {
    map.table[bits] = static_cast<std::uint8_t>(static_cast<int>(element_value(layout, bits)));
  }
  return map;
}

/// Narrow codes become non-negative, and 8-bit codes become int8.
ElementCoding affine_coding(const BlockLayout& layout) {
  const NumberLayout& number = layout.element.number;
  const bool narrow = number.bits() < 8;
  const int half = 1 << (number.bits() - 1);
  const int add = (number.is_signed() ? half : 0) - (narrow ? 0 : half);
  return {.map = integer_map(number, add),
          .plan = {.kind = ElementPlan::Kind::affine,
                   .slope = static_cast<float>(layout.multiplier),
                   .addend = static_cast<float>(-layout.multiplier * add - layout.element.bias)}};
}

}  // namespace

ByteMap integer_map(const NumberLayout& number, int add) {
  const int sign_bit = number.is_signed() ? 1 << (number.bits() - 1) : 0;
  const auto flip = static_cast<std::uint8_t>(sign_bit);
  const auto sum = static_cast<std::uint8_t>(add - sign_bit);
  if (flip == sum && (flip == 0 || flip == 0x80)) return {};
  return {.kind = ByteMap::Kind::offset, .flip = flip, .add = sum};
}

ElementCoding coding_for_decoding(const BlockLayout& layout) {
  const bool has_book = !layout.codebook.empty();
  if (has_int8_elements(layout)) {
    const ElementPlan plan{.exact_products = has_exact_products(layout)};
    if (!has_book && layout.multiplier == 1)
      return {integer_map(layout.element.number, -layout.element.bias), plan};
    if (fits_table(layout)) return {table_map(layout), plan};
  }
  if (!has_book) return affine_coding(layout);
  return {.plan = {.kind = fits_table(layout) ? ElementPlan::Kind::small_book : ElementPlan::Kind::book}};
}

}  // namespace llmcore::cpu
