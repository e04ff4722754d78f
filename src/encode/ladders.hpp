#pragma once

// Rounding to the values of a `Ladder`, in each lane of a vector. Only for search.simd.cpp.

#include "cpu/simd/vector.hpp"
#include "encode/search_plan.hpp"

namespace llmcore::cpu::LLMCORE_ISA::search {

using namespace encoding;

inline constexpr float infinity = __builtin_inff();

/// NaN becomes `least`.
template <class Vector, class T>
inline Vector clamped(Vector value, T least, T most) {
  return min(max(value, broadcast<Vector>(least)), broadcast<Vector>(most));
}

inline bool any(I32 mask) {
  return reduce(mask, [](auto a, auto b) { return a | b; }) != 0;
}

/// The nearest whole number, up to 2^22.
inline F32 whole(F32 value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

/// 0 for 0.
inline F32 reciprocal(F32 value) { return value == 0 ? F32{} : 1 / value; }

inline I32 floating_index(const Ladder& ladder, F32 value) {
  const F32 magnitude = abs(value);
  const int dropped = 23 - ladder.mantissa_bits;
  const I32 normal = I32((U32(magnitude) + (1U << dropped >> 1)) >> dropped) - ladder.rebias;
  const I32 subnormal = round_to_int(min(magnitude, splat(ladder.least_normal)) * (1 / ladder.step));
  const I32 index = magnitude < ladder.least_normal ? subnormal : normal;
  return clamped(value < 0 ? -index : index, ladder.least, ladder.most);
}

inline F32 floating_value(const Ladder& ladder, I32 index) {
  const I32 bits = index < 0 ? -index : index;
  const F32 subnormal = to_float(bits) * ladder.step;
  const F32 normal = F32(U32(bits + ladder.rebias) << (23 - ladder.mantissa_bits));
  const F32 magnitude = subnormal < ladder.least_normal ? subnormal : normal;
  return index < 0 ? -magnitude : magnitude;
}

// These three serve scales and minimums, whose ladders are even or floating.

inline I32 index_of(const Ladder& ladder, F32 value) {
  if (ladder.kind == Ladder::Kind::floating) return floating_index(ladder, value);
  return round_to_int(clamped((value - ladder.base) * (1 / ladder.step), ladder.least, ladder.most));
}

inline F32 value_at(const Ladder& ladder, I32 index) {
  if (ladder.kind == Ladder::Kind::floating) return floating_value(ladder, index);
  return ladder.base + to_float(index) * ladder.step;
}

inline U32 bits_at(const Ladder& ladder, I32 index) {
  if (ladder.kind == Ladder::Kind::floating) return index < 0 ? U32(-index) | ladder.sign_bit : U32(index);
  return U32(ladder.base_bits + index * ladder.bits_step);
}

/// The index that is `steps` further from zero, for values with the sign of `side`.
inline I32 stepped(const Ladder& ladder, I32 index, int steps, F32 side) {
  return clamped(side < 0 ? index - steps : index + steps, ladder.least, ladder.most);
}

// The elements' ladder has a type for each kind, since the inner loops round to it. `nearest` gives the
// position of the level nearest to a position, and `bits` that level's code. `on_grid` is `nearest` for
// positions that may lie on a level which the search leaves out.

struct EvenLevels {
  Ladder ladder;

  F32 nearest(F32 position) const { return whole(clamped(position, ladder.least, ladder.most)); }
  F32 on_grid(F32 position) const { return whole(position); }
  U32 bits(F32 position) const { return bits_at(ladder, round_to_int(nearest(position))); }
};

struct FloatingLevels {
  Ladder ladder;
  float gauge;

  I32 index(F32 position) const { return floating_index(ladder, position * gauge); }
  F32 nearest(F32 position) const { return floating_value(ladder, index(position)) * (1 / gauge); }
  F32 on_grid(F32 position) const { return nearest(position); }
  U32 bits(F32 position) const { return bits_at(ladder, index(position)); }
};

/// A short list fits in a register.
template <bool is_short>
struct ListedLevels {
  Ladder ladder;

  static F32 look_up(const float* table, I32 indices) {
    if constexpr (is_short) return lookup_16_floats(table, indices);
    F32 found{};
    for (std::size_t lane = 0; lane < lanes; ++lane) found[lane] = table[indices[lane]];
    return found;
  }
  [[gnu::always_inline]] I32 index(F32 position) const {
    const std::int32_t half = is_short ? 8 : ladder.length / 2;
    I32 below = (position > ladder.bounds[half - 1]) & half;
#pragma GCC unroll 3
    for (std::int32_t step = half / 2; step > 0; step /= 2)
      below = position > look_up(ladder.bounds + step - 1, below) ? below + step : below;
    return below;
  }
  [[gnu::always_inline]] F32 nearest(F32 position) const { return look_up(ladder.values, index(position)); }
  F32 on_grid(F32 position) const { return nearest(position); }
  U32 bits(F32 position) const { return U32(round_to_int(look_up(ladder.bits, index(position)))); }
};

/// Calls `body` with the levels of the plan's elements.
template <class Body>
inline auto with_levels(const SearchPlan& plan, Body body) {
  if (plan.element.kind == Ladder::Kind::even) return body(EvenLevels{plan.element});
  if (plan.element.kind == Ladder::Kind::floating) return body(FloatingLevels{plan.element, plan.gauge});
  if (plan.element.length == 16) return body(ListedLevels<true>{plan.element});
  return body(ListedLevels<false>{plan.element});
}

}  // namespace llmcore::cpu::LLMCORE_ISA::search
