#pragma once

// The search for the scale and offset with which the levels of an element's code best match a group of
// values.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "quant/levels.hpp"

namespace llmcore {

/// A value is `level * scale + offset`.
struct Line {
  double scale = 0;
  double offset = 0;
};

/// The signs that a scale may have.
struct ScaleSigns {
  bool positive = true;
  bool negative = true;
};

struct GroupFit {
  /// The line with the least squared error that the search found.
  Line best{};
  /// The line with the smallest scale whose levels reach every value.
  Line covering{};
};

/// Immutable, so any number of threads may share one. Values are finite, and no larger than about 1.
class GroupSearch {
 public:
  explicit GroupSearch(Levels levels);

  const Levels& levels() const { return levels_; }
  /// The mean distance between levels.
  double spacing() const { return spacing_; }

  /// Searches for the scale and, unless it is given, for the offset.
  GroupFit fit(std::span<const float> values, std::optional<double> offset, ScaleSigns signs) const;

  /// The squared error when each value takes its nearest level.
  double error(std::span<const float> values, Line line) const;

  /// Writes the index of each value's nearest level.
  void assign(std::span<const float> values, Line line, std::uint32_t* indices) const;

 private:
  struct Moments;
  struct Trial;

  std::uint32_t nearest_index(float position) const;
  Moments measure(std::span<const float> values, Line line) const;
  Trial refit(std::span<const float> values, Line line, bool free_offset) const;
  double covering_scale(double least, double most) const;

  Levels levels_;
  double spacing_ = 1;
  bool evenly_spaced_ = true;
  /// The levels in units of `spacing_`, and the points halfway between them, padded to a power of two.
  std::vector<float> positions_;
  std::vector<float> boundaries_;
};

}  // namespace llmcore
