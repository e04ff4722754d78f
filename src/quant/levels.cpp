#include "quant/levels.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "llmcore/quant/walker.hpp"

namespace llmcore {
namespace {

/// The bits of infinity in F16, BF16 or F32. Those of the largest finite value are one less.
std::uint32_t infinity_bits(const NumberLayout& number) {
  return ((1U << number.exponent_bits) - 1) << number.mantissa_bits;
}

std::uint32_t rounded_bits(const NumberLayout& number, float value) {
  if (number == numbers::f16) return float_to_f16(value);
  return number == numbers::bf16 ? float_to_bf16(value) : std::bit_cast<std::uint32_t>(value);
}

}  // namespace

Levels::Levels(std::vector<Stored> levels) : levels_(std::move(levels)) {
  std::erase_if(levels_, [](const Stored& level) { return !detail::is_finite(level.value); });
  std::sort(levels_.begin(), levels_.end(), [](const Stored& a, const Stored& b) {
    return a.value != b.value ? a.value < b.value : a.bits < b.bits;
  });
  const auto same = [](const Stored& a, const Stored& b) { return a.value == b.value; };
  levels_.erase(std::unique(levels_.begin(), levels_.end(), same), levels_.end());
  if (size() > 1) spacing_ = (highest() - lowest()) / static_cast<double>(size() - 1);
  inverse_spacing_ = 1 / spacing_;
  for (std::size_t i = 1; i < size(); ++i)
    is_even_ &= double{levels_[i].value} - levels_[i - 1].value == spacing_;
}

Levels Levels::of_code(const Code& code) {
  std::vector<Stored> levels;
  for (std::uint32_t bits = 0; bits < 1U << code.number.bits(); ++bits)
    levels.push_back({detail::code_value(code, bits), bits});
  return Levels(std::move(levels));
}

Levels Levels::of_elements(const BlockLayout& layout, bool without_least_int8) {
  const Code& code = layout.element;
  const bool plain_int8 =
      code.number == numbers::signed_integer(8) && code.bias == 0 && layout.codebook.empty();
  std::vector<Stored> levels;
  for (std::uint32_t bits = 0; bits < 1U << code.number.bits(); ++bits) {
    if (!(plain_int8 && without_least_int8) || bits != 0x80)
      levels.push_back({element_value(layout, bits), bits});
  }
  return Levels(std::move(levels));
}

std::size_t Levels::nearest(double value) const {
  const auto is_below = [&](const Stored& level) { return level.value < value; };
  const auto last = static_cast<double>(size() - 1);
  const auto above =
      is_even_ ? levels_.begin() + static_cast<std::ptrdiff_t>(std::min(
                                       last, std::max(0.0, (value - lowest()) * inverse_spacing_ + 1)))
               : std::partition_point(levels_.begin(), levels_.end() - 1, is_below);
  const auto index = static_cast<std::size_t>(above - levels_.begin());
  if (index == 0) return 0;
  const double middle = (double{above[-1].value} + above->value) / 2;
  return value < middle || (value == middle && above->bits % 2 != 0) ? index - 1 : index;
}

FieldValues::FieldValues(const NumberLayout& number)
    : has_minus_zero_(number.sign == Sign::sign_bit && number.top != TopExponent::minus_zero_is_nan) {
  if (number.bits() > 8) {
    wide_ = number;
  } else {
    levels_ = Levels::of_code({number});
  }
}

double FieldValues::highest() const {
  return wide_ ? to_float(*wide_, infinity_bits(*wide_) - 1) : levels_.highest();
}

Stored FieldValues::nearest(double value, int step) const {
  if (!wide_) {
    const auto index = static_cast<std::ptrdiff_t>(levels_.nearest(value)) + step;
    return levels_[std::clamp<std::ptrdiff_t>(index, 0, levels_.size() - 1)];
  }
  const auto magnitude = static_cast<float>(std::min<double>(std::abs(value), FLT_MAX));
  const std::int64_t moved = std::int64_t{rounded_bits(*wide_, magnitude)} + step;
  const std::uint32_t sign = std::signbit(value) ? 1U << (wide_->bits() - 1) : 0;
  const auto bits =
      sign | static_cast<std::uint32_t>(std::clamp<std::int64_t>(moved, 0, infinity_bits(*wide_) - 1));
  return {to_float(*wide_, bits), bits};
}

std::optional<Stored> FieldValues::fitting(float value) const {
  if (!detail::is_finite(value)) return std::nullopt;
  if (wide_) {
    const std::uint32_t bits = rounded_bits(*wide_, value);
    const float stored = to_float(*wide_, bits);
    return detail::is_finite(stored) ? std::optional(Stored{stored, bits}) : std::nullopt;
  }
  const double slack = (levels_.highest() - nearest(levels_.highest(), -1).value) / 2;
  const double least = levels_.lowest() < 0 ? levels_.lowest() - slack : 0;
  if (value < least || value > levels_.highest() + slack) return std::nullopt;
  const bool minus_zero = value == 0 && std::signbit(value) && has_minus_zero_;
  return minus_zero ? Stored{value, 0x80} : nearest(value);
}

}  // namespace llmcore
