// On the CPU a result has the same bits whatever the batch, the threads or the cache slots.

#include <numeric>
#include <thread>

#include "backend/fixture.hpp"

namespace llmcore::test {
namespace {

const Format formats[] = {layouts::q8_2f, layouts::q8_row_f32, layouts::q4_K, layouts::q5_1, numbers::bf16};
constexpr const char* cpu_only = "only the CPU promises the same bits";

/// A host's pool at its least helpful: it claims many threads, and runs the tasks one by one from the last.
class BackwardExecutor final : public Executor {
 public:
  std::size_t concurrency() const override { return 7; }
  void run(std::size_t count, Task task) override {
    while (count-- > 0) task(count);
  }
};

TEST_P(OnEveryBackend, AVectorHasTheSameBitsInAnyBatchAndRange) {
  if (!on_cpu()) GTEST_SKIP() << cpu_only;
  for (const Format& format : formats) {
    const std::size_t rows = format.row_scaled() ? 270 : 70;
    const StoredMatrix stored = random_matrix(format, rows, format.layout() ? 768 : 603, 1);
    const Floats input = gaussian_values(135 * stored.columns, 2);
    for (const Placement placement : placements) {
      const Matrix weights = matrix(stored, placement);
      for (const Precision precision : precisions) {
        SCOPED_TRACE(describe(stored, placement, precision));
        const Floats all = matmul(weights, input, precision);
        for (const std::size_t count : {1, 2, 3, 4, 5, 6, 7, 13}) {
          const auto some = std::span(input).subspan(9 * count * stored.columns, count * stored.columns);
          EXPECT_TRUE(same_bits(matmul(weights, some, precision),
                                std::span(all).subspan(9 * count * rows, count * rows)))
              << count;
        }
        const Buffer<float> part = zeros(38);
        run(compute::Multiply{{.matrix = weights,
                               .input = buffer(input),
                               .output = part,
                               .rows = {29, 67},
                               .precision = precision}});
        EXPECT_TRUE(same_bits(read(part), std::span(all).subspan(29, 38)));
      }
    }
  }
}

TEST_P(OnEveryBackend, ResultsHaveTheSameBitsOnAnyThreads) {
  if (!on_cpu()) GTEST_SKIP() << cpu_only;
  constexpr std::size_t rows = 777;
  constexpr std::size_t columns = 256;
  constexpr std::size_t count = 11;
  const Floats input = gaussian_values(count * columns, 1);
  const auto results = [&](const StoredMatrix& stored, Placement placement) {
    const Matrix weights = matrix(stored, placement);
    const Buffer<float> inputs = buffer(input);
    const Buffer<float> all = zeros(rows * columns + count * rows + count);
    const Buffer<float> sums = all.view(rows * columns);
    run(compute::Decode{weights, {}, all});
    run(compute::Multiply{
        {.matrix = weights, .input = inputs, .count = count, .activation = Activation::gelu},
        {.matrix = weights, .input = inputs, .output = sums, .count = count},
        true});
    run(ReduceLogits{weights, inputs, count, Precision::high, sums.view(count * rows)});
    run(LogSoftmax{sums, sums, count, rows});
    return read(all);
  };
  const std::shared_ptr<Executor> executors[] = {take(make_thread_pool(3)),
                                                 std::make_shared<BackwardExecutor>()};
  for (const Format& format : formats) {
    const StoredMatrix stored = random_matrix(format, rows, columns, 2);
    for (const Placement placement : placements) {
      reopen(nullptr);
      const Floats alone = results(stored, placement);
      for (const auto& executor : executors) {
        reopen(executor);
        EXPECT_TRUE(same_bits(results(stored, placement), alone))
            << describe(stored, placement, Precision::high);
      }
    }
  }
}

TEST_P(OnEveryBackend, ANormalizerHasTheSameBitsInAnyBatch) {
  if (!on_cpu()) GTEST_SKIP() << cpu_only;
  const Matrix head = matrix(random_matrix(layouts::q8_row_f32, 1500, 40, 1));
  const Buffer<float> input = buffer(gaussian_values(130 * 40, 2));
  const Buffer<float> together = zeros(130);
  const Buffer<float> apart = zeros(130);
  run(ReduceLogits{head, input, 130, Precision::high, together});
  for (std::size_t v = 0; v < 130; ++v) {
    run(ReduceLogits{head, input.view(v * 40), 1, Precision::high, apart.view(v)});
  }
  EXPECT_TRUE(same_bits(read(apart), read(together)));
}

TEST_P(OnEveryBackend, ThreadsShareABackendAndAMatrix) {
  if (on_cpu()) reopen(take(make_thread_pool(2)));
  const StoredMatrix stored = random_matrix(layouts::q8_2f, 300, 200, 1);
  const Matrix weights = matrix(stored);
  std::vector<std::thread> threads;
  for (std::size_t count = 1; count <= 3; ++count) {
    threads.emplace_back([&, count] {
      const Floats input = gaussian_values(count * 200, count);
      const ExpectedValues expected = expected_product(stored, input, Precision::high);
      for (int i = 0; i < 10; ++i) EXPECT_TRUE(matches(matmul(weights, input, Precision::high), expected));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace llmcore::test
