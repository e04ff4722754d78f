#include "cpu/element_coding.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "llmcore/quant/walker.hpp"

namespace llmcore::cpu {
namespace {

constexpr unsigned table_bits = 4;

bool is_int8(float value) {
  if (value < INT8_MIN || value > INT8_MAX) return false;
  const auto rounded = static_cast<float>(static_cast<int>(value));
  return std::bit_cast<std::uint32_t>(rounded) == std::bit_cast<std::uint32_t>(value);  // -0 is no integer.
}

struct ValueRange {
  int lowest = INT8_MAX;
  int highest = INT8_MIN;
};

std::uint32_t code_count(const BlockLayout& layout) { return 1U << layout.element.number.bits(); }

/// The range of the elements' unscaled values, if each is an int8.
std::optional<ValueRange> int8_range(const BlockLayout& layout) {
  ValueRange range;
  for (std::uint32_t bits = 0; bits < code_count(layout); ++bits) {
    const float value = element_value(layout, bits);
    if (!is_int8(value)) return std::nullopt;
    range = {std::min(range.lowest, static_cast<int>(value)),
             std::max(range.highest, static_cast<int>(value))};
  }
  return range;
}

bool fits_table(const BlockLayout& layout) { return layout.element.number.bits() <= table_bits; }

/// Maps stored bits to their value plus `add`.
ByteMap table_map(const BlockLayout& layout, int add) {
  ByteMap map{.kind = ByteMap::Kind::table};
  for (std::uint32_t bits = 0; bits < code_count(layout); ++bits) {
    map.table[bits] = static_cast<std::uint8_t>(static_cast<int>(element_value(layout, bits)) + add);
  }
  return map;
}

/// Maps stored bits to the integer that they encode plus `add`.
ByteMap integer_map(const NumberLayout& number, int add) {
  const int sign_bit = number.is_signed() ? 1 << (number.bits() - 1) : 0;
  const auto flip = static_cast<std::uint8_t>(sign_bit);
  const auto sum = static_cast<std::uint8_t>(add - sign_bit);
  if (flip == sum && (flip == 0 || flip == 0x80)) return {};
  return {.kind = ByteMap::Kind::offset, .flip = flip, .add = sum};
}

/// Narrow codes become non-negative, and 8-bit codes become int8.
ElementCoding affine_coding(const BlockLayout& layout) {
  const NumberLayout& number = layout.element.number;
  const bool narrow = number.bits() < 8;
  const int half = 1 << (number.bits() - 1);
  const int add = (number.is_signed() ? half : 0) - (narrow ? 0 : half);
  return {.map = integer_map(number, add),
          .kind = ElementPlan::Kind::affine,
          .slope = static_cast<float>(layout.multiplier),
          .addend = static_cast<float>(-layout.multiplier * add - layout.element.bias),
          .non_negative = narrow};
}

}  // namespace

ElementCoding coding_for_decoding(const BlockLayout& layout) {
  const bool has_book = !layout.codebook.empty();
  if (int8_range(layout)) {
    if (!has_book && layout.multiplier == 1) {
      return {.map = integer_map(layout.element.number, -layout.element.bias)};
    }
    if (fits_table(layout)) return {.map = table_map(layout, 0)};
  }
  if (!has_book) return affine_coding(layout);
  return {.kind = fits_table(layout) ? ElementPlan::Kind::small_book : ElementPlan::Kind::book};
}

std::optional<ElementCoding> coding_for_products(const BlockLayout& layout) {
  if (layout.codebook.empty()) return affine_coding(layout);
  const std::optional<ValueRange> range = fits_table(layout) ? int8_range(layout) : std::nullopt;
  if (!range) return std::nullopt;
  const bool narrow = range->highest - range->lowest <= INT8_MAX;
  const int add = narrow ? -range->lowest : 0;
  return ElementCoding{.map = table_map(layout, add),
                       .kind = ElementPlan::Kind::affine,
                       .addend = static_cast<float>(-add),
                       .non_negative = narrow};
}

}  // namespace llmcore::cpu
