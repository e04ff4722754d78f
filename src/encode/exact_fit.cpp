#include "encode/exact_fit.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

// Each group lists the lines on which its values lie. One group's lines, divided by each scale code, are the
// candidates for `d`, and likewise for `m`. A candidate is dropped as soon as the groups' errors add up to
// more than the best so far.

namespace llmcore::encoding {
namespace {

/// The first item with the least key. There is at least one.
template <typename Item, typename Key>
const Item& least_by(const std::vector<Item>& items, const Key& key) {
  return *std::min_element(items.begin(), items.end(),
                           [&](const Item& a, const Item& b) { return key(a) < key(b); });
}

/// Shares of the values' sum of squares: what F32's own rounding leaves, and what BF16's may add.
constexpr double rounding_noise = 0x1p-47;
constexpr double storage_allowance = 0x1p-15;
/// A group of few distinct values lies on very many lines. These two bound the time that it takes.
constexpr std::size_t most_lines = 1024;
constexpr std::ptrdiff_t trials_per_value = 2048;

double squared(double value) { return value * value; }

/// One distinct value of a group.
struct Point {
  float value = 0;
  double count = 0;
  /// 0 at the low end of the group, and 1 at the other.
  double ratio = 0;
};

/// The least-squares line for one choice of levels. Without a minimum both means are zero.
struct GridLine {
  double scale = 0;
  double mean_level = 0;
  double mean_value = 0;
  /// The sum of squares of the levels, about their mean.
  double spread = 0;
  double error = 0;

  double offset_with(double stored_scale) const { return mean_value - stored_scale * mean_level; }
};

/// The values that go to an anchor's levels are `start` and `start + range`.
struct Ends {
  double start = 0;
  double range = 0;
  /// How far a point's ratio may be from that of a level.
  double slack = 0;
};

/// A line with the scale that a group would store for it.
struct StoredLine {
  const GridLine* line = nullptr;
  Stored scale_code{};
  Stored min_code{};
  float scale = 0;
  double error = std::numeric_limits<double>::infinity();
};

Stored code_for(const Factor& factor, Stored field, double target) {
  return factor.codes[factor.codes.nearest(field.value == 0 ? 0 : target / field.value)];
}

std::vector<Anchor> anchors_of(const Levels& levels, bool has_min) {
  std::vector<Anchor> anchors;
  const std::size_t count = levels.size();
  if (!has_min) {
    for (std::size_t i = count; i-- > 0;) {
      if (levels[i].value != 0) anchors.push_back({0, levels[i].value});
    }
    std::stable_sort(anchors.begin(), anchors.end(),
                     [](Anchor a, Anchor b) { return std::abs(a.high) < std::abs(b.high); });
  } else if (levels.is_even()) {
    for (std::size_t i = count; i-- > 1;) anchors.push_back({levels[0].value, levels[i].value});
  } else {
    const std::size_t depth = count <= 16 ? count : 12;
    for (std::size_t low = 0; low < depth; ++low) {
      for (std::size_t high = std::max(low + 1, count - depth); high < count; ++high) {
        anchors.push_back({levels[low].value, levels[high].value});
        anchors.push_back({levels[high].value, levels[low].value});
      }
    }
  }
  return anchors;
}

}  // namespace

class ExactFit::Block {
 public:
  Block(const ExactFit& fit, std::span<const float> values)
      : fit_(fit),
        values_(values),
        length_(values.size() / fit.groups_),
        lines_(fit.groups_),
        stored_(fit.groups_) {}

  /// Whether it found fields and codes that promise an error below `error`.
  bool search(double error) {
    // Most long groups show in their first few values that they lie on no grid.
    if (std::vector<GridLine> lines; length_ > 256 && !has_min() && !list_lines(values_.first(16), lines))
      return false;
    squares_ = 0;
    double bound = 0;
    for (std::size_t group = 0; group < lines_.size(); ++group) {
      if (!list_lines(values_.subspan(group * length_, length_), lines_[group])) return false;
      bound += 4 * lines_[group].front().error;
    }
    const auto& pivot = least_by(lines_, [](const std::vector<GridLine>& lines) {
      return std::pair(lines.front().scale == 0, lines.size());
    });
    std::vector<double> scales;
    for (const GridLine& line : pivot) {
      // Shifted copies of a line follow it, and its mirror image.
      if (scales.size() < 2 || (line.scale != scales.back() && line.scale != scales.end()[-2]))
        scales.push_back(line.scale);
    }
    // The tight bound drops wrong candidates far sooner.
    for (const double allowance : {256 * rounding_noise, storage_allowance}) {
      least_error_ = std::min(error, bound + allowance * squares_);
      trials_left_ = trials_per_value * std::ssize(values_);
      for (const double scale : scales) try_fields(fit_.scale_, scale, [&](Stored d) { try_scale_field(d); });
      if (!best_.empty()) return true;
    }
    return false;
  }

