#pragma once

// How a product is spread over a device: which kernel, and the shape of its workgroups.

#include <cstddef>

#include "gpu/api.hpp"
#include "gpu/planar_form.hpp"
#include "llmcore/compute/precision.hpp"

namespace llmcore::gpu {

struct ProductShape {
  std::size_t rows = 0;
  std::size_t units = 0;  ///< Of a row.
  std::size_t count = 0;
  Precision precision = Precision::high;
  bool paired = false;  ///< With a second matrix of the same shape, if the kernel can take one.
  bool allows_matrices = true;
};

inline constexpr std::size_t max_batch_size = 128;

enum class Arithmetic { f32, integer_dot, matrices };

struct ProductPlan {
  Arithmetic arithmetic = Arithmetic::f32;
  std::size_t workgroup_rows = tile_rows;
  std::size_t row_threads = 1;
  /// The units that a thread takes between two barriers: 1 or 2.
  std::size_t thread_units = 1;
  /// The vectors that a workgroup takes.
  std::size_t batch_size = 1;
  /// The bytes, or the halves, that stand for one value of the input.
  std::size_t input_parts = 1;
  bool preload = false;
  /// For cooperative matrices; shaders/product_matrix.comp explains them.
  std::size_t steps_ahead = 0;
  std::size_t subgroup_rows = 0;
  std::size_t subgroup_vectors = 0;

  std::size_t threads() const { return workgroup_rows * row_threads; }
  /// Whether the kernel can sort the input of rows of so many units itself.
  bool can_sort(std::size_t units) const;
  /// The shared memory for the operands and later the sums, in units of 16 bytes.
  std::size_t stage_size() const;
  void add_to(Constants& constants) const;
};

ProductPlan plan_product(const Capabilities& device, const PlanarForm& form, const ProductShape& shape);

}  // namespace llmcore::gpu
