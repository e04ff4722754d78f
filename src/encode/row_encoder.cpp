#include "encode/row_encoder.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "llmcore/quant/block_parts.hpp"
#include "llmcore/quant/layouts.hpp"

namespace llmcore::encoding {
namespace {

/// q8_2f sums its squares in runs of this many rows, which fixes the last bit of the column field.
constexpr std::size_t survey_run = 256;

float least_normal(const NumberLayout& number) { return number == numbers::f16 ? 0x1p-14F : FLT_MIN; }

Stored fitting_scale(const NumberLayout& number, float scale) {
  if (const auto stored = FieldValues(number).fitting(scale)) return *stored;
  fail(ErrorCode::invalid_argument, "the scale {:g} does not fit {}", scale, number_name(number));
}

float nearest_int8(float value) {
  constexpr float no_fraction = 0x1.8p23F;  // Adding it rounds to nearest, ties to even.
  return (std::clamp(value, -127.0F, 127.0F) + no_fraction) - no_fraction;
}

/// A row is like one block of this layout, of any length.
BlockLayout block_like(const RowScaledLayout& layout) {
  BlockLayout block = layouts::q8_0;
  block.scale->number = layout.scale;
  return block;
}

}  // namespace

RowEncoder::RowEncoder(const RowScaledLayout& layout, std::size_t columns)
    : layout_(layout),
      as_block_(block_like(layout)),
      exact_(as_block_),
      squares_(layout.column_field ? columns : 0),
      run_squares_(squares_),
      field_(columns, 1) {}

void RowEncoder::survey(std::span<const float> row) {
  for (std::size_t i = 0; i < row.size(); ++i) run_squares_[i] += double{row[i]} * row[i];
  if (++surveyed_rows_ % survey_run != 0) return;
  for (std::size_t i = 0; i < row.size(); ++i) squares_[i] += std::exchange(run_squares_[i], 0);
}

void RowEncoder::end_survey() {
  const auto rows = static_cast<double>(std::max<std::size_t>(surveyed_rows_, 1));
  for (std::size_t i = 0; i < squares_.size(); ++i) {
    const auto root = static_cast<float>(std::sqrt((squares_[i] + run_squares_[i]) / rows));
    try {
      const Stored scale = fitting_scale(numbers::f16, std::max(root, least_normal(numbers::f16)));
      field_[i] = scale.value;
      field_bits_.push_back(static_cast<std::uint16_t>(scale.bits));
    } catch (const Failure&) {
      fail(current_error(formatted("column {}", i)));
    }
  }
}

Stored RowEncoder::scale_for(float peak) const {
  const float wish = peak / 127;
  const float normal = least_normal(layout_.scale);
  // q8_2f's bytes are specified, with this floor.
  if (wish >= normal || layout_.column_field) return fitting_scale(layout_.scale, std::max(wish, normal));
  // Subnormal scales are so far apart that rounding down would cut off the largest values.
  const FieldValues scales(layout_.scale);
  const Stored nearest = scales.nearest(wish);
  return nearest.value > 0 && 127.5 * nearest.value >= peak ? nearest : scales.nearest(wish, 1);
}

void RowEncoder::encode(std::span<const float> row, std::byte* codes, std::byte* scale) const {
  float peak = 0;
  for (std::size_t i = 0; i < row.size(); ++i) peak = std::max(peak, std::abs(row[i] / field_[i]));
  Stored stored = scale_for(peak);
  if (!detail::is_finite(127 * stored.value)) {
    fail(ErrorCode::invalid_argument, "the scale {:g} does not fit: a value would decode as infinite",
         stored.value);
  }
  double error = 0;
  for (std::size_t i = 0; i < row.size(); ++i) {
    const float code = nearest_int8(row[i] / field_[i] / stored.value);
    const double difference = row[i] - code * stored.value;
    codes[i] = static_cast<std::byte>(static_cast<int>(code));
    error += difference * difference;
  }
  if (BlockBits bits(as_block_); !layout_.column_field && error > 0 && exact_.improve(row, error, bits)) {
    stored.bits = bits[BlockPart::Role::scale][0];
    const auto elements = bits[BlockPart::Role::element];
    std::transform(elements.begin(), elements.end(), codes,
                   [](std::uint32_t code) { return static_cast<std::byte>(code); });
  }
  std::memcpy(scale, &stored.bits, layout_.scale.bytes());
}

}  // namespace llmcore::encoding
