#include "gpu/product_plan.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace llmcore::gpu {
namespace {

/// Rounding the input for cooperative matrices takes a dispatch of its own, which fewer vectors do not repay.
constexpr std::size_t least_matrix_vectors = 9;

bool suits_matrices(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  if (device.matrix_shader.empty() || shape.count < least_matrix_vectors) return false;
  return shape.precision == Precision::fast ||
         (shape.precision == Precision::high && form.number_type != ItemType::f32);
}

ProductPlan plan_matrices(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  ProductPlan plan{.arithmetic = Arithmetic::matrices, .preload = form.can_preload()};
  // A second half of the input is worth its time only if F16 holds the weights exactly.
  plan.parts = shape.precision == Precision::high && !form.scale.present() ? 2 : 1;
  const std::size_t tiles = divide_up(shape.rows, tile_rows);
  const auto subgroups = [&] { return tiles * divide_up(shape.count, plan.vectors) * plan.slices; };
  plan.vectors = std::clamp<std::size_t>(std::bit_ceil(shape.count), 16, 64);
  const std::size_t most = std::min<std::size_t>(16, device.max_threads / tile_rows);
  while (plan.slices < most && plan.slices < shape.units && subgroups() < 12 * device.compute_units) {
    plan.slices *= 2;
  }
  plan.group_rows = tile_rows * std::max<std::size_t>(1, std::min<std::size_t>(4, most) / plan.slices);
  return plan;
}

ProductPlan plan_rows(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  const bool dot = device.integer_dot && form.bytes && shape.precision != Precision::exact;
  ProductPlan plan{.arithmetic = dot ? Arithmetic::integer_dot : Arithmetic::f32};
  plan.parts = dot && shape.precision == Precision::high ? 2 : 1;
  if (device.software) {
    // Few and small kernels, because each takes longer to compile than most products take to run.
    plan.vectors = shape.count < 16 ? 1 : 4;
    plan.slices = 2;
    return plan;
  }
  const std::size_t sides = shape.paired ? 2 : 1;
  const std::size_t threads = std::bit_floor(std::min<std::size_t>(1024, device.max_threads));
  // A thread stages at most one of the eight pieces of each unit and vector.
  plan.vectors = std::min({std::bit_ceil(shape.count), std::size_t{dot ? 4U : 16U}, threads / 8 / sides});
  plan.group_rows = std::max(plan.vectors == 1 ? tile_rows / 2 : tile_rows, 8 * plan.vectors);
  const std::size_t window_units = (dot ? 64 : 32) / plan.vectors;
  const std::size_t most = std::min({threads / plan.group_rows, window_units, std::size_t{32}});
  plan.slices = std::min(most, sides * std::bit_ceil(shape.units));
  plan.preload = form.can_preload() && plan.vectors <= 4;
  return plan;
}

}  // namespace

ProductPlan plan_product(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  return suits_matrices(device, form, shape) ? plan_matrices(device, form, shape)
                                             : plan_rows(device, form, shape);
}

}  // namespace llmcore::gpu
