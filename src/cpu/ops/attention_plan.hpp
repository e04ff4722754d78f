#pragma once

#include <cstddef>

#include "cpu/ops/attention.hpp"
#include "cpu/simd/isa.hpp"
#include "llmcore/base/range.hpp"
#include "llmcore/compute/attention.hpp"

namespace llmcore::cpu {

/// Cuts a checked attention into independent jobs, each for one key head. A job takes a run of queries along
/// their whole paths. Where that makes too few, the context is split: a job takes one segment of all the
/// queries, and `join` merges the segments afterwards. All memory starts on a cache line.
class AttentionPlan {
 public:
  /// Borrows `op`, and reads no buffer. `longest` bounds the valid paths.
  AttentionPlan(const Attention& op, Isa isa, std::size_t workers, std::size_t longest);

  /// Of those that are valid, as the buffer holds them now.
  static std::size_t longest_path(const Attention& op);

  bool is_split() const { return split_; }
  /// Memory that jobs leave for the joins, and memory for each worker.
  std::size_t shared_bytes() const;
  std::size_t worker_bytes() const;

  /// `longest` is `longest_path`, and no more than the plan's.
  std::size_t jobs(std::size_t longest) const;
  std::size_t job_cycles() const;
  void run(std::size_t job, std::byte* shared, std::byte* scratch) const;

  std::size_t joins() const { return split_ ? op_.count * op_.heads.keys : 0; }
  std::size_t join_cycles() const { return segments_ * group_ * op_.heads.width; }
  void join(std::size_t item, std::byte* shared) const;

 private:
  std::size_t partials_floats(std::size_t queries) const;
  float* split_partials(std::byte* shared, std::size_t segment, std::size_t key_head) const;
  void attend_segment(Range queries, std::size_t key_head, std::size_t segment, float* partials,
                      float* scratch) const;
  void finish(std::size_t query, std::size_t key_head, const float* partials) const;

  const Attention& op_;
  const AttentionKernels& kernels_;
  std::size_t longest_;
  std::size_t group_;
  std::size_t segments_;
  std::size_t job_queries_;
  bool split_ = false;
};

}  // namespace llmcore::cpu