  /// Returns the sum of squared errors of what a decoder makes of `bits`.
  double write(BlockBits& bits) const {
    using Role = BlockPart::Role;
    bits[Role::scale][0] = d_.bits;
    bits[Role::min][0] = m_.bits;
    bits[Role::element].resize(values_.size());
    double error = 0;
    for (std::size_t group = 0; group < best_.size(); ++group) {
      const StoredLine& line = best_[group];
      bits[Role::sub_scale][group] = line.scale_code.bits;
      bits[Role::sub_min][group] = line.min_code.bits;
      const float offset = fit_.min_multiplier_ * (m_.value * line.min_code.value);
      for (std::size_t i = group * length_; i < (group + 1) * length_; ++i) {
        const Stored level = level_near(line.scale == 0 ? 0 : (double{values_[i]} - offset) / line.scale);
        bits[Role::element][i] = level.bits;
        error += squared(double{values_[i]} - (level.value * line.scale + offset));
      }
    }
    return error;
  }

 private:
  bool has_min() const { return fit_.min_multiplier_ != 0; }
  bool is_done() const {
    return trials_left_ <= 0 || (!best_.empty() && least_error_ <= rounding_noise * squares_);
  }
  Stored level_near(double level) const { return fit_.levels_[fit_.levels_.nearest(level)]; }

  /// False if there are more distinct values than levels.
  bool list_points(std::span<const float> values) {
    points_.clear();
    for (const float value : values) {
      auto place = std::partition_point(points_.begin(), points_.end(),
                                        [&](const Point& point) { return point.value < value; });
      if (place == points_.end() || place->value != value) place = points_.insert(place, {value, 0});
      ++place->count;
      if (points_.size() > fit_.levels_.size()) return false;
    }
    return true;
  }

  Ends measure_points() {
    const double least = points_.front().value;
    const double most = points_.back().value;
    const double peak = -least > most ? least : most;
    const double start = has_min() ? least : 0;
    const double range = (has_min() ? most : peak) - start;
    for (Point& point : points_) point.ratio = (point.value - start) / range;
    return {start, range, fit_.tolerance_.of_peak * std::abs(peak / range)};
  }

  /// The line for the levels that the values take if the group's ends go to `anchor`, if all are near one.
  std::optional<GridLine> line_through(Anchor anchor, const Ends& ends) const {
    const double span = double{anchor.high} - anchor.low;
    const double tolerance =
        std::min(ends.slack * std::abs(span), fit_.tolerance_.of_spacing * fit_.levels_.spacing());
    // Sums of the level `c`, counted from the anchor's low one, and of the distance `r` from it.
    double c = 0, cc = 0, r = 0, rc = 0, rr = 0;
    for (const auto& [value, count, ratio] : points_) {
      const double position = ratio * span;
      const double level = fit_.levels_.nearest_value(position + anchor.low) - anchor.low;
      const double distance = position - level;
      if (std::abs(distance) > tolerance) return std::nullopt;
      c += count * level;
      cc += count * level * level;
      r += count * distance;
      rc += count * distance * level;
      rr += count * distance * distance;
    }
    const double scale = ends.range / span;
    const double share = has_min() ? 1 / static_cast<double>(length_) : 0;
    const double spread = cc - c * c * share;
    const double together = rc - r * c * share;
    const double error = std::max(0.0, rr - r * r * share - together * together / spread);
    return GridLine{scale * (1 + together / spread), anchor.low + c * share,
                    ends.start + scale * (c + r) * share, spread, error * scale * scale};
  }

  /// With a minimum, even levels can be shifted and mirrored.
  void add_with_copies(GridLine line, Anchor anchor, std::vector<GridLine>& lines) const {
    const Levels& levels = fit_.levels_;
    if (!has_min() || !levels.is_even()) return lines.push_back(line);
    for (double top = anchor.high; top <= levels.highest(); top += levels.spacing()) {
      GridLine mirrored = line;
      mirrored.scale = -line.scale;
      mirrored.mean_level = levels.lowest() + levels.highest() - line.mean_level;
      lines.insert(lines.end(), {line, mirrored});
      line.mean_level += levels.spacing();
    }
  }

