#include "gpu/product_plan.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace llmcore::gpu {
namespace {

// The numbers here come from sweeps on an NVIDIA H200.

/// Converting the input for cooperative matrices takes a dispatch of its own, which fewer vectors do not
/// repay.
constexpr std::size_t least_matrix_batch = 9;

bool suits_matrices(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  if (device.matrix_shader.empty() || !shape.allows_matrices || shape.count < least_matrix_batch)
    return false;
  return shape.precision == Precision::fast ||
         (shape.precision == Precision::high && form.number_type != ItemType::f32);
}

ProductPlan plan_matrices(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  ProductPlan plan{.arithmetic = Arithmetic::matrices, .preload = form.can_preload()};
  // A second half of the input is worth its time only if F16 holds the weights exactly.
  plan.input_parts = shape.precision == Precision::high && form.fits_halves() ? 2 : 1;
  const std::size_t tiles = divide_up(shape.rows, tile_rows);
  const auto tasks = [&] { return tiles * divide_up(shape.count, plan.batch_size); };
  // Each batch decodes the weights again, so they are as large as keeps the device busy.
  plan.batch_size =
      std::clamp<std::size_t>(std::bit_ceil(shape.count), 16, max_batch_size / plan.input_parts);
  while (plan.batch_size > 32 && 2 * tasks() < device.compute_units) plan.batch_size /= 2;
  // The sums of more vectors leave registers for fewer subgroups.
  const std::size_t subgroups =
      std::min<std::size_t>(plan.batch_size <= 32 ? 16 : 8, device.max_threads / tile_rows);
  while (2 * plan.row_threads <= subgroups && plan.row_threads < shape.units &&
         2 * tasks() * plan.row_threads <= subgroups * device.compute_units) {
    plan.row_threads *= 2;
  }
  plan.workgroup_rows =
      tile_rows * std::max<std::size_t>(1, std::min<std::size_t>(4, subgroups) / plan.row_threads);
  return plan;
}

/// Fewer rows to a workgroup make more workgroups, but each stages the whole input.
std::size_t rows_for_one_vector(const Capabilities& device, const ProductShape& shape) {
  const std::size_t rows_per_unit = shape.rows / device.compute_units;
  return rows_per_unit < 16 ? 8 : rows_per_unit < 64 ? 16 : 32;
}

ProductPlan plan_rows(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  const bool dot = device.integer_dot && form.bytes && shape.precision != Precision::exact;
  ProductPlan plan{.arithmetic = dot ? Arithmetic::integer_dot : Arithmetic::f32};
  plan.input_parts = dot && shape.precision == Precision::high ? 2 : 1;
  if (device.software) {
    // Few and small kernels, because each takes longer to compile than most products take to run.
    plan.batch_size = shape.count < 16 ? 1 : 4;
    plan.row_threads = 2;
    return plan;
  }
  // A thread stages at most one of the eight groups of each unit and vector.
  const std::size_t sides = shape.paired ? 2 : 1;
  const std::size_t most_threads = std::bit_floor(device.max_threads);
  plan.batch_size =
      std::min({std::bit_ceil(shape.count), std::size_t{dot ? 4U : 16U}, most_threads / 8 / sides});
  plan.preload = form.can_preload() && plan.batch_size <= 4;
  const bool light = plan.batch_size == 1 && plan.preload;
  plan.workgroup_rows = light ? rows_for_one_vector(device, shape) : std::max(tile_rows, 8 * plan.batch_size);

  const std::size_t threads = std::min<std::size_t>(most_threads, light ? 256 : 512);
  const std::size_t staged_units = (dot ? 64 : 32) / plan.batch_size;
  const std::size_t units = sides * std::bit_ceil(shape.units);
  plan.row_threads = std::min({threads / plan.workgroup_rows, staged_units, units});
  if (plan.preload && 2 * plan.row_threads <= std::min(staged_units, units) &&
      16 * plan.batch_size <= plan.workgroup_rows) {
    plan.thread_units = 2;
  }
  return plan;
}

}  // namespace

void ProductPlan::add_to(Constants& constants) const {
  constants.threads = threads();
  constants.workgroup_rows = workgroup_rows;
  constants.row_threads = row_threads;
  constants.thread_units = thread_units;
  constants.batch_size = batch_size;
  constants.input_parts = input_parts;
  constants.preload = preload;
  // The quantized input, and later the sums.
  constants.stage_size = std::max(input_parts * shader::unit_groups * row_threads * thread_units * batch_size,
                                  threads() * divide_up(batch_size, 4));
}

ProductPlan plan_product(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  return suits_matrices(device, form, shape) ? plan_matrices(device, form, shape)
                                             : plan_rows(device, form, shape);
}

}  // namespace llmcore::gpu
