// The CPU device's use of memory and threads. Its results are tested in tests/backend.

#include <gtest/gtest.h>

#include "llmcore/backend/backend.hpp"
#include "llmcore/compute/split_product.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/count_allocations.hpp"
#include "support/random_matrix.hpp"
#include "unusual_layouts.hpp"

namespace llmcore::test {
namespace {

/// Runs everything on its caller, where allocations are counted.
struct RecordingExecutor final : Executor {
  std::size_t concurrency() const override { return 4; }
  void run(std::size_t count, Task task) override {
    most_tasks = std::max(most_tasks, count);
    for (std::size_t i = 0; i < count; ++i) task(i);
  }

  std::size_t most_tasks = 0;
};

TEST(CpuDevice, WarmCallsDoNotAllocate) {
  const Backend backend = take(Backend::cpu({std::make_shared<RecordingExecutor>()}));
  CommandList list = take(backend.make_command_list());
  const Buffer<float> input = take(backend.allocate(9 * 256));
  const Buffer<float> output = take(backend.allocate(9 * 256));
  const Buffer<std::int32_t> ids = take(backend.allocate<std::int32_t>(9));
  const std::vector<float> host_input(9 * 256);
  std::vector<float> host_output(9 * 256);
  for (const Format& format : {Format(layouts::q8_2f), Format(layouts::q4_K), Format(numbers::f16)}) {
    const StoredMatrix stored = random_matrix(format, 256, 256, 1);
    for (const Matrix& matrix :
         {take(backend.prepare(stored.view())), take(backend.in_place(stored.view()))}) {
      const auto work = [&] {
        take(list.gather(matrix, ids, 9, input));
        take(list.fold(input, 9, {matrix, input}));
        take(list.multiply_gated(
            {.matrix = matrix, .input = input, .count = 9, .activation = Activation::silu},
            {.matrix = matrix, .input = input, .output = output, .count = 9}));
        take(list.run());
        take(backend.matmul(matrix, host_input, host_output, Precision::fast));
        take(backend.decode(matrix, host_output, {3, 12}));
      };
      work();
      const std::size_t before = allocations;
      work();
      EXPECT_EQ(allocations, before) << format.name();
    }
  }
  EXPECT_GT(allocations, 0u);
}

TEST(CpuDevice, WarmCallsDoNotAllocateForBlocksBeyondTheStack) {
  const Backend backend = take(Backend::cpu());
  for (const BlockLayout& layout : unusual_layouts()) {
    const StoredMatrix stored = random_matrix(layout, 1, layout.elements, 1);
    const Matrix matrix = take(backend.in_place(stored.view()));
    std::vector<float> values(stored.columns);
    std::vector<float> output(1);
    const auto work = [&] {
      take(backend.decode(matrix, values));
      take(backend.matmul(matrix, values, output));
    };
    work();
    const std::size_t before = allocations;
    work();
    EXPECT_EQ(allocations, before) << layout.elements << " elements";
  }
}

TEST(CpuDevice, SplitProductsNeverAllocate) {
  const Backend backend = take(Backend::cpu());
  std::vector<float> input(5 * 256), output(10 * 32);
  std::vector<std::int32_t> ids(10, 1);
  std::vector<std::byte> scratch(4 << 20);
  for (const NamedFormat& named : named_formats()) {
    const StoredMatrix stored = random_matrix(named.format, 64, 256, 1);
    for (const Matrix& matrix :
         {take(backend.prepare(stored.view())), take(backend.in_place(stored.view()))}) {
      const std::size_t before = allocations;
      const SplitProduct split =
          take(SplitProduct::create({.matrix = matrix,
                                     .input = Buffer<float>::borrow(input),
                                     .output = Buffer<float>::borrow(output),
                                     .count = 5,
                                     .experts = {2, 2, Buffer<std::int32_t>::borrow(ids)}}));
      for (std::size_t part = 0; part < 3; ++part) take(split.quantize(part, 3, scratch));
      for (std::size_t part = 0; part < 3; ++part) take(split.multiply(part, 3, scratch));
      EXPECT_EQ(allocations, before) << named.name;
    }
  }
}

TEST(CpuDevice, OnlyWorkThatRepaysItGoesToTheExecutor) {
  const auto executor = std::make_shared<RecordingExecutor>();
  const Backend backend = take(Backend::cpu({executor}));
  const auto tasks_for = [&](std::size_t side) {
    const Matrix matrix = take(backend.prepare(random_matrix(layouts::q8_row, side, side, 1).view()));
    std::vector<float> output(side);
    executor->most_tasks = 0;
    take(backend.matmul(matrix, std::vector<float>(side), output));
    return executor->most_tasks;
  };
  EXPECT_EQ(tasks_for(64), 0u);
  EXPECT_EQ(tasks_for(1024), 4u);
}

}  // namespace
}  // namespace llmcore::test
