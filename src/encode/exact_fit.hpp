#pragma once

#include <span>
#include <vector>

#include "encode/factor.hpp"
#include "encode/search_plan.hpp"
#include "quant/block_writer.hpp"

namespace llmcore::encoding {

/// Recovers the codes and scales of values that a layout holds exactly, or did before they were saved as BF16
/// or F16. The search would miss them wherever a group does not reach its outermost levels, or no group has
/// the largest scale code. Any number of threads may share one.
class ExactFit {
 public:
  explicit ExactFit(const BlockLayout& layout);

  /// The levels that the ends of a group are tried on.
  std::span<const Anchor> anchors() const { return anchors_; }
  GridTolerance tolerance() const { return tolerance_; }

  /// If `values`, which are one block, lie on a grid that stores them with a sum of squared errors below
  /// `error`, fills in `bits` and returns true. The groups may have another length than the layout's.
  bool improve(std::span<const float> values, double error, BlockBits& bits) const;

 private:
  class Block;

  Levels levels_;
  Factor scale_;
  Factor min_;
  std::size_t groups_;
  /// 0 without a minimum.
  float min_multiplier_;
  std::vector<Anchor> anchors_;
  GridTolerance tolerance_;
};

}  // namespace llmcore::encoding
