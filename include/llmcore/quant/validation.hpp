#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "llmcore/base/result.hpp"
#include "llmcore/quant/block_layout.hpp"

namespace llmcore {
namespace detail {

/// The first rule that a layout breaks. `part` and `member` join to name the field as a layout file does.
struct LayoutFault {
  std::string_view part{};
  std::string_view member{};
  std::string_view reason{};
  std::optional<std::int64_t> found{};
  std::optional<std::int64_t> expected{};
};
using MaybeFault = std::optional<LayoutFault>;

constexpr bool is_integer_up_to(const NumberLayout& number, unsigned bits) {
  if (number.bits() < (number.is_signed() ? 2U : 1U) || number.bits() > bits) return false;
  return number == numbers::unsigned_integer(number.bits()) ||
         number == numbers::signed_integer(number.bits());
}

constexpr bool is_byte_float(const NumberLayout& number) {
  return number == numbers::e4m3 || number == numbers::e5m2 || number == numbers::e4m3_fnuz ||
         number == numbers::e5m2_fnuz || number == numbers::e8m0 || number == numbers::e8m0_half ||
         number == numbers::ue4m3_half;
}

constexpr bool is_field_number(const NumberLayout& number) {
  return number == numbers::f16 || number == numbers::bf16 || number == numbers::f32 ||
         is_byte_float(number) || is_integer_up_to(number, 8);
}

constexpr MaybeFault constant_fault(std::string_view part, std::string_view member, std::int32_t value) {
  if (value >= -BlockLayout::max_constant && value <= BlockLayout::max_constant) return {};
  return LayoutFault{part, member, "must be from -32767 to 32767", value};
}

constexpr MaybeFault plane_fault(std::string_view part, std::string_view member, const Plane& plane,
                                 std::int64_t items, std::int64_t block_bits) {
  if (plane.bits < 1 || plane.bits > 8)
    return LayoutFault{part, member, "bits must be from 1 to 8", plane.bits};
  std::int64_t product = 1;
  std::int64_t first = plane.base_bits;
  std::int64_t last = first + plane.bits - 1;
  for (const Digit& digit : plane.digits) {
    if (digit.radix == 0 || digit.radix > items) {
      return LayoutFault{part, member, "a radix in digits must be from 1 to the item count", digit.radix};
    }
    if (product <= INT64_MAX / digit.radix) product *= digit.radix;
    (digit.stride_bits < 0 ? first : last) += std::int64_t{digit.radix - 1} * digit.stride_bits;
  }
  if (product != items) {
    return LayoutFault{part, member, "the radices of digits must multiply to the item count", product, items};
  }
  if (first < 0) return LayoutFault{part, member, "reads outside the block, before bit 0", first};
  if (last < block_bits) return {};
  return LayoutFault{part, member, "reads outside the block, so block_bytes is too small", block_bits / 8,
                     last / 8 + 1};
}

constexpr MaybeFault code_fault(std::string_view part, const Code& code, std::int64_t items,
                                std::int64_t block_bits) {
  const bool is_float = is_byte_float(code.number);
  if (!is_float && !is_integer_up_to(code.number, 8)) {
    return LayoutFault{part, ".code", "must be a number of at most 8 bits"};
  }
  if (auto fault = plane_fault(part, ".low", code.low, items, block_bits)) return fault;
  if (code.high) {
    if (auto fault = plane_fault(part, ".high", *code.high, items, block_bits)) return fault;
  }
  const std::int64_t width = is_float ? 8 : code.number.bits();
  const std::int64_t stored = code.low.bits + (code.high ? code.high->bits : 0);
  if (stored != width) {
    return LayoutFault{part, ".code", "the bits of its planes must add up to its width", stored, width};
  }
  if (is_float && code.bias != 0) return LayoutFault{part, ".bias", "must be 0 for a float", code.bias};
  return constant_fault(part, ".bias", code.bias);
}

constexpr MaybeFault field_fault(std::string_view part, const std::optional<Field>& field,
                                 std::int64_t block_bytes) {
  if (!field) return {};
  if (!is_field_number(field->number)) {
    return LayoutFault{part, ".layout", "must be F32, F16, BF16 or a number of at most 8 bits"};
  }
  const auto end = static_cast<std::int64_t>(field->byte_offset + field->number.bytes());
  if (end <= block_bytes) return {};
  return LayoutFault{part, ".byte_offset", "reads outside the block, so block_bytes is too small",
                     block_bytes, end};
}

constexpr MaybeFault sub_fault(const BlockLayout& layout) {
  if (!layout.sub && !layout.scale) return LayoutFault{"scale", "", "is required without sub-blocks"};
  if (!layout.sub) return {};
  const SubBlocks& sub = *layout.sub;
  const std::int64_t block_bits = std::int64_t{layout.block_bytes} * 8;
  if (sub.count == 0 || layout.elements % sub.count != 0) {
    return LayoutFault{"sub", ".count", "must divide elements", sub.count};
  }
  if (auto fault = code_fault("sub.scale", sub.scale, sub.count, block_bits)) return fault;
  if (!sub.min) return {};
  if (!layout.min) return LayoutFault{"sub", ".min", "needs the block's min, which it multiplies"};
  return code_fault("sub.min", *sub.min, sub.count, block_bits);
}

constexpr MaybeFault codebook_fault(const BlockLayout& layout) {
  if (layout.codebook.empty()) return {};
  const auto size = static_cast<std::int64_t>(layout.codebook.size());
  const std::int64_t codes = std::int64_t{1} << layout.element.number.bits();
  if (size != codes) return LayoutFault{"codebook", "", "needs a value for each code", size, codes};
  for (const float value : layout.codebook) {
    if (!is_finite(value)) return LayoutFault{"codebook", "", "every value must be a finite F32"};
  }
  if (layout.multiplier != 1)
    return LayoutFault{"multiplier", "", "must be 1 with a codebook", layout.multiplier};
  if (layout.element.bias == 0) return {};
  return LayoutFault{"element", ".bias", "must be 0 with a codebook", layout.element.bias};
}

constexpr MaybeFault layout_fault(const BlockLayout& layout) {
  if (layout.elements < 1 || layout.elements > BlockLayout::max_elements) {
    return LayoutFault{"elements", "", "must be from 1 to 65536", layout.elements};
  }
  if (layout.block_bytes < 1 || layout.block_bytes > BlockLayout::max_block_bytes) {
    return LayoutFault{"block_bytes", "", "must be from 1 to 1048576", layout.block_bytes};
  }
  if (!layout.element.number.is_integer()) {
    if (!layout.codebook.empty())
      return LayoutFault{"element", ".code", "must be an integer with a codebook"};
    if (layout.multiplier != 1)
      return LayoutFault{"multiplier", "", "must be 1 for a float", layout.multiplier};
  }
  if (layout.multiplier == 0) return LayoutFault{"multiplier", "", "must not be 0"};
  if (layout.min && layout.min_multiplier == 0) return LayoutFault{"min_multiplier", "", "must not be 0"};
  if (auto fault = constant_fault("multiplier", "", layout.multiplier)) return fault;
  if (auto fault = constant_fault("min_multiplier", "", layout.min_multiplier)) return fault;
  if (auto fault = code_fault("element", layout.element, layout.elements, layout.block_bytes * 8))
    return fault;
  if (auto fault = field_fault("scale", layout.scale, layout.block_bytes)) return fault;
  if (auto fault = field_fault("min", layout.min, layout.block_bytes)) return fault;
  if (auto fault = sub_fault(layout)) return fault;
  return codebook_fault(layout);
}

}  // namespace detail

/// Whether `layout` can be decoded. For a constant, write `static_assert(is_valid(my_layout))`.
constexpr bool is_valid(const BlockLayout& layout) { return !detail::layout_fault(layout); }

/// As `is_valid`, with an `invalid_argument` error that names the field and the reason.
inline Result<void> validate(const BlockLayout& layout) {
  const detail::MaybeFault fault = detail::layout_fault(layout);
  if (!fault) return {};
  std::string message = "invalid layout: ";
  message.append(fault->part).append(fault->member).append(": ").append(fault->reason);
  if (fault->expected) message.append(", expected ").append(std::to_string(*fault->expected));
  if (fault->found) message.append(", found ").append(std::to_string(*fault->found));
  return Error{ErrorCode::invalid_argument, std::move(message)};
}

}  // namespace llmcore
