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
/// It tries four lines at a time, one in each lane of a vector, so groups may have any length.
class GroupSearch {
 public:
  explicit GroupSearch(Levels levels);

  const Levels& levels() const { return levels_; }
  /// The mean distance between levels.
  double spacing() const { return spacing_; }

  /// Searches for the scale and, unless it is given, for the offset.
  GroupFit fit(std::span<const float> values, std::optional<double> offset, ScaleSigns signs) const;

  /// The index of the first of `lines` with the least squared error when each value takes its nearest level.
  std::size_t best_of(std::span<const float> values, std::span<const Line> lines) const;

  /// Writes the index of each value's nearest level.
  void assign(std::span<const float> values, Line line, std::uint32_t* indices) const;

 private:
  using Floats = float __attribute__((vector_size(16)));
  using Integers = std::int32_t __attribute__((vector_size(16)));
  struct Trials;
  struct Moments;

  /// Past `boundary`, the bits of the nearest position change by `flip`. All lanes are alike.
  struct Step {
    Floats boundary;
    Integers flip;
  };

  std::uint32_t nearest_index(float position) const;
  Floats nearest_positions(Floats positions) const;
  Moments measure(std::span<const float> values, const Trials& trials) const;
  Trials refit(std::span<const float> values, const Trials& trials, bool free_offset) const;
  double covering_scale(double least, double most) const;

  Levels levels_;
  double spacing_ = 1;
  bool evenly_spaced_ = true;
  /// The levels in units of `spacing_`, and the points halfway between them, padded to a power of two.
  std::vector<float> positions_;
  std::vector<float> boundaries_;
  /// For a codebook so short that passing every boundary is quicker than a binary search.
  std::vector<Step> steps_;
};

}  // namespace llmcore
