#pragma once

// Elementary functions, lane by lane. NaN gives NaN, and no activation turns an infinity into a number.

#include "cpu/simd/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// Several registers of floats that take each step together. The functions below are long chains of dependent
/// steps, and a processor overlaps only a few such chains unless they are written side by side.
template <std::size_t count>
struct Bundle {
  F32 parts[count];

  /// Applies `step` to the matching parts of the operands, which are bundles or numbers.
  template <class Step, class... Operands>
  [[gnu::always_inline]] static Bundle of(const Step& step, const Operands&... operands) {
    Bundle result;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < count; ++i) result.parts[i] = step(part(operands, i)...);
    return result;
  }

 private:
  static F32 part(const Bundle& bundle, std::size_t i) { return bundle.parts[i]; }
  static F32 part(float number, std::size_t) { return splat(number); }
};

/// Horner's rule, from the constant term up.
template <class B, class... Rest>
[[gnu::always_inline]] inline auto polynomial(const B& x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return constant;
  } else {
    return B::of([](F32 a, F32 b, F32 c) { return fma(a, b, c); }, polynomial(x, rest...), x, constant);
  }
}

/// exp between -88 and 89, with a polynomial fitted for the least relative error.
template <class B>
[[gnu::always_inline]] inline B exp_in_range(const B& x) {
  // Adding this leaves the nearest integer in the low bits, with the bias of an exponent.
  constexpr float shifter = 0x1.8p23f + 127;
  const B shifted = polynomial(x, shifter, 1.44269504f);
  const B rest = B::of([](F32 a, F32 s) { return fma(s - shifter, splat(-0.693147181f), a); }, x, shifted);
  return B::of(
      [](F32 series, F32 s) { return series * F32(U32(s) << 23); },
      polynomial(rest, 1.0f, 0.999999702f, 0.499991477f, 0.166676372f, 0.0418979935f, 0.00829030387f),
      shifted);
}

/// Within 3e-7 + 1e-7 |x| of the true value, relatively, between -87 and 88. Zero below -87.7 and infinite
/// above 88.4.
template <class B>
[[gnu::always_inline]] inline B exp(const B& x) {
  return exp_in_range(B::of([](F32 a) { return min(splat(89), max(splat(-88), a)); }, x));
}

/// The same where no argument is positive.
template <class B>
[[gnu::always_inline]] inline B exp_up_to_one(const B& x) {
  return exp_in_range(B::of([](F32 a) { return max(splat(-88), a); }, x));
}

/// x / (1 + exp(exponent)).
template <class B>
[[gnu::always_inline]] inline B logistic_gate(const B& x, const B& exponent) {
  return B::of([](F32 a, F32 power) { return a / (1.0f + power); }, x, exp(exponent));
}

template <class B>
[[gnu::always_inline]] inline B silu(const B& x) {
  return logistic_gate(x, B::of([](F32 a) { return -a; }, x));
}

/// (1 + tanh u) / 2 is the logistic function of 2u.
template <class B>
[[gnu::always_inline]] inline B gelu_tanh(const B& x) {
  constexpr float factor = -2 * 0.797884561f;
  return logistic_gate(
      x, B::of([](F32 a) { return a * fma(a * a, splat(factor * 0.044715f), splat(factor)); }, x));
}

/// By formula 26.2.19 of Abramowitz and Stegun, the normal distribution's tail is 1 / (2 p^16) to
/// within 1.5e-7, for a polynomial p.
template <class B>
[[gnu::always_inline]] inline B gelu_erf(const B& x) {
  B power = polynomial(B::of([](F32 a) { return abs(a); }, x), 1.0f, 0.0498673470f, 0.0211410061f,
                       0.0032776263f, 0.0000380036f, 0.0000488906f, 0.0000053830f);
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) power = B::of([](F32 p) { return p * p; }, power);
  return B::of([](F32 a, F32 p) { return fma(abs(a) / p, splat(-0.5f), max(F32{}, a)); }, x, power);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
