#include "gpu/product_plan.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace llmcore::gpu {
namespace {

// The numbers here come from sweeps on an NVIDIA H200.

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
  const auto tasks = [&] { return tiles * divide_up(shape.count, plan.vectors); };
  // Each group of vectors decodes the weights again, so they are as large as keeps the device busy.
  plan.vectors = std::clamp<std::size_t>(std::bit_ceil(shape.count), 16, 128 / plan.parts);
  while (plan.vectors > 32 && 2 * tasks() < device.compute_units) plan.vectors /= 2;
  // The sums of more vectors leave registers for fewer subgroups.
  const std::size_t subgroups =
      std::min<std::size_t>(plan.vectors <= 32 ? 16 : 8, device.max_threads / tile_rows);
  while (2 * plan.slices <= subgroups && plan.slices < shape.units &&
         2 * tasks() * plan.slices <= subgroups * device.compute_units) {
    plan.slices *= 2;
  }
  plan.group_rows = tile_rows * std::max<std::size_t>(1, std::min<std::size_t>(4, subgroups) / plan.slices);
  return plan;
}

/// Fewer rows to a group make more groups, but each stages the whole input.
std::size_t rows_for_one_vector(const Capabilities& device, const ProductShape& shape) {
  const std::size_t rows_per_unit = shape.rows / device.compute_units;
  return rows_per_unit < 16 ? 8 : rows_per_unit < 64 ? 16 : 32;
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
  // A thread stages at most one of the eight pieces of each unit and vector.
  const std::size_t sides = shape.paired ? 2 : 1;
  const std::size_t most_threads = std::bit_floor(device.max_threads);
  plan.vectors =
      std::min({std::bit_ceil(shape.count), std::size_t{dot ? 4U : 16U}, most_threads / 8 / sides});
  plan.preload = form.can_preload() && plan.vectors <= 4;
  const bool light = plan.vectors == 1 && plan.preload;
  plan.group_rows = light ? rows_for_one_vector(device, shape) : std::max(tile_rows, 8 * plan.vectors);

  const std::size_t threads = std::min<std::size_t>(most_threads, light ? 256 : 512);
  const std::size_t window_units = (dot ? 64 : 32) / plan.vectors;
  const std::size_t units = sides * std::bit_ceil(shape.units);
  plan.slices = std::min({threads / plan.group_rows, window_units, units});
  if (plan.preload && 2 * plan.slices <= std::min(window_units, units) &&
      16 * plan.vectors <= plan.group_rows) {
    plan.steps = 2;
  }
  return plan;
}

}  // namespace

ProductPlan plan_product(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  return suits_matrices(device, form, shape) ? plan_matrices(device, form, shape)
                                             : plan_rows(device, form, shape);
}

}  // namespace llmcore::gpu
