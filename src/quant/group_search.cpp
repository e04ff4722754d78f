#include "quant/group_search.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace llmcore {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Integers = std::int32_t __attribute__((vector_size(16)));
constexpr std::size_t lanes = 4;

/// Each trial stretches the values until their range passes that of the levels by this many spacings. The
/// first is 0, so that values which the levels can hold exactly are found.
constexpr double overshoots[] = {0, 0.3, -0.3, 0.6, -0.6, 0.9, -0.9, 1.2, -1.2, 1.5, 1.9, 2.4};
constexpr int refinements = 2;
/// A later trial must be better by this factor, so that rounding noise does not displace an exact fit.
constexpr double improvement = 1 - 1e-4;
constexpr double negligible_error = 1e-13;
/// Below this, a group is nothing beside the largest value of its block.
constexpr double least_scale = 1e-30;

double total(Floats parts) { return double{parts[0]} + parts[1] + parts[2] + parts[3]; }

/// Rounds to the nearest integer from 0 to `last`.
Floats round_within(Floats values, float last) {
  constexpr float no_fraction = 0x1p23F;
  values = values > 0 ? values : Floats{};
  values = values < last ? values : Floats{} + last;
  return (values + no_fraction) - no_fraction;
}

}  // namespace

/// Sums over a group of each value's nearest level `c`, and of its distance `r` from it, both in spacings.
struct GroupSearch::Moments {
  double rr = 0, rc = 0, cc = 0, r = 0, c = 0;
};

struct GroupSearch::Trial {
  Line line{};
  double error = std::numeric_limits<double>::infinity();
};

GroupSearch::GroupSearch(Levels levels) : levels_(std::move(levels)) {
  const std::size_t count = levels_.size();
  spacing_ = count > 1 ? (levels_.highest() - levels_.lowest()) / static_cast<double>(count - 1)
                       : levels_.largest_magnitude();
  if (spacing_ == 0) spacing_ = 1;
  boundaries_.assign(std::bit_ceil(count), std::numeric_limits<float>::infinity());
  for (std::size_t i = 0; i < count; ++i) {
    positions_.push_back(static_cast<float>(levels_[i].value / spacing_));
    if (i == 0) continue;
    boundaries_[i - 1] = (positions_[i - 1] + positions_[i]) / 2;
    evenly_spaced_ &= double{levels_[i].value} - levels_[i - 1].value == spacing_;
  }
}

std::uint32_t GroupSearch::nearest_index(float position) const {
  std::uint32_t index = 0;
  for (auto step = static_cast<std::uint32_t>(boundaries_.size() / 2); step > 0; step /= 2) {
    index += step * (position > boundaries_[index + step - 1]);
  }
  return index;
}

GroupSearch::Moments GroupSearch::measure(std::span<const float> values, Line line) const {
  const auto inverse = static_cast<float>(1 / (line.scale * spacing_));
  const auto offset = static_cast<float>(line.offset);
  const float first = positions_.front();
  const auto last_index = static_cast<float>(positions_.size() - 1);
  Floats rr{}, rc{}, cc{}, r{}, c{};
  const auto add = [&](Floats four, Integers wanted) __attribute__((always_inline)) {
    const Floats position = (four - offset) * inverse;
    const auto look_up = [&](int lane) { return positions_[nearest_index(position[lane])]; };
    Floats level = evenly_spaced_ ? first + round_within(position - first, last_index)
                                  : Floats{look_up(0), look_up(1), look_up(2), look_up(3)};
    const Floats distance = wanted ? position - level : Floats{};
    level = wanted ? level : Floats{};
    rr += distance * distance;
    rc += distance * level;
    cc += level * level;
    r += distance;
    c += level;
  };
  const std::size_t rest = values.size() % lanes;
  Floats four{};
  for (std::size_t i = 0; i < values.size() - rest; i += lanes) {
    std::memcpy(&four, &values[i], sizeof(four));
    add(four, ~Integers{});
  }
  if (rest > 0) {
    const float* tail = &values[values.size() - rest];
    add(Floats{tail[0], tail[rest / 2], tail[rest - 1], 0},
        Integers{0, 1, 2, 3} < static_cast<std::int32_t>(rest));
  }
  return {total(rr), total(rc), total(cc), total(r), total(c)};
}

