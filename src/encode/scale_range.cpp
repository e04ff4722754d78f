#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "base/error.hpp"
#include "base/float_environment.hpp"
#include "encode/factor.hpp"
#include "encode/matrix_encoder.hpp"

namespace llmcore {
namespace {

using encoding::Factor;

/// Gaussian values reach about this many times their RMS within a group.
constexpr double peak_over_rms = 2.5;
/// With fewer steps than this up to a usual scale, its rounding shows in the error.
constexpr double enough_steps = 4;

double least_step(const FieldValues& values) {
  const double nearest = values.nearest(0).value;
  return nearest > 0 ? nearest : values.nearest(0, 1).value;
}

double least_step(const Factor& factor) {
  const bool is_float = factor.code && !factor.code->number.is_integer();
  return least_step(factor.fields) * (is_float ? least_step(FieldValues(factor.code->number)) : 1);
}

bool is_wide(const NumberLayout& number) { return number.bits() > 8 || number.exponent_bits == 8; }

bool is_wide(const Factor& factor) {
  return (factor.field && is_wide(factor.field->number)) || (factor.code && is_wide(factor.code->number));
}

ScaleRange range_of(double least_value, double most, bool is_narrow) {
  const auto as_float = [](double value) { return static_cast<float>(std::min<double>(value, FLT_MAX)); };
  return {as_float(enough_steps * least_value / peak_over_rms), as_float(most), is_narrow};
}

ScaleRange range_of(const BlockLayout& layout) {
  const Levels levels = Levels::of_elements(layout, /*without_least_int8=*/true);
  const Factor scale = Factor::scale_of(layout);
  if (!layout.min) {
    const double both_sides = std::min(-levels.lowest(), levels.highest());
    const double level = both_sides > 0 ? both_sides : levels.largest_magnitude();
    return range_of(least_step(scale) * level, scale.reach() * level, !is_wide(scale));
  }
  // The offset brings the middle level to the middle of the values. The search may go well past that.
  const Factor min = Factor::min_of(layout);
  const double half = levels.spacing() * static_cast<double>(std::max<std::size_t>(levels.size(), 2) - 1) / 2;
  const double offset_reach = min.reach() * std::abs(layout.min_multiplier);
  const double most =
      std::min(scale.reach() * half, offset_reach * half / (half + levels.largest_magnitude()));
  return range_of(least_step(scale) * half, most / 2, !is_wide(scale) || !is_wide(min));
}

}  // namespace

Result<ScaleRange> scale_range(const Format& format) {
  return guarded("", [&] {
    encoding::require_encodable(format);
    if (const BlockLayout* layout = format.layout()) return range_of(*layout);
    if (const RowScaledLayout* layout = format.row_scaled()) {
      const FieldValues scales(layout->scale);
      // q8_2f's two scales have a floor of 2^-14 each.
      const double step = layout->column_field ? 0x1p-28 / enough_steps : least_step(scales);
      return range_of(127 * step, 127 * scales.highest(), false);
    }
    const FieldValues values(*format.number());
    return range_of(least_step(values) * (1 << format.number()->mantissa_bits) / enough_steps,
                    values.highest(), !is_wide(*format.number()));
  });
}

float ScaleRange::factor_for(float peak) const {
  const DefaultFloatEnvironment environment;
  if (!(peak > 0 && most > 0)) return 1;
  const float factor = std::clamp(peak / most, FLT_MIN, 0x1p127F);
  // A peak of so few bits may be a level times a scale, and a power of two keeps it one.
  const bool is_short = (std::bit_cast<std::uint32_t>(peak) & 0x1FFFFU) == 0;
  return is_short ? std::bit_cast<float>((std::bit_cast<std::uint32_t>(factor) + 0x7FFFFFU) & 0x7F800000U)
                  : factor;
}

}  // namespace llmcore
