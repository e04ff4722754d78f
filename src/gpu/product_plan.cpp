#include "gpu/product_plan.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"

namespace llmcore::gpu {
namespace {

// The numbers here come from sweeps on an NVIDIA H200.

/// Converting the input for cooperative matrices takes a dispatch of its own, which fewer vectors do not
/// repay.
constexpr std::size_t least_matrix_batch = 5;

bool suits_matrices(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  if (device.matrix_extension.empty() || !shape.allows_matrices || shape.count < least_matrix_batch)
    return false;
  if (shape.precision != Precision::fast)
    return shape.precision == Precision::high && form.number_type != ItemType::f32;
  // Nor do a few more for a small matrix, which integer dot products take in two batches.
  const bool is_small =
      shape.rows * shape.units * (shape.paired ? 2 : 1) <= std::size_t{1024} * device.compute_units;
  return !(is_small && shape.count <= 8 && device.integer_dot && form.bytes);
}

ProductPlan plan_matrices(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  ProductPlan plan{.arithmetic = Arithmetic::matrices, .preload = form.can_preload()};
  // A second half of the input is worth its time only if F16 holds the weights exactly.
  plan.input_parts = shape.precision == Precision::high && form.fits_halves() ? 2 : 1;
  const std::size_t threads = device.max_threads >= 256 ? 256 : 128;
  plan.batch_size = std::clamp<std::size_t>(std::bit_ceil(shape.count), 16, threads / 2 / plan.input_parts);
  plan.workgroup_rows = threads / 2;
  const auto lines = [&] { return plan.batch_size * plan.input_parts; };
  const auto workgroups = [&] {
    return divide_up(shape.rows * (shape.paired ? 2 : 1), plan.workgroup_rows) *
           divide_up(shape.count, plan.batch_size);
  };
  // Each batch decodes the weights again, and each workgroup loads the vectors again. So both are as large as
  // keeps the device busy.
  while (4 * workgroups() < 3 * device.compute_units && lines() > 32) {
    (lines() < plan.workgroup_rows ? plan.workgroup_rows : plan.batch_size) /= 2;
  }
  plan.steps_ahead = 2;
  if (lines() <= 32) {
    // Few vectors are not worth sharing, and subgroups that share nothing need not wait for each other.
    plan.workgroup_rows = tile_rows;
    const bool is_long = shape.units >= (form.code_vectors() <= 4 ? 32 : 64);
    const std::size_t most = std::min<std::size_t>(is_long ? 16 : 8, device.max_threads / tile_rows);
    plan.row_threads =
        std::bit_floor(std::clamp<std::size_t>(16 * device.compute_units / workgroups(), 2, most));
  } else if (plan.batch_size == 128 && workgroups() >= 2 * device.compute_units &&
             device.matrix_extension == "khr") {
    plan.steps_ahead = 1;  // Two such workgroups fit a compute unit, which does not pay through NV.
  } else {
    plan.row_threads = threads / plan.workgroup_rows;
  }
  plan.row_threads = std::min(plan.row_threads, std::max<std::size_t>(2, std::bit_ceil(shape.units)));
  plan.subgroup_rows = plan.batch_size == 128 ? 64 : tile_rows;
  plan.subgroup_vectors = std::min<std::size_t>(plan.batch_size, 64);
  return plan;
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
  // Fewer rows to a workgroup make more workgroups, but each stages the whole input.
  const std::size_t light_rows = shape.rows < 16 * device.compute_units ? 8 : 16;
  plan.workgroup_rows = light ? light_rows : std::max(tile_rows, 8 * plan.batch_size);

  // It is best if the device has room for all of them at once.
  const std::size_t room = std::bit_floor(std::size_t{1024} * device.compute_units / shape.rows);
  const std::size_t threads =
      std::min<std::size_t>(most_threads, light ? light_rows * std::clamp<std::size_t>(room, 8, 32) : 512);
  const std::size_t staged_units = (dot ? 64 : 32) / plan.batch_size;
  const std::size_t units = sides * std::bit_ceil(shape.units);
  plan.row_threads = std::min({threads / plan.workgroup_rows, staged_units, units});
  if (plan.preload && 16 * plan.batch_size <= plan.workgroup_rows && units >= 2 * sides) {
    plan.thread_units = 2;
    plan.row_threads = std::min({plan.row_threads, staged_units / 2, units / 2});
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
  constants.steps_ahead = steps_ahead;
  constants.subgroup_rows = subgroup_rows;
  constants.subgroup_vectors = subgroup_vectors;
  constants.stage_size = stage_size();
}

bool ProductPlan::can_sort(std::size_t units) const {
  // The input of 32 units takes half of the shared memory that the kernel may have.
  const std::size_t staged_units = row_threads * thread_units;
  return arithmetic == Arithmetic::integer_dot && batch_size == 1 && units <= staged_units &&
         staged_units <= 32;
}

std::size_t ProductPlan::stage_size() const {
  if (arithmetic == Arithmetic::matrices) {
    const std::size_t sum_lines = 16 * row_threads * subgroup_rows / tile_rows;
    const std::size_t sides = workgroup_rows == tile_rows && subgroup_vectors == batch_size ? 1 : 2;
    return std::max((workgroup_rows + batch_size * input_parts) * (2 * sides * row_threads + 1),
                    sum_lines * (workgroup_rows / 4 + 1));
  }
  return std::max(input_parts * shader::unit_groups * row_threads * thread_units * batch_size,
                  threads() * divide_up(batch_size, 4));
}

ProductPlan plan_product(const Capabilities& device, const PlanarForm& form, const ProductShape& shape) {
  return suits_matrices(device, form, shape) ? plan_matrices(device, form, shape)
                                             : plan_rows(device, form, shape);
}

}  // namespace llmcore::gpu
