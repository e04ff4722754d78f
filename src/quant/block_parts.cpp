#include "llmcore/quant/block_parts.hpp"

#include "base/text.hpp"
#include "llmcore/quant/layouts.hpp"

namespace llmcore {
namespace {

constexpr std::pair<std::string_view, NumberLayout> named_floats[] = {
    {"F16", numbers::f16},
    {"BF16", numbers::bf16},
    {"F32", numbers::f32},
    {"E4M3", numbers::e4m3},
    {"E5M2", numbers::e5m2},
    {"E4M3_FNUZ", numbers::e4m3_fnuz},
    {"E5M2_FNUZ", numbers::e5m2_fnuz},
    {"E8M0", numbers::e8m0},
    {"E8M0_HALF", numbers::e8m0_half},
    {"UE4M3_HALF", numbers::ue4m3_half},
};

}  // namespace

std::optional<CodeSums> code_sums_of(const BlockLayout& layout) {
  if (layout == layouts::q8_1) return CodeSums{{numbers::f16, 2}, 1};
  if (layout == layouts::q8_K) return CodeSums{{numbers::signed_integer(16), 260}, 16};
  return std::nullopt;
}

std::vector<BlockPart> parts_of(const BlockLayout& layout) {
  std::vector<BlockPart> parts;
  const auto add_fields = [&](BlockPart::Role role, std::string_view name, const Field& field,
                              std::uint32_t count) {
    const std::uint32_t bits = field.number.is_integer() ? field.number.bits() : 8 * field.number.bytes();
    const Plane plane{
        bits, 8 * field.byte_offset, {{{count, count > 1 ? static_cast<std::int32_t>(bits) : 0}}}};
    parts.push_back({role, name, field.number, plane, count});
  };
  const auto add_code = [&](BlockPart::Role role, std::string_view low, std::string_view high,
                            const Code& code) {
    const std::uint32_t items = role == BlockPart::Role::element ? layout.elements : layout.groups();
    parts.push_back({role, low, code.number, code.low, items});
    if (code.high) parts.push_back({role, high, code.number, *code.high, items, code.low.bits});
  };
  add_code(BlockPart::Role::element, "element.low", "element.high", layout.element);
  if (layout.scale) add_fields(BlockPart::Role::scale, "scale", *layout.scale, 1);
  if (layout.min) add_fields(BlockPart::Role::min, "min", *layout.min, 1);
  if (layout.sub) add_code(BlockPart::Role::sub_scale, "sub.scale.low", "sub.scale.high", layout.sub->scale);
  if (layout.sub && layout.sub->min)
    add_code(BlockPart::Role::sub_min, "sub.min.low", "sub.min.high", *layout.sub->min);
  if (const auto sums = code_sums_of(layout))
    add_fields(BlockPart::Role::sums, "sums", sums->field, sums->count);
  return parts;
}

std::string number_name(const NumberLayout& number) {
  for (const auto& [name, named] : named_floats) {
    if (named == number) return std::string(name);
  }
  return formatted("{}INT{}", number.is_signed() ? "" : "U", number.bits());
}

std::vector<NumberLayout> layout_numbers() {
  std::vector<NumberLayout> list;
  for (const auto& [name, number] : named_floats) list.push_back(number);
  for (unsigned bits = 1; bits <= 8; ++bits) list.push_back(numbers::unsigned_integer(bits));
  for (unsigned bits = 2; bits <= 8; ++bits) list.push_back(numbers::signed_integer(bits));
  return list;
}

}  // namespace llmcore
