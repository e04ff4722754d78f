#pragma once

// Elementary functions, lane by lane. NaN gives NaN, and no activation turns an infinity into a number.

#include "cpu/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// Horner's rule, from the constant term up.
template <class... Rest>
[[gnu::always_inline]] inline F32 polynomial(F32 x, float constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(constant);
  } else {
    return fma(polynomial(x, rest...), x, splat(constant));
  }
}

/// Within 3e-7 of the true value, relatively, between -87 and 88. Zero below -87.7 and infinite above 88.4.
[[gnu::always_inline]] inline F32 exp(F32 x) {
  x = min(splat(89), max(splat(-88), x));
  // After this addition the low bits hold the nearest integer, with the bias of an exponent.
  constexpr float shifter = 0x1.8p23f + 127;
  const F32 shifted = fma(x, splat(1.44269504f), splat(shifter));
  const F32 power = shifted - shifter;
  // ln 2 in two parts, the first so short that its product is exact.
  const F32 rest = fma(power, splat(2.12194440e-4f), fma(power, splat(-0.693359375f), x));
  return polynomial(rest, 1.0f, 1.0f, 1.0f / 2, 1.0f / 6, 1.0f / 24, 1.0f / 120, 1.0f / 720) *
         F32(U32(shifted) << 23);
}

[[gnu::always_inline]] inline F32 silu(F32 x) { return x / (1.0f + exp(-x)); }

/// (1 + tanh u) / 2 is the logistic function of 2u.
[[gnu::always_inline]] inline F32 gelu_tanh(F32 x) {
  constexpr float factor = -2 * 0.797884561f;
  return x / (1.0f + exp(x * polynomial(x * x, factor, factor * 0.044715f)));
}

/// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, good to 7.5e-8.
[[gnu::always_inline]] inline F32 gelu_erf(F32 x) {
  constexpr float density = 0.398942280f;
  const F32 t = 1.0f / polynomial(abs(x), 1.0f, 0.2316419f);
  const F32 tail = exp(x * x * -0.5f) * t *
                   polynomial(t, density * 0.319381530f, density * -0.356563782f, density * 1.781477937f,
                              density * -1.821255978f, density * 1.330274429f);
  return x * (x < 0 ? tail : 1.0f - tail);
}

}  // namespace llmcore::cpu::LLMCORE_ISA
