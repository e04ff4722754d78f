#pragma once

// The search for the scale and offset with which a code's levels best match a group of values. Each lane of a
// vector has a group of its own. Only for search.simd.cpp.

#include "encode/ladders.hpp"

namespace llmcore::cpu::LLMCORE_ISA::search {

/// A value is `(position + origin) * unit + offset`.
struct Line {
  F32 unit{};
  F32 offset{};
};

struct Fit {
  Line line{};
  /// The weighted sum of squared errors.
  F32 error{};
  /// The error grows by this times the square of a change in `unit`, if the offset makes up for the change
  /// times `mean_level`.
  F32 stiffness{};
  F32 mean_level{};
};

inline void keep_better(Fit& best, const Fit& other) {
  const I32 better = other.error < best.error;
  best = {{better ? other.line.unit : best.line.unit, better ? other.line.offset : best.line.offset},
          better ? other.error : best.error,
          better ? other.stiffness : best.stiffness,
          better ? other.mean_level : best.mean_level};
}

/// Values of at most 4 in magnitude, with a weight for the error of each.
class Group {
 public:
  /// A search that `is_brief` makes about half of the trials.
  Group(const SearchPlan& plan, const F32* values, const F32* weights, bool is_brief)
      : plan_(plan),
        is_brief_(is_brief),
        values_(values),
        weights_(weights),
        least_(values[0]),
        most_(values[0]) {
    for (std::size_t i = 0; i < plan.group_elements; ++i) {
      least_ = min(least_, values[i]);
      most_ = max(most_, values[i]);
      weight_ += weights[i];
    }
    inverse_weight_ = 1 / weight_;
  }

  const F32* values() const { return values_; }
  F32 weight() const { return weight_; }

  /// The error if each value takes its nearest level on the line.
  F32 error_on(Line line) const {
    return with_levels(plan_, [&](auto levels) { return measure<true>(levels, line).rr; });
  }

  /// The line through zero with the least scale whose levels reach every value, on the sides of zero that
  /// they have.
  Line covering(const Attempt& signs) const { return {covering_units(F32{}, signs).first}; }

  /// The line on which the values pass the lowest and the highest level by so many spacings.
  Line spanning(bool positive, float below = 0, float above = 0) const {
    const float first = plan_.lowest - below * plan_.spacing;
    const float last = plan_.highest + above * plan_.spacing;
    const F32 unit = (most_ - least_) * (last > first ? (positive ? 1 : -1) / (last - first) : 0);
    return {unit, (positive ? least_ : most_) - (first + plan_.origin) * unit};
  }

  /// Searches for the scale that goes with `offset`.
  Fit fit_scale(F32 offset, const Attempt& signs) const {
    // Each trial stretches the values until their range passes that of the levels by so many spacings.
    static constexpr float overshoots[] = {0, 0.5F, -0.5F, 1, 0.25F, -0.25F, 0.75F, -0.9F};
    static constexpr float far_overshoots[] = {1.3F, 1.6F, 2, 2.5F};
    static constexpr float other_sign[] = {0, 0.5F, -0.5F, 1};
    static constexpr float nudges[] = {0, 0.12F, -0.12F, 0.35F};
    const float steps = max((plan_.highest - plan_.lowest) / plan_.spacing, 1.0F);
    Fit best{{F32{}, offset}, error_on({F32{}, offset})};
    const auto try_around = [&]<std::size_t count>(F32 unit, const float(&trials)[count]) {
      for (std::size_t i = 0; i < (is_brief_ ? count / 2 : count); ++i)
        keep_better(best, refit({unit * (steps / (steps + trials[i])), offset}, false));
    };
    const Units units = covering_units(offset, signs);
    try_around(units.first, overshoots);
    // Among many levels, cutting off the largest value gains less than it loses.
    if (steps < (is_brief_ ? 8 : 64)) try_around(units.first, far_overshoots);
    const bool is_own_mirror =
        plan_.element.kind != Ladder::Kind::listed && plan_.lowest + plan_.highest == -2 * plan_.origin;
    if (signs.positive && signs.negative && !is_own_mirror) try_around(units.second, other_sign);
    try_around(best.line.unit, nudges);
    return best;
  }

  /// Searches for a scale of one sign, and for the offset.
  Fit fit_line(bool positive) const {
    static constexpr float overshoots[] = {0, 0.3F, -0.3F, 0.65F};
    Fit best{spanning(positive), splat(infinity)};
    for (std::size_t below = 0; below < 4; ++below) {
      for (std::size_t above = 0; above < 4; ++above) {
        if (is_brief_ && below + above > 2) continue;
        keep_better(best, refit(spanning(positive, overshoots[below], overshoots[above]), true));
      }
    }
    for (int pass = 0; pass < 2; ++pass) keep_better(best, refit(best.line, true));
    return best;
  }

