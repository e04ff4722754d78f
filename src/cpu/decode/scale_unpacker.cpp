#include "cpu/decode/scale_unpacker.hpp"

#include <algorithm>
#include <cstdlib>

#include "cpu/decode/element_coding.hpp"
#include "cpu/simd/dispatch.hpp"
#include "llmcore/quant/walker.hpp"

namespace llmcore::cpu {
namespace {

constexpr std::size_t byte_patterns = 256;

std::vector<float> code_values(const Code& code) {
  std::vector<float> values(byte_patterns);
  for (std::uint32_t bits = 0; bits < byte_patterns; ++bits) values[bits] = detail::code_value(code, bits);
  return values;
}

/// Whether one byte map turns every code of the sub-blocks into its value as an int8, and the offset's factor
/// is only a sign.
bool has_int8_codes(const BlockLayout& layout) {
  const Code& scale = layout.sub->scale;
  if (!scale.number.is_integer()) return false;
  if (layout.min) {
    const std::optional<Code>& min = layout.sub->min;
    if (!min || min->number != scale.number || min->bias != scale.bias) return false;
    if (std::abs(layout.min_multiplier) != 1) return false;
  }
  const std::vector<float> values = code_values(scale);
  return std::all_of(values.begin(), values.end(),
                     [](float value) { return value >= INT8_MIN && value <= INT8_MAX; });
}

}  // namespace

std::optional<PlainNumber> plain_number(const NumberLayout& number) {
  if (number == numbers::f32) return PlainNumber::f32;
  if (number == numbers::f16) return PlainNumber::f16;
  if (number == numbers::bf16) return PlainNumber::bf16;
  if (number == numbers::signed_integer(8)) return PlainNumber::i8;
  if (number == numbers::signed_integer(16)) return PlainNumber::i16;
  if (number == numbers::signed_integer(32)) return PlainNumber::i32;
  return std::nullopt;
}

std::vector<float> byte_values(const NumberLayout& number) {
  std::vector<float> values(byte_patterns);
  for (std::size_t bits = 0; bits < values.size(); ++bits) values[bits] = to_float(number, bits);
  return values;
}

ScaleUnpacker::ScaleUnpacker(const BlockLayout& layout, Isa isa)
    : kernels_(&kernels<ScaleKernels>(isa)),
      plan_{.block_bytes = layout.block_bytes,
            .groups = layout.groups(),
            .scale = plan_field(layout.scale),
            .offset = plan_field(layout.min)} {
  plan_.offset.factor = static_cast<float>(layout.min_multiplier);
  plan_.adjacent_f16_fields = layout.scale && layout.scale->number == numbers::f16 &&
                              layout.min == Field{numbers::f16, layout.scale->byte_offset + 2};
  if (layout.sub) plan_sub_blocks(layout, isa);
}

TermPlan ScaleUnpacker::plan_field(const std::optional<Field>& field) {
  if (!field) return {};
  TermPlan term{.has_field = true, .field_offset = field->byte_offset};
  if (field->number.bytes() == 1) {
    term.field_table = keep(byte_values(field->number));
  } else {
    term.field_number = *plain_number(field->number);
  }
  return term;
}

void ScaleUnpacker::plan_sub_blocks(const BlockLayout& layout, Isa isa) {
  const SubBlocks& sub = *layout.sub;
  ByteMap map;
  if (has_int8_codes(layout)) {
    map = integer_map(sub.scale.number, -sub.scale.bias);
  } else {
    plan_.scale.code_table = keep(code_values(sub.scale));
    plan_.offset.code_table = keep(sub.min ? code_values(*sub.min) : std::vector<float>(byte_patterns, 1));
  }
  sub_codes_ = CodeUnpacker::of_sub_blocks(layout, isa, map);
  plan_.code_pitch = sub_codes_->pitch();
  plan_.offset.first_code = sub.min ? sub.count : 0;
}

const float* ScaleUnpacker::keep(std::vector<float> table) {
  return tables_.emplace_back(std::make_shared<const std::vector<float>>(std::move(table)))->data();
}

}  // namespace llmcore::cpu
