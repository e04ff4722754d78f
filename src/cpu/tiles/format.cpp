#include "cpu/tiles/format.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>

#include "base/arithmetic.hpp"
#include "compute/planar.hpp"
#include "cpu/decode/decoder.hpp"
#include "llmcore/quant/layouts.hpp"
#include "quant/column_map.hpp"
#include "quant/grid_formats.hpp"

namespace llmcore::cpu {
namespace {

using Kind = NumberType::Kind;

/// A slice of numbers of one byte.
BlockLayout layout_of_bytes(const NumberLayout& number) {
  return {.elements = slice_columns,
          .block_bytes = slice_columns,
          .element = {number, 0, {8, 0, {{{slice_columns, 8}}}}}};
}

void unpack_grid(const GridFormat& grid, const std::byte* row, std::size_t first, std::byte* converted) {
  auto& block = *reinterpret_cast<GridFormat::Unpacked*>(converted);
  block.scale = grid.unpack(row + first / GridFormat::elements * grid.decoder.block_bytes, block.codes,
                            block.sub_scales);
}

/// One group of what a caller's own decoder gives.
struct DecodedGroup {
  std::int8_t codes[BlockDecoder::group_elements];
  float scale;
};

void unpack_groups(const BlockDecoder& decoder, const std::byte* row, std::size_t first, std::size_t columns,
                   std::byte* converted) {
  constexpr std::size_t length = BlockDecoder::group_elements;
  std::int8_t codes[BlockDecoder::max_elements];
  float scales[BlockDecoder::max_elements / length];
  auto* group = reinterpret_cast<DecodedGroup*>(converted);
  for (std::size_t column = first; column < first + columns; column += length, ++group) {
    const std::size_t at = column % decoder.elements;
    if (at == 0 || column == first)
      decoder.unpack(row + column / decoder.elements * decoder.block_bytes, codes, scales);
    std::memcpy(group->codes, codes + at, length);
    group->scale = scales[at / length];
  }
}

}  // namespace

RowFormat::RowFormat(const Format& format, Isa isa) {
  if (format.layout()) layout_ = *format.layout();
  if (format.row_scaled()) layout_ = layout_of_bytes(numbers::signed_integer(8));
  if (format.number()) describe_plain(format, isa);
  if (format.decoder()) describe_decoder(*format.decoder());
  if (layout_) describe_layout(!format.number(), isa);
  if (format.decoder() && layout_->sub)
    tiles_.scale.group = {.kind = Kind::integer, .multiplier = 2, .bias = -1};
  if (tiles_.levels.largest == 0) rounded_ = rounded_formats(tiles_, isa);
}

std::size_t RowFormat::padded_group_columns() const { return round_up(group_columns(), least_group_columns); }

std::size_t RowFormat::padded(std::size_t column) const {
  const std::size_t length = group_columns();
  return length % least_group_columns == 0 ? column : column / length * padded_group_columns();
}

void RowFormat::describe_plain(const Format& format, Isa isa) {
  const NumberLayout& number = *format.number();
  if (number.bytes() == 1) {
    layout_ = layout_of_bytes(number);
  } else if (detail::is_field_number(number)) {
    tiles_.element = type_of(number);
  } else {
    tiles_.element = type_of(numbers::f32);
    convert_ = [decoder = Decoder(format, isa), size = number.bytes()](auto* row, auto first, auto columns,
                                                                       auto* converted) {
      decoder.decode_blocks(row + first * size, columns, reinterpret_cast<float*>(converted));
    };
  }
}

void RowFormat::describe_decoder(const BlockDecoder& decoder) {
  if (const GridFormat* grid = find_grid_format(decoder)) {
    static_assert(GridFormat::elements == strip_columns);
    layout_ = grid->unpacked_layout();
    convert_ = [grid](auto* row, auto first, auto, auto* converted) {
      unpack_grid(*grid, row, first, converted);
    };
    return;
  }
  layout_ = BlockLayout{.elements = BlockDecoder::group_elements,
                        .block_bytes = sizeof(DecodedGroup),
                        .element = detail::int8_code(0, BlockDecoder::group_elements),
                        .scale = Field{numbers::f32, offsetof(DecodedGroup, scale)}};
  convert_ = [decoder](auto... arguments) { unpack_groups(decoder, arguments...); };
}

void RowFormat::describe_layout(bool has_levels, Isa isa) {
  const BlockLayout& layout = *layout_;
  const Code& code = layout.element;
  // Planes of 1, 2, 4 or 8 bits fill their words. The layout's own are best, since they need not be moved.
  const std::uint32_t bits = code.low.bits + (code.high ? code.high->bits : 0);
  const bool keeps_planes =
      code.high && bits < 8 && std::has_single_bit(code.low.bits) && std::has_single_bit(code.high->bits);
  tiles_.low_bits = keeps_planes ? code.low.bits : bits == 7 ? 8 : std::bit_floor(bits);
  tiles_.high_bits = bits - std::min(bits, tiles_.low_bits);

  NumberType& element = tiles_.element;
  if (!layout.codebook.empty()) {
    std::vector<float>& book = tables_.emplace_back(layout.codebook.begin(), layout.codebook.end());
    book.resize(Codebook::capacity);
    element = {.kind = bits <= 4 ? Kind::small_book : Kind::book, .table = book.data()};
  } else if (element = type_of(code.number); code.number.is_integer()) {
    element.kind = Kind::integer;
    element.multiplier = static_cast<float>(layout.multiplier);
    element.bias = element.bias * element.multiplier + static_cast<float>(code.bias);
    if (bits < 8) element.flip = 0;  // The strip's plan does that.
  }
  if (has_levels) describe_levels(isa);

  // Where ggml shares the scale of an input among 256 columns, 128 share one here.
  const bool has_integer_subs = layout.sub && layout.sub->scale.number.is_integer();
  const bool has_scale = layout.scale || layout.sub;
  tiles_.input_group_slices = !has_scale ? 2 : has_integer_subs && layout.elements >= strip_columns ? 4 : 1;
  if (!has_scale) return;
  tiles_.group_columns = padded_group_columns() % slice_columns == 0 ? slice_columns : least_group_columns;
  if (layout.scale) tiles_.scale.block = type_of(layout.scale->number);
  if (layout.sub) tiles_.scale.group = type_of(layout.sub->scale.number, layout.sub->scale.bias);
  if (!layout.min) return;
  tiles_.has_minimum = true;
  tiles_.minimum_is_zero = has_zero(layout);
  tiles_.minimum = {.block = type_of(layout.min->number),
                    .factor = has_zero(layout) ? -1 : static_cast<float>(layout.min_multiplier)};
  if (layout.sub && layout.sub->min)
    tiles_.minimum.group = type_of(layout.sub->min->number, layout.sub->min->bias);
}

void RowFormat::describe_levels(Isa isa) {
  const NumberType& element = tiles_.element;
  Levels& levels = tiles_.levels;
  double zero = 0;
  if (element.kind == Kind::integer) {
    levels = {.flip = static_cast<std::uint8_t>(element.flip),
              .largest = (1 << layout_->element.number.bits()) - 1,
              .unit = element.multiplier};
    zero = double{element.bias} / element.multiplier;
  } else if (element.kind == Kind::small_book) {
    const auto found = integer_levels_of({layout_->codebook.begin(), layout_->codebook.end()});
    if (!found) return;
    levels = {.has_table = true,
              .largest = std::max<int>(1, *std::max_element(found->levels.begin(), found->levels.end())),
              .unit = found->unit};
    std::copy(found->levels.begin(), found->levels.end(), levels.table);
    zero = found->zero;
  }
  if (isa == Isa::neon && levels.largest > INT8_MAX) {  // Its dot product is of signed bytes.
    for (std::uint8_t& level : levels.table) level ^= 0x80U;
    levels.flip ^= 0x80U;
    zero -= 128;
  }
  // A larger zero could overflow the integer sums.
  if (zero == std::trunc(zero) && std::abs(zero) <= UINT8_MAX) {
    levels.zero = static_cast<std::int32_t>(zero);
  } else {
    levels.remainder = static_cast<float>(-zero * levels.unit);
  }
}

NumberType RowFormat::type_of(const NumberLayout& number, std::int32_t bias) {
  if (number == numbers::f16) return {.kind = Kind::f16};
  if (number == numbers::bf16) return {.kind = Kind::bf16};
  if (number == numbers::f32) return {.kind = Kind::f32};
  if (number.is_integer()) {
    const std::int32_t half = number.is_signed() ? 1 << (number.bits() - 1) : 0;
    if (half == 0 && bias == 0) return {.kind = Kind::natural};
    return {.kind = Kind::integer,
            .flip = static_cast<std::uint32_t>(half),
            .bias = static_cast<float>(bias + half)};
  }
  const std::uint32_t last = (1U << (number.exponent_bits + number.mantissa_bits)) - 1;
  const auto exponent_bias =
      static_cast<std::uint32_t>(number.exponent_bias.value_or((1 << (number.exponent_bits - 1)) - 1));
  const bool zero_is_nan = number.top == TopExponent::minus_zero_is_nan;
  return {.kind = Kind::byte_float,
          .table = tables_.emplace_back(byte_values(number)).data(),
          .mantissa_bits = number.mantissa_bits,
          .exponent_bias = exponent_bias,
          .sign_bit = number.is_signed() ? last + 1 : 0,
          .magnitude_mask = last,
          .least = number.mantissa_bits == 0 ? exponent_bias - 126
                   : zero_is_nan             ? 1
                                             : 0,
          .most = last - (number.top == TopExponent::ieee ? 1U << number.mantissa_bits : 1)};
}

}  // namespace llmcore::cpu