  bool list_lines(std::span<const float> values, std::vector<GridLine>& lines) {
    if (!list_points(values)) return false;
    double squares = 0;
    for (const Point& point : points_) squares += point.count * squared(point.value);
    squares_ += squares;
    if (points_.size() == 1 && (has_min() || squares == 0)) {
      const double level = level_near(0).value;
      lines = {has_min() ? GridLine{0, level, values[0]}
                         : GridLine{.spread = squared(level) * static_cast<double>(length_)}};
      return true;
    }
    const Ends ends = measure_points();
    double worst_allowed = std::numeric_limits<double>::infinity();
    for (const Anchor anchor : fit_.anchors_) {
      const std::optional<GridLine> line = line_through(anchor, ends);
      if (!line || line->error > worst_allowed) continue;
      worst_allowed = std::min(worst_allowed, 4 * line->error + 16 * rounding_noise * squares);
      std::erase_if(lines, [&](const GridLine& other) { return other.error > worst_allowed; });
      if (lines.size() < most_lines) add_with_copies(*line, anchor, lines);
    }
    return !lines.empty();
  }

  /// Passes on each field that gives `target` with one of the codes.
  template <class Use>
  void try_fields(const Factor& factor, double target, const Use& use) const {
    for (std::size_t i = factor.codes.size(); i-- > 0 && !is_done();) {
      if (factor.codes[i].value == 0) continue;
      use(factor.fields.nearest(target / factor.codes[i].value));
      if (!factor.field || target == 0) return;
    }
  }

  void try_scale_field(Stored d) {
    double sum = 0;
    for (std::size_t group = 0; group < lines_.size(); ++group) {
      stored_[group].clear();
      for (const GridLine& line : lines_[group]) {
        const Stored code = code_for(fit_.scale_, d, line.scale);
        const float scale = d.value * code.value;
        const double error = line.error + line.spread * squared(scale - line.scale);
        if (sum + error < least_error_) stored_[group].push_back({&line, code, {}, scale, error});
      }
      trials_left_ -= std::ssize(lines_[group]);
      if (stored_[group].empty()) return;
      sum += least_by(stored_[group], [](const StoredLine& line) { return line.error; }).error;
    }
    if (!has_min()) return try_both_fields(d, {});

    // A group whose offset could be zero says nothing about `m`.
    const auto min_of = [&](const StoredLine& stored) {
      return stored.line->offset_with(stored.scale) / fit_.min_multiplier_;
    };
    const auto size_of = [&](const StoredLine& stored) { return std::abs(min_of(stored)); };
    const auto& pivot = least_by(
        stored_, [&](const std::vector<StoredLine>& lines) { return -size_of(least_by(lines, size_of)); });
    for (const StoredLine& stored : pivot)
      try_fields(fit_.min_, min_of(stored), [&](Stored m) { try_both_fields(d, m); });
  }

  void try_both_fields(Stored d, Stored m) {
    double sum = 0;
    chosen_.clear();
    for (const std::vector<StoredLine>& lines : stored_) {
      StoredLine& best = chosen_.emplace_back();
      for (StoredLine stored : lines) {
        if (has_min()) {
          const double offset = stored.line->offset_with(stored.scale);
          stored.min_code = code_for(fit_.min_, m, offset / fit_.min_multiplier_);
          stored.error += static_cast<double>(length_) *
                          squared(fit_.min_multiplier_ * (m.value * stored.min_code.value) - offset);
        }
        if (stored.error < best.error) best = stored;
      }
      trials_left_ -= std::ssize(lines);
      sum += best.error;
      if (!(sum < least_error_)) return;
    }
    least_error_ = sum;
    best_ = chosen_;
    d_ = d;
    m_ = m;
  }

  const ExactFit& fit_;
  std::span<const float> values_;
  std::size_t length_;
  std::ptrdiff_t trials_left_ = 0;
  double squares_ = 0;
  /// Of the group whose lines are being listed, ascending.
  std::vector<Point> points_;
  /// For each group: its lines, those that suit the `d` being tried, and its best with the `m` being tried.
  std::vector<std::vector<GridLine>> lines_;
  std::vector<std::vector<StoredLine>> stored_;
  std::vector<StoredLine> chosen_;

  std::vector<StoredLine> best_;
  Stored d_{};
  Stored m_{};
  double least_error_ = 0;
};

ExactFit::ExactFit(const BlockLayout& layout)
    : levels_(Levels::of_elements(layout, /*without_least_int8=*/false)),
      scale_(Factor::scale_of(layout)),
      min_(Factor::min_of(layout)),
      groups_(layout.groups()),
      min_multiplier_(layout.min ? static_cast<float>(layout.min_multiplier) : 0),
      anchors_(anchors_of(levels_, layout.min.has_value())) {
  // BF16 blurs a grid of many levels, and a few values are near some grid by chance.
  const bool allows_bf16 = levels_.size() <= 64 && layout.group_elements() >= 8;
  tolerance_ = {allows_bf16 ? 0x1p-7F : 0x1p-19F, 0.25F};
}

bool ExactFit::improve(std::span<const float> values, double error, BlockBits& bits) const {
  Block block(*this, values);
  return block.search(error) && block.write(bits) < error;
}

}  // namespace llmcore::encoding
