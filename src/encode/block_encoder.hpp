#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "cpu/simd/isa.hpp"
#include "encode/exact_fit.hpp"
#include "encode/search_plan.hpp"

namespace llmcore::encoding {

/// Chooses the codes and scales of any valid layout. Any number of threads may share one.
class BlockEncoder {
 public:
  explicit BlockEncoder(const BlockLayout& layout, cpu::Isa isa = cpu::best_isa());
  // The plan points into the object.
  BlockEncoder(const BlockEncoder&) = delete;
  BlockEncoder& operator=(const BlockEncoder&) = delete;

  /// Runs the search on each job. Each is then to be finished.
  void search(std::span<BlockJob> jobs) const;
  /// Completes the block of a job whose values are finite, or fails with the number that does not fit.
  void finish(const BlockJob& job) const;

 private:
  void plan_elements();
  Ladder list_levels(const Levels& levels);
  void plan_attempts();
  void plan_anchors();
  void plan_words();

  BlockLayout layout_;
  BlockWriter writer_;
  ExactFit exact_;
  Factor scale_;
  Factor min_;
  const SearchKernels& kernels_;

  SearchPlan plan_;
  std::vector<float> tables_;
  std::vector<Attempt> attempts_;
  std::vector<Anchor> anchors_;
  std::vector<BlockWord> words_;
  std::vector<Deposit> deposits_;
};

}  // namespace llmcore::encoding
