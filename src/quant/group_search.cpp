#include "quant/group_search.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace llmcore {
namespace {

constexpr std::size_t lanes = 4;
constexpr std::size_t most_steps = 16;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Each trial stretches the values until their range passes that of the levels by this many spacings. The
/// first is 0, so that values which the levels can hold exactly are found.
constexpr float overshoots[][lanes] = {
    {0, 0.5F, -0.5F, 1}, {0.25F, -0.25F, 0.75F, -0.9F}, {1.3F, 1.6F, 2, 2.5F}};
/// The last trials, around the best so far.
constexpr float nudges[lanes] = {0, 0.12F, -0.12F, 0.35F};
/// A later trial must be better by this much, so that rounding noise does not displace an exact fit.
constexpr float improvement = 1 - 1e-4F;
constexpr float negligible_error = 1e-13F;
/// Stands in for any smaller spacing, zero included: beside the block's largest value it is nothing.
constexpr float least_unit = 1e-12F;

}  // namespace

/// Four lines, with their scales as the distance between levels, and their squared errors.
struct GroupSearch::Trials {
  Floats unit{};
  Floats offset{};
  Floats error{};
};

/// Sums over a group of each value's nearest level `c`, and of its distance `r` from it, both in `unit`s.
struct GroupSearch::Moments {
  Floats unit{};
  Floats rr{}, rc{}, cc{}, r{}, c{};
};

GroupSearch::GroupSearch(Levels levels) : levels_(std::move(levels)) {
  const std::size_t count = levels_.size();
  spacing_ = count > 1 ? (levels_.highest() - levels_.lowest()) / static_cast<double>(count - 1)
                       : levels_.largest_magnitude();
  if (spacing_ == 0) spacing_ = 1;
  boundaries_.assign(std::bit_ceil(count), infinity);
  for (std::size_t i = 0; i < count; ++i) {
    positions_.push_back(static_cast<float>(levels_[i].value / spacing_));
    if (i == 0) continue;
    boundaries_[i - 1] = (positions_[i - 1] + positions_[i]) / 2;
    evenly_spaced_ &= double{levels_[i].value} - levels_[i - 1].value == spacing_;
    const auto flip =
        std::bit_cast<std::int32_t>(positions_[i - 1]) ^ std::bit_cast<std::int32_t>(positions_[i]);
    if (count <= most_steps) steps_.push_back({Floats{} + boundaries_[i - 1], Integers{} + flip});
  }
}

std::uint32_t GroupSearch::nearest_index(float position) const {
  std::uint32_t index = 0;
  for (auto step = static_cast<std::uint32_t>(boundaries_.size() / 2); step > 0; step /= 2) {
    index += step * (position > boundaries_[index + step - 1]);
  }
  return index;
}

[[gnu::always_inline]] inline GroupSearch::Floats GroupSearch::nearest_positions(Floats positions) const {
  const float first = positions_.front();
  if (evenly_spaced_) {
    constexpr float no_fraction = 0x1p23F;
    const Floats last = Floats{} + positions_.back();
    Floats index = (positions < last ? positions : last) - first;
    index = index > 0 ? index : Floats{};
    return first + ((index + no_fraction) - no_fraction);
  }
  if (steps_.empty()) {
    const auto look_up = [&](int lane) { return positions_[nearest_index(positions[lane])]; };
    return Floats{look_up(0), look_up(1), look_up(2), look_up(3)};
  }
  Integers bits = Integers{} + std::bit_cast<std::int32_t>(first);
#pragma GCC unroll 4
  for (const Step& step : steps_) bits ^= (positions > step.boundary) & step.flip;
  return std::bit_cast<Floats>(bits);
}

GroupSearch::Moments GroupSearch::measure(std::span<const float> values, const Trials& trials) const {
  Moments sums{trials.unit * trials.unit > least_unit * least_unit ? trials.unit : Floats{} + least_unit};
  const Floats inverse = 1 / sums.unit;
  for (const float value : values) {
    const Floats position = (value - trials.offset) * inverse;
    const Floats level = nearest_positions(position);
    const Floats distance = position - level;
    sums.rr += distance * distance;
    sums.rc += distance * level;
    sums.cc += level * level;
    sums.r += distance;
    sums.c += level;
  }
  return sums;
}

std::size_t GroupSearch::best_of(std::span<const float> values, std::span<const Line> lines) const {
  std::size_t best = 0;
  float least = infinity;
  for (std::size_t first = 0; first < lines.size() && lines.size() > 1; first += lanes) {
    const std::size_t count = std::min(lanes, lines.size() - first);
    Trials trials;
    for (std::size_t lane = 0; lane < count; ++lane) {
      trials.unit[lane] = static_cast<float>(lines[first + lane].scale * spacing_);
      trials.offset[lane] = static_cast<float>(lines[first + lane].offset);
    }
    const Moments sums = measure(values, trials);
    const Floats errors = sums.rr * sums.unit * sums.unit;
    for (std::size_t lane = 0; lane < count; ++lane) {
      if (!(errors[lane] < least)) continue;
      least = errors[lane];
      best = first + lane;
    }
  }
  return best;
}

