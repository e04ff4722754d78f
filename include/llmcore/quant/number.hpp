#pragma once

// Stored numbers and their conversion to F32. Everything here works on bits, so the results do not depend on
// -ffast-math or on the processor's flush-to-zero mode.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace llmcore {

/// How a number stores its sign.
enum class Sign : std::uint8_t { none, sign_bit, twos_complement };

/// What the largest exponent of a floating-point number means.
enum class TopExponent : std::uint8_t {
  ieee,          ///< Infinity if the mantissa is zero, otherwise NaN.
  finite,        ///< An exponent like any other.
  last_is_nan,   ///< Finite, but all ones in exponent and mantissa is NaN.
  last_is_zero,  ///< Finite, but all ones in exponent and mantissa, with nothing set above them, is zero.
  minus_zero_is_nan,  ///< Finite, and the sign bit alone is NaN.
};

/// The bits of a number, lowest first: mantissa, exponent, sign. An integer has no exponent bits.
struct NumberLayout {
  Sign sign = Sign::none;
  std::uint8_t exponent_bits = 0;
  std::uint8_t mantissa_bits = 0;
  /// If absent, IEEE's `2^(exponent_bits - 1) - 1`.
  std::optional<std::int16_t> exponent_bias{};
  TopExponent top = TopExponent::ieee;

  constexpr bool is_integer() const { return exponent_bits == 0; }
  constexpr bool is_signed() const { return sign != Sign::none; }
  constexpr unsigned bits() const { return (is_signed() ? 1U : 0U) + exponent_bits + mantissa_bits; }
  /// The whole bytes that the number takes when it is stored alone.
  constexpr std::size_t bytes() const { return (bits() + 7) / 8; }
  constexpr bool operator==(const NumberLayout&) const = default;
};

namespace numbers {

constexpr NumberLayout unsigned_integer(unsigned bits) {
  return {Sign::none, 0, static_cast<std::uint8_t>(bits)};
}
constexpr NumberLayout signed_integer(unsigned bits) {
  return {Sign::twos_complement, 0, static_cast<std::uint8_t>(bits - 1)};
}

inline constexpr NumberLayout f64{Sign::sign_bit, 11, 52};
inline constexpr NumberLayout f32{Sign::sign_bit, 8, 23};
inline constexpr NumberLayout f16{Sign::sign_bit, 5, 10};
inline constexpr NumberLayout bf16{Sign::sign_bit, 8, 7};
/// The OCP's FP8, from -448 to 448. 0x7F and 0xFF are NaN.
inline constexpr NumberLayout e4m3{Sign::sign_bit, 4, 3, {}, TopExponent::last_is_nan};
/// The OCP's other FP8: the high byte of an F16.
inline constexpr NumberLayout e5m2{Sign::sign_bit, 5, 2};
/// AMD's two FP8s, up to 240 and 57344. 0x80 is NaN.
inline constexpr NumberLayout e4m3_fnuz{Sign::sign_bit, 4, 3, 8, TopExponent::minus_zero_is_nan};
inline constexpr NumberLayout e5m2_fnuz{Sign::sign_bit, 5, 2, 16, TopExponent::minus_zero_is_nan};
/// The OCP's power of two, `2^(e - 127)`. 255 is NaN.
inline constexpr NumberLayout e8m0{Sign::none, 8, 0, {}, TopExponent::last_is_nan};
/// ggml's MXFP4 scale: `2^(e - 128)`, for 255 too.
inline constexpr NumberLayout e8m0_half{Sign::none, 8, 0, 128, TopExponent::finite};
/// ggml's NVFP4 scale: half of an E4M3 whose sign bit is ignored. The byte 0x7F is 0.
inline constexpr NumberLayout ue4m3_half{Sign::none, 4, 3, 8, TopExponent::last_is_zero};

}  // namespace numbers

/// Exact, subnormals included.
constexpr float f16_to_float(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFFU;
  std::uint32_t wide = (magnitude << 13) + (112U << 23);
  if (magnitude >= 0x7C00U) wide |= 0x7F800000U;
  if (magnitude < 0x0400U) wide = std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
}

