#include "cpu/scale_unpacker.hpp"

#include <algorithm>
#include <array>

#include "cpu/dispatch.hpp"

namespace llmcore::cpu {
namespace {

const float* data_or_null(const std::vector<float>& table) { return table.empty() ? nullptr : table.data(); }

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
  std::vector<float> values(256);
  for (std::size_t bits = 0; bits < values.size(); ++bits) values[bits] = to_float(number, bits);
  return values;
}

ScaleUnpacker::Term::Term(const std::optional<Field>& block_field, const Code* sub_code, std::size_t first,
                          float multiplier)
    : first_code(first), factor(multiplier) {
  if (block_field) {
    field = FieldPlan{.byte_offset = block_field->byte_offset};
    if (block_field->number.bytes() == 1) {
      field_table = byte_values(block_field->number);
    } else {
      field->number = *plain_number(block_field->number);
    }
  }
  if (!sub_code) return;
  if (sub_code->number.is_integer()) {
    const std::int32_t sign_bit = sub_code->number.is_signed() ? 1 << (sub_code->number.bits() - 1) : 0;
    code = {.flip = sign_bit, .addend = static_cast<float>(-sign_bit - sub_code->bias)};
  } else {
    code_table = byte_values(sub_code->number);
  }
}

ScaleUnpacker::ScaleUnpacker(const BlockLayout& layout, Isa isa)
    : kernels_(&kernels<DecodeKernels>(isa)),
      block_bytes_(layout.block_bytes),
      groups_(layout.groups()),
      scale_(layout.scale, layout.sub ? &layout.sub->scale : nullptr, 0, 1) {
  if (layout.sub) sub_codes_ = CodeUnpacker::of_sub_blocks(layout, isa);
  if (!layout.min) return;
  const Code* min_code = layout.sub && layout.sub->min ? &*layout.sub->min : nullptr;
  min_.emplace(layout.min, min_code, min_code ? groups_ : 0, static_cast<float>(layout.min_multiplier));
}

std::size_t ScaleUnpacker::scratch_bytes(std::size_t count) const {
  return sub_codes_ ? sub_codes_->output_bytes(count) : 0;
}

void ScaleUnpacker::unpack(const std::byte* blocks, std::size_t count, std::byte* scratch, float* scales,
                           float* offsets) const {
  auto* sub_codes = reinterpret_cast<std::uint8_t*>(scratch);
  if (sub_codes_) sub_codes_->unpack(blocks, count, sub_codes);
  compute(scale_, blocks, count, sub_codes, scales);
  if (min_) compute(*min_, blocks, count, sub_codes, offsets);
}

void ScaleUnpacker::read_fields(const Term& term, const std::byte* blocks, std::size_t count,
                                float* values) const {
  if (!term.field) {
    std::fill_n(values, count, 1.0F);
    return;
  }
  FieldPlan plan = *term.field;
  plan.table = data_or_null(term.field_table);
  kernels_->read_fields(plan, blocks, block_bytes_, count, values);
}

void ScaleUnpacker::compute(const Term& term, const std::byte* blocks, std::size_t count,
                            const std::uint8_t* sub_codes, float* values) const {
  if (!sub_codes_) {
    read_fields(term, blocks, count, values);
    const float factor = term.factor;
    if (factor != 1) std::transform(values, values + count, values, [factor](float m) { return factor * m; });
    return;
  }
  std::array<float, max_chunk_blocks + slack_floats> fields;
  read_fields(term, blocks, count, fields.data());
  SubCodePlan plan = term.code;
  plan.table = data_or_null(term.code_table);
  const SubBlockJob job{.codes = sub_codes + term.first_code,
                        .pitch = sub_codes_->pitch(),
                        .groups = groups_,
                        .fields = fields.data(),
                        .blocks = count,
                        .factor = term.factor};
  kernels_->scale_sub_blocks(plan, job, values);
}

}  // namespace llmcore::cpu