double GroupSearch::error(std::span<const float> values, Line line) const {
  const double unit = line.scale * spacing_;
  if (std::abs(unit) >= least_scale) return measure(values, line).rr * unit * unit;
  double sum = 0;
  for (const float value : values) sum += (value - line.offset) * (value - line.offset);
  return sum;
}

void GroupSearch::assign(std::span<const float> values, Line line, std::uint32_t* indices) const {
  const double unit = line.scale * spacing_;
  const double inverse = std::abs(unit) >= least_scale ? 1 / unit : 0;
  const double last_index = static_cast<double>(positions_.size() - 1);
  for (const float value : values) {
    const double position = (value - line.offset) * inverse;
    *indices++ =
        evenly_spaced_
            ? static_cast<std::uint32_t>(std::clamp(position - positions_.front() + 0.5, 0.0, last_index))
            : nearest_index(static_cast<float>(position));
  }
}

/// Gives each value its nearest level on `line`, and then finds the least-squares line for those levels.
GroupSearch::Trial GroupSearch::refit(std::span<const float> values, Line line, bool free_offset) const {
  const double unit = line.scale * spacing_;
  if (std::abs(unit) < least_scale) return {line, error(values, line)};
  const Moments sums = measure(values, line);
  const double mean_level = free_offset ? sums.c / static_cast<double>(values.size()) : 0;
  const double mean_distance = free_offset ? sums.r / static_cast<double>(values.size()) : 0;
  const double spread = sums.cc - mean_level * sums.c;
  const double together = sums.rc - mean_level * sums.r;
  // The scale keeps its sign, which may be the only one allowed.
  const double slope = spread > 1e-5 * sums.cc && together > -spread ? together / spread : 0;
  const double remaining = sums.rr - mean_distance * sums.r - slope * together;
  return {{line.scale * (1 + slope), line.offset + unit * (mean_distance - slope * mean_level)},
          std::max(remaining, 0.0) * unit * unit};
}

/// The least positive scale at which the levels reach from `least` to `most`, on the sides of zero that they
/// have.
double GroupSearch::covering_scale(double least, double most) const {
  return std::max({0.0, levels_.highest() > 0 ? most / levels_.highest() : 0,
                   levels_.lowest() < 0 ? least / levels_.lowest() : 0});
}

GroupFit GroupSearch::fit(std::span<const float> values, std::optional<double> offset,
                          ScaleSigns signs) const {
  double least = values.front();
  double most = least;
  for (const double value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  const double steps = std::max<double>(static_cast<double>(levels_.size()) - 1, 1);
  const double middle_level = (levels_.lowest() + levels_.highest()) / 2;
  const auto line_with = [&](double scale) {
    return Line{scale, offset.value_or((least + most) / 2 - scale * middle_level)};
  };
  // Where the levels are their own mirror image, the other sign has nothing to add.
  const bool mirrored = evenly_spaced_ && (!offset || middle_level == 0);

  Trial best{line_with(0), error(values, line_with(0))};
  const double negligible = negligible_error * best.error;
  const auto consider = [&](const Trial& trial) {
    if (trial.error < improvement * best.error - negligible) best = trial;
  };
  double covering = 0;
  for (const double sign : {1.0, -1.0}) {
    if (sign > 0 ? !signs.positive : !signs.negative || (mirrored && signs.positive)) continue;
    const double scale = !offset    ? (most - least) / (steps * spacing_)
                         : sign > 0 ? covering_scale(least - *offset, most - *offset)
                                    : covering_scale(*offset - most, *offset - least);
    if (scale == 0) continue;
    if (covering == 0 || scale < std::abs(covering)) covering = sign * scale;
    for (const double overshoot : overshoots) {
      if (steps + overshoot > 0)
        consider(refit(values, line_with(sign * scale * steps / (steps + overshoot)), !offset));
    }
  }
  for (int i = 0; i < refinements; ++i) consider(refit(values, best.line, !offset));
  return {best.line, line_with(covering)};
}

}  // namespace llmcore