void GroupSearch::assign(std::span<const float> values, Line line, std::uint32_t* indices) const {
  const double inverse = line.scale == 0 ? 0 : 1 / (line.scale * spacing_);
  const auto last_index = static_cast<double>(positions_.size() - 1);
  for (const float value : values) {
    const double position = (value - line.offset) * inverse;
    const double index = std::min(last_index, std::max(0.0, position - positions_.front() + 0.5));
    *indices++ =
        evenly_spaced_ ? static_cast<std::uint32_t>(index) : nearest_index(static_cast<float>(position));
  }
}

/// Gives each value its nearest level on each line, and then finds the least-squares lines for those levels.
GroupSearch::Trials GroupSearch::refit(std::span<const float> values, const Trials& trials,
                                       bool free_offset) const {
  const Moments sums = measure(values, trials);
  const float share = free_offset ? 1 / static_cast<float>(values.size()) : 0;
  const Floats mean_level = sums.c * share;
  const Floats mean_distance = sums.r * share;
  const Floats spread = sums.cc - mean_level * sums.c;
  const Floats together = sums.rc - mean_level * sums.r;
  // The scale keeps its sign, which may be the only one allowed.
  const Integers usable = (spread > 1e-4F * sums.cc) & (together > -spread);
  const Floats slope = usable ? together / spread : Floats{};
  const Floats remaining = sums.rr - mean_distance * sums.r - slope * together;
  return {sums.unit + sums.unit * slope, trials.offset + sums.unit * (mean_distance - slope * mean_level),
          (remaining < 0 ? Floats{} : remaining) * sums.unit * sums.unit};
}

/// The least positive scale at which the levels reach from `least` to `most`, on the sides of zero that they
/// have.
double GroupSearch::covering_scale(double least, double most) const {
  return std::max({0.0, levels_.highest() > 0 ? most / levels_.highest() : 0,
                   levels_.lowest() < 0 ? least / levels_.lowest() : 0});
}

GroupFit GroupSearch::fit(std::span<const float> values, std::optional<double> offset,
                          ScaleSigns signs) const {
  float least = values.front();
  float most = least;
  for (const float value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const float steps = std::max(static_cast<float>(levels_.size()) - 1, 1.0F);
  const auto middle = static_cast<float>(offset.value_or((least + most) / 2));
  // A free offset keeps the middle of the levels on the middle of the values.
  const float middle_position = offset ? 0 : (positions_.front() + positions_.back()) / 2;
  const auto line_of = [&](float unit, float at) { return Line{unit / spacing_, offset.value_or(at)}; };

  // The distance between levels at which they just cover the values, for the sign that needs less and the
  // other.
  const auto covering_unit = [&](double low, double high) {
    return offset ? static_cast<float>(covering_scale(low, high) * spacing_) : (most - least) / steps;
  };
  float first = signs.positive ? covering_unit(least - middle, most - middle) : 0;
  float second = signs.negative ? -covering_unit(middle - most, middle - least) : 0;
  if (first == 0 || (second != 0 && -second < first)) std::swap(first, second);

  float best_unit = 0;
  float best_offset = middle;
  float best_error = 0;
  for (const float value : values) best_error += (value - middle) * (value - middle);
  const float negligible = negligible_error * best_error;
  const auto try_around = [&](float unit, float centre, const float(&overshoot)[lanes]) {
    const Floats units =
        unit * steps / (steps + Floats{overshoot[0], overshoot[1], overshoot[2], overshoot[3]});
    const Trials trials = refit(values, {units, centre - units * middle_position}, !offset);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      if (!(trials.error[lane] < improvement * best_error - negligible)) continue;
      best_unit = trials.unit[lane];
      best_offset = trials.offset[lane];
      best_error = trials.error[lane];
    }
  };
  if (first == 0) return {line_of(0, middle), line_of(0, middle)};
  for (const auto& overshoot : overshoots) try_around(first, middle, overshoot);
  // Where the levels are their own mirror image, the other sign has nothing to add.
  if (second != 0 && !(evenly_spaced_ && second == -first)) try_around(second, middle, overshoots[0]);
  if (best_unit != 0) try_around(best_unit, best_offset + best_unit * middle_position, nudges);
  return {line_of(best_unit, best_offset), line_of(first, middle - first * middle_position)};
}

}  // namespace llmcore
