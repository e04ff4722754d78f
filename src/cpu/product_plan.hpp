#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "cpu/tiles/multiplier.hpp"

namespace llmcore::cpu {

/// The most vectors in a job. They stay in the second cache while they meet its rows.
inline constexpr std::size_t job_vectors = 132;

/// One checked product or two, cut into parts for threads: every part quantizes, and after a barrier every
/// part multiplies. It borrows the products, and keeps all that changes in a scratch that the parts share.
///
/// A *job* is some rows of one expert with some of its vectors. An ordinary product has one expert.
class ProductPlan {
 public:
  /// `second` may have no matrix. Only `tokens` of each product's vectors or tokens are multiplied.
  ProductPlan(const Product& first, const Product& second, bool gated, std::size_t parts, Range tokens = {});

  /// Does not grow with fewer parts or tokens. The scratch starts on a cache line.
  std::size_t scratch_bytes() const { return part_scratch_at_ + parts_ * part_bytes_; }

  void quantize(std::size_t part, std::byte* scratch) const;
  /// Fails if the scratch was not quantized by a plan of the same shape.
  void multiply(std::size_t part, std::byte* scratch) const;

 private:
  /// The output vectors, sorted by expert. Those whose id is out of range come last, as a further expert's.
  struct Routes {
    std::uint32_t* vector_starts;
    std::size_t* job_starts;
    std::uint32_t* vectors;
  };

  /// One product.
  struct Side {
    Side(const Product& of, Range all_tokens, std::size_t parts);

    Routes routes(std::byte* scratch) const;
    /// Returns the number of jobs.
    std::size_t schedule(std::byte* scratch) const;
    std::size_t jobs_for(std::size_t vectors) const;
    std::size_t sums_bytes() const;

    const Product& product;
    Multiplier multiplier;
    std::size_t experts;
    Range inputs;
    Range outputs;
    std::size_t job_rows;
    /// What `job_rows` is with one part, and never exceeds.
    std::size_t most_rows;
    std::size_t routes_at = 0;
    std::size_t inputs_at = 0;
  };

  struct Job;

  /// What the places in the scratch and the number of jobs depend on.
  using Stamp = std::array<std::size_t, 5>;
  Stamp stamp() const {
    return {parts_, scratch_bytes(), first_.outputs.size(), first_.product.rows.size(),
            second_ ? second_->product.rows.size() : 0};
  }

  std::size_t jobs_of(const Side& side, std::byte* scratch) const;
  Job find_job(const Side& side, std::size_t index, std::byte* scratch) const;
  EpilogueJob activated_sums(const Side& side, const Job& job, std::byte* scratch, std::byte* own) const;
  void run_job(const Side& side, std::size_t index, std::byte* scratch, std::byte* own) const;

  const ActivationKernels& kernels_;
  Side first_;
  std::optional<Side> second_;
  bool gated_;
  bool shares_inputs_ = false;
  std::size_t parts_;
  std::size_t gate_bytes_ = 0;
  std::size_t part_scratch_at_ = 0;
  std::size_t part_bytes_ = 0;
};

}  // namespace llmcore::cpu