  /// Of the lanes in `wanted`, those whose values all lie near the levels of some line. `ratios` is scratch
  /// for as many vectors as there are values.
  I32 lies_on_grid(I32 wanted, F32* ratios) const {
    const F32 peak = -least_ > most_ ? least_ : most_;
    const F32 start = plan_.min_multiplier != 0 ? least_ : F32{};
    const F32 range = (plan_.min_multiplier != 0 ? most_ : peak) - start;
    const F32 inverse = reciprocal(range);
    for (std::size_t i = 0; i < plan_.group_elements; ++i) ratios[i] = (values_[i] - start) * inverse;
    const F32 slack = abs(peak * inverse) * plan_.tolerance.of_peak;
    const F32 most_slack = splat(plan_.tolerance.of_spacing * plan_.spacing);
    return with_levels(plan_, [&](auto levels) {
      I32 found = wanted & (range == 0);
      for (const Anchor* anchor = plan_.anchors; anchor != plan_.anchors + plan_.anchor_count; ++anchor) {
        const float span = anchor->high - anchor->low;
        const F32 tolerance = min(slack * __builtin_fabsf(span), most_slack);
        const auto is_near = [&](std::size_t i) {
          const F32 position = ratios[i] * span + anchor->low;
          return abs(position - levels.on_grid(position)) <= tolerance;
        };
        // Nearly every anchor fails on its first few values.
        I32 alive = wanted & ~found;
        const std::size_t last = plan_.group_elements - 1;
        for (std::size_t i = 0; i <= last; i += 3) {
          alive &= is_near(i) & is_near(min(i + 1, last)) & is_near(min(i + 2, last));
          if (!any(alive)) break;
        }
        found |= alive;
      }
      return found;
    });
  }

 private:
  /// Weighted sums over the values of products of `p`, the nearest position, and `r`, the error there.
  struct Moments {
    F32 rr{}, rp{}, pp{}, r{}, p{};
  };

  /// For the sign that needs the smaller scale, and for the other.
  struct Units {
    F32 first, second;
  };

  Units covering_units(F32 offset, const Attempt& signs) const {
    const float lowest = plan_.lowest + plan_.origin;
    const float highest = plan_.highest + plan_.origin;
    const auto needed = [&](F32 low, F32 high) {
      return max(max(high * (highest > 0 ? 1 / highest : 0), low * (lowest < 0 ? 1 / lowest : 0)), F32{});
    };
    const F32 up = signs.positive ? needed(least_ - offset, most_ - offset) : F32{};
    const F32 down = signs.negative ? -needed(offset - most_, offset - least_) : F32{};
    const I32 is_down = (up == 0) | ((down != 0) & (-down < up));
    return {is_down ? down : up, is_down ? up : down};
  }

  /// Unless the line `is_shifted`, position 0 is the value 0, and `r` and `p` are not summed.
  template <bool is_shifted, class Levels>
  [[gnu::always_inline]] Moments measure(const Levels levels, Line line) const {
    const F32 base = line.offset + plan_.origin * line.unit;
    const F32 inverse = reciprocal(line.unit);
    Moments sums;
    for (std::size_t i = 0; i < plan_.group_elements; ++i) {
      const F32 value = is_shifted ? values_[i] - base : values_[i];
      const F32 position = levels.nearest(value * inverse);
      const F32 error = value - position * line.unit;
      const F32 weighted_error = weights_[i] * error;
      const F32 weighted_position = weights_[i] * position;
      sums.rr += weighted_error * error;
      sums.rp += weighted_error * position;
      sums.pp += weighted_position * position;
      if (is_shifted) sums.r += weighted_error;
      if (is_shifted) sums.p += weighted_position;
    }
    return sums;
  }

  /// Gives each value its nearest level on the line, and then finds the least-squares line for those levels.
  Fit refit(Line line, bool free_offset) const {
    const float origin = plan_.origin;
    const bool is_shifted = plan_.min_multiplier != 0 || origin != 0;
    const Moments sums = with_levels(plan_, [&](auto levels) {
      return is_shifted ? measure<true>(levels, line) : measure<false>(levels, line);
    });
    // The line turns about this position: the mean one, or the one at which it meets the fixed offset.
    const F32 share = free_offset ? inverse_weight_ : F32{};
    const F32 pivot = free_offset ? sums.p * share : splat(-origin);
    const F32 spread = sums.pp - pivot * (2 * sums.p - pivot * weight_);
    const F32 together = sums.rp - pivot * sums.r;
    const F32 turn = together / spread;
    // The scale keeps its sign, which may be the only one allowed.
    const I32 is_usable = (spread > 1e-5F * sums.pp) & ((line.unit + turn) * line.unit > 0);
    const F32 change = is_usable ? turn : F32{};
    const F32 lift = sums.r * share;
    return {{line.unit + change, line.offset + lift - change * (pivot + origin)},
            max(sums.rr - lift * sums.r - change * together, F32{}),
            max(spread, F32{}),
            pivot + origin};
  }

  const SearchPlan& plan_;
  bool is_brief_;
  const F32* values_;
  const F32* weights_;
  F32 least_;
  F32 most_;
  F32 weight_{};
  F32 inverse_weight_{};
};

}  // namespace llmcore::cpu::LLMCORE_ISA::search
