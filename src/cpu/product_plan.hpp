#pragma once

#include <cstddef>

#include "cpu/activation_kernels.hpp"
#include "cpu/weights.hpp"
#include "llmcore/compute/product.hpp"

namespace llmcore::cpu {

/// A checked product's matrix and input, fitted to the steps and job sizes that the matrix asks for.
/// It works on one slab of the batch at a time: first `round` each vector, then take the `sums` of any rows.
class ProductPlan {
 public:
  /// Borrows `product`, and uses nothing of it that comes after the sums.
  ProductPlan(const Product& product, const ActivationKernels& kernels);

  const Tiling& tiling() const { return tiling_; }

  /// The vectors in each of as few equal slabs as hold the batch.
  std::size_t slab_size() const;

  /// The memory that `vectors` rounded inputs take.
  std::size_t slab_bytes(std::size_t vectors) const { return vectors * footprint_.input_bytes; }

  /// Moves on to the part of `vectors` that the batch has, to be rounded into `memory`.
  void start_slab(Range vectors, std::byte* memory);
  Range slab() const { return slab_; }

  std::size_t round_cycles() const { return columns_.size(); }
  std::size_t round_scratch_bytes() const { return columns_.size() * sizeof(float); }

  /// Folds, pads and rounds the slab's vector `index`.
  void round(std::size_t index, std::byte* scratch) const;

  std::size_t sums_cycles(std::size_t rows) const { return rows * columns_.size() * (slab_.size() + 2) / 24; }
  std::size_t sums_scratch_bytes(std::size_t rows) const;

  /// The products of some rows of the matrix with the slab's vectors, somewhere in `scratch`.
  Vectors<float> sums(Range rows, std::byte* scratch) const;

 private:
  const Product& product_;
  const ActivationKernels& kernels_;
  const Weights& weights_;
  Tiling tiling_;
  Range columns_;  ///< Widened to whole steps.
  Footprint footprint_;
  Range slab_{0, 0};
  std::byte* inputs_ = nullptr;
};

}  // namespace llmcore::cpu
