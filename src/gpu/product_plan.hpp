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
};

enum class Arithmetic { f32, integer_dot, matrices };

/// The names are those of the constants in product.comp and product_matrix.comp.
struct ProductPlan {
  Arithmetic arithmetic = Arithmetic::f32;
  std::size_t group_rows = tile_rows;
  std::size_t slices = 1;
  std::size_t steps = 1;
  std::size_t vectors = 1;
  /// The bytes, or the halves, that stand for one value of the input.
  std::size_t parts = 1;
  bool preload = false;

  std::size_t threads() const { return group_rows * slices; }
};

ProductPlan plan_product(const Capabilities& device, const PlanarForm& form, const ProductShape& shape);

}  // namespace llmcore::gpu