constexpr float bf16_to_float(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

namespace detail {

/// False for infinities and NaNs.
constexpr bool is_finite(float value) {
  return (std::bit_cast<std::uint32_t>(value) & 0x7F800000U) != 0x7F800000U;
}

/// The integer in the low `number.bits()` of `bits`, with its sign extended.
constexpr std::int64_t to_integer(const NumberLayout& number, std::uint64_t bits) {
  const unsigned spare = 64 - number.bits();
  bits <<= spare;
  return number.is_signed() ? static_cast<std::int64_t>(bits) >> spare
                            : static_cast<std::int64_t>(bits >> spare);
}

/// `value / 2^shift` to the nearest integer, ties to even. `shift` is 1 to 31.
constexpr std::uint32_t shift_rounding(std::uint32_t value, unsigned shift) {
  return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

/// The F32 bits of `significand * 2^power`, which must be representable.
constexpr std::uint32_t float_bits(std::uint32_t significand, int power) {
  if (significand == 0) return 0;
  const int lead = 31 - std::countl_zero(significand);
  if (lead + power < -126) return significand << (power + 149);
  return (static_cast<std::uint32_t>(lead + power + 126) << 23) + (significand << (23 - lead));
}

constexpr float small_float(const NumberLayout& number, std::uint32_t bits) {
  const unsigned width = number.exponent_bits + number.mantissa_bits;
  const std::uint32_t last = (1U << width) - 1;
  const std::uint32_t one = 1U << number.mantissa_bits;
  const std::uint32_t sign = number.is_signed() ? (bits >> width & 1) << 31 : 0;
  const std::uint32_t magnitude = bits & last;
  const std::uint32_t mantissa = bits & (one - 1);
  if (number.top == TopExponent::last_is_zero && bits == last) return 0;
  if ((number.top == TopExponent::last_is_nan && magnitude == last) ||
      (number.top == TopExponent::minus_zero_is_nan && sign != 0 && magnitude == 0)) {
    return std::bit_cast<float>(0x7FC00000U);
  }
  if (number.top == TopExponent::ieee && magnitude > last - one) {
    return std::bit_cast<float>(sign | (mantissa == 0 ? 0x7F800000U : 0x7FC00000U));
  }
  const int exponent = static_cast<int>(magnitude >> number.mantissa_bits);
  const int power =
      -number.exponent_bias.value_or((1 << (number.exponent_bits - 1)) - 1) - number.mantissa_bits;
  const bool subnormal = exponent == 0 && number.mantissa_bits > 0;
  return std::bit_cast<float>(
      sign | (subnormal ? float_bits(mantissa, power + 1) : float_bits(one | mantissa, power + exponent)));
}

}  // namespace detail

/// Rounds to nearest, ties to even. From 65520 up the result is infinite.
constexpr std::uint16_t float_to_f16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  const std::uint32_t exponent = magnitude >> 23;
  std::uint32_t half = 0;
  if (exponent >= 143) {
    half = magnitude > 0x7F800000U ? 0x7E00U : 0x7C00U;
  } else if (exponent >= 113) {
    half = detail::shift_rounding(magnitude - (112U << 23), 13);
  } else if (exponent >= 102) {
    half = detail::shift_rounding((magnitude & 0x7FFFFFU) | 0x800000U, 126 - exponent);
  }
  return static_cast<std::uint16_t>(half | (bits >> 16 & 0x8000U));
}

/// Rounds to nearest, ties to even.
constexpr std::uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const bool nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return static_cast<std::uint16_t>(nan ? bits >> 16 | 0x40U : detail::shift_rounding(bits, 16));
}

/// The value of `bits`, for any layout in `numbers`. Exact, except that F64 and wide integers are rounded.
constexpr float to_float(const NumberLayout& number, std::uint64_t bits) {
  if (number == numbers::unsigned_integer(64)) return static_cast<float>(bits);
  if (number.is_integer()) return static_cast<float>(detail::to_integer(number, bits));
  if (number == numbers::f16) return f16_to_float(static_cast<std::uint16_t>(bits));
  if (number == numbers::bf16) return bf16_to_float(static_cast<std::uint16_t>(bits));
  if (number == numbers::f32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  if (number == numbers::f64) return static_cast<float>(std::bit_cast<double>(bits));
  return detail::small_float(number, static_cast<std::uint32_t>(bits));
}

/// The value of the little-endian number at `bytes`, which may have any alignment.
constexpr float read_number(const NumberLayout& number, const std::byte* bytes) {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < number.bytes(); ++i) bits |= static_cast<std::uint64_t>(bytes[i]) << (8 * i);
  return to_float(number, bits);
}

}  // namespace llmcore
