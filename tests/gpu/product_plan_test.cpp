#include "gpu/product_plan.hpp"

#include <gtest/gtest.h>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::gpu {
namespace {

PlanarForm form_of(const Format& format) {
  const test::StoredMatrix stored = test::random_matrix(format, 1, 256, 1);
  const MatrixView view = stored.view();
  return PlanarPacker(view, {}).form();
}

/// What the shaders take for granted.
void expect_runnable(const ProductPlan& plan, const Capabilities& device, const ProductShape& shape) {
  EXPECT_LE(plan.threads(), device.max_threads);
  if (plan.arithmetic == Arithmetic::matrices) {
    EXPECT_EQ(plan.workgroup_rows % tile_rows, 0U);
    EXPECT_EQ(plan.batch_size % 16, 0U);
    EXPECT_LE(16 * plan.stage_size(), 48U * 1024);
    const std::size_t tiles =
        plan.workgroup_rows / plan.subgroup_rows * (plan.batch_size / plan.subgroup_vectors);
    EXPECT_EQ(plan.threads() / 32 % tiles, 0U);
    EXPECT_EQ(plan.row_threads % (plan.threads() / 32 / tiles), 0U);
    return;
  }
  const std::size_t groups = 8 * plan.row_threads * plan.thread_units * plan.batch_size;
  const std::size_t sum_bytes = 16 * plan.threads() * divide_up(plan.batch_size, 4);
  EXPECT_LE(groups, plan.threads());
  EXPECT_LE(plan.batch_size, 16U);
  EXPECT_EQ(plan.row_threads % (shape.paired ? 2 : 1), 0U);
  if (plan.arithmetic == Arithmetic::f32) {
    EXPECT_LE(std::max(64 * groups, sum_bytes), 16384U);
  } else {
    const std::size_t sorted_bytes = plan.can_sort(shape.units) ? 64 * groups : 0;
    EXPECT_LE(std::max(16 * plan.input_parts * groups, sum_bytes) + 8 * groups + 1024 + sorted_bytes, 32768U);
  }
}

TEST(ProductPlan, FitsTheShadersOnAnyDevice) {
  const Capabilities devices[] = {
      {.max_threads = 128},
      {.max_threads = 384, .integer_dot = true},
      {.max_threads = 1024, .software = true, .integer_dot = true},
      {.max_threads = 256, .compute_units = 8, .integer_dot = true, .matrix_extension = "khr"},
      {.max_threads = 1024, .compute_units = 132, .integer_dot = true, .matrix_extension = "khr"}};
  const PlanarForm forms[] = {form_of(layouts::q4_K), form_of(layouts::q8_2f), form_of(numbers::f32)};
  test::Random random(1);
  const auto extent = [&](int bits) {
    return std::size_t{1} + random.below(std::size_t{1} << random.below(bits));
  };
  for (int turn = 0; turn < 20000 && !HasFailure(); ++turn) {
    const Capabilities& device = devices[random.below(std::size(devices))];
    const ProductShape shape{extent(19), extent(9), extent(11), static_cast<Precision>(random.below(3)),
                             random.one_in(2)};
    SCOPED_TRACE(formatted("{} rows, {} units, {} vectors, {} threads", shape.rows, shape.units, shape.count,
                           device.max_threads));
    expect_runnable(plan_product(device, forms[random.below(std::size(forms))], shape), device, shape);
  }
}

TEST(ProductPlan, UsesWhatTheDeviceHasUnlessExact) {
  const Capabilities device{.max_threads = 1024, .integer_dot = true, .matrix_extension = "khr"};
  const PlanarForm form = form_of(layouts::q4_0);
  const auto arithmetic = [&](const Capabilities& on, std::size_t count, Precision precision) {
    return plan_product(on, form, {4096, 32, count, precision}).arithmetic;
  };
  EXPECT_EQ(arithmetic(device, 1, Precision::high), Arithmetic::integer_dot);
  EXPECT_EQ(arithmetic(device, 32, Precision::fast), Arithmetic::matrices);
  EXPECT_EQ(arithmetic(device, 32, Precision::exact), Arithmetic::f32);
  EXPECT_EQ(arithmetic({}, 32, Precision::fast), Arithmetic::f32);
}

TEST(ProductPlan, EightVectorsAreConvertedOnlyForALargeMatrix) {
  const Capabilities device{
      .max_threads = 1024, .compute_units = 132, .integer_dot = true, .matrix_extension = "khr"};
  const PlanarForm form = form_of(layouts::q4_0);
  EXPECT_EQ(plan_product(device, form, {4096, 32, 8, Precision::fast}).arithmetic, Arithmetic::integer_dot);
  EXPECT_EQ(plan_product(device, form, {4096, 32, 9, Precision::fast}).arithmetic, Arithmetic::matrices);
  EXPECT_EQ(plan_product(device, form, {14336, 32, 8, Precision::fast}).arithmetic, Arithmetic::matrices);
}

}  // namespace
}  // namespace llmcore::gpu
