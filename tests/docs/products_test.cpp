// The examples of docs/products.md.

#include <gtest/gtest.h>

#include <barrier>
#include <cmath>
#include <thread>

#include "llmcore/backend/backend.hpp"
#include "llmcore/compute/split_product.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/random_matrix.hpp"

namespace {

using namespace llmcore;

// [example products-matmul]
Result<std::vector<float>> multiply(const MatrixView& stored, std::span<const float> x) {
  auto backend = Backend::cpu();
  if (!backend) return backend.error();
  auto weights = backend->prepare(stored);  // Or in_place(stored), which copies nothing.
  if (!weights) return weights.error();

  std::vector<float> y(x.size() / stored.columns * stored.rows);
  if (auto done = backend->matmul(*weights, x, y); !done) return done.error();
  return y;
}
// [end]

// [example products-feed-forward]
struct FeedForward {
  Matrix gate, up, down;
  Buffer<float> hidden, folded;  // Each has room for `count` vectors of up.rows() values.

  // x += down(silu(gate(x)) * up(x))
  Result<void> record(CommandList& list, const Buffer<float>& x, std::size_t count) const {
    const Product gating{.matrix = gate, .input = x, .count = count, .activation = Activation::silu};
    Product widening{.matrix = up, .input = x, .output = hidden, .count = count};
    widening.folded_copies[0] = {.reader = down, .output = folded};
    if (auto recorded = list.multiply_gated(gating, widening); !recorded) return recorded;
    return list.multiply({.matrix = down,
                          .input = folded,
                          .output = x,
                          .count = count,
                          .residual = x,
                          .input_is_folded = true});
  }
};
// [end]

Result<void> multiply_in_halves(CommandList& list, const Matrix& w, const Buffer<float>& x,
                                const Buffer<float>& y) {
  const std::size_t half = w.columns() / 2;  // A multiple of the format's block length.
  if (auto first = list.multiply({.matrix = w, .input = x, .output = y, .columns = {0, half}}); !first)
    return first;
  return list.multiply(
      {.matrix = w, .input = x.view(half), .output = y, .columns = {half, w.columns()}, .residual = y});
}

std::vector<float> reference_product(const test::StoredMatrix& matrix, const std::vector<float>& x) {
  const std::vector<float> weights = test::reference_values(matrix.view());
  std::vector<float> y(matrix.rows);
  for (std::size_t row = 0; row < matrix.rows; ++row) {
    double sum = 0;
    for (std::size_t i = 0; i < x.size(); ++i) sum += double{weights[row * x.size() + i]} * x[i];
    y[row] = static_cast<float>(sum);
  }
  return y;
}

// Each of `n` threads calls this. They share `scratch`, which has split.scratch_bytes(n) bytes.
Result<void> my_part(const SplitProduct& split, std::size_t i, std::size_t n, std::span<std::byte> scratch,
                     std::barrier<>& barrier) {
  const Result<void> quantized = split.quantize(i, n, scratch);
  barrier.arrive_and_wait();
  const Result<void> done = quantized ? split.multiply(i, n, scratch) : quantized;
  barrier.arrive_and_wait();  // Now the output is whole, and the scratch is free.
  return done;
}

void expect_close(const std::vector<float>& actual, const std::vector<float>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  double differences = 0;
  double squares = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    differences += std::pow(actual[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  EXPECT_LE(std::sqrt(differences / squares), 1e-3);
}

class ProductsPage : public testing::Test {
 protected:
  /// Uploads `x_`, runs what `record` adds, and downloads as many values from `result`.
  template <class Record>
  std::vector<float> run(const Buffer<float>& result, Record record) {
    std::vector<float> values(x_.size());
    CommandList list = take(backend_.make_command_list());
    take(list.upload(x_, input_));
    take(record(list));
    take(list.download(result, values));
    take(list.run());
    return values;
  }

  Backend backend_ = take(Backend::cpu());
  std::vector<float> x_ = test::gaussian_values(64, 1);
  Buffer<float> input_ = take(backend_.allocate(x_.size()));
  test::StoredMatrix square_ = test::random_matrix(layouts::q4_0, 64, 64, 2);
};

TEST_F(ProductsPage, Matmul) {
  expect_close(take(multiply(square_.view(), x_)), reference_product(square_, x_));
}

TEST_F(ProductsPage, FeedForward) {
  const auto gate = test::random_matrix(layouts::q8_2f, 96, 64, 3);
  const auto up = test::random_matrix(layouts::q8_2f, 96, 64, 4);
  const auto down = test::random_matrix(layouts::q8_2f, 64, 96, 5);
  std::vector<float> hidden = reference_product(up, x_);
  const std::vector<float> gates = reference_product(gate, x_);
  for (std::size_t i = 0; i < hidden.size(); ++i) hidden[i] *= gates[i] / (1 + std::exp(-gates[i]));
  std::vector<float> expected = reference_product(down, hidden);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += x_[i];

  const FeedForward layer{take(backend_.prepare(gate.view())), take(backend_.prepare(up.view())),
                          take(backend_.in_place(down.view())), take(backend_.allocate(96)),
                          take(backend_.allocate(96))};
  expect_close(run(input_, [&](CommandList& list) { return layer.record(list, input_, 1); }), expected);
}

TEST_F(ProductsPage, OwnThreads) {
#if defined(_WIN32) && defined(__GLIBCXX__)
  GTEST_SKIP() << "this standard library's std::barrier can miss its wake-up";
#endif
  std::vector<float> y(64);
  const SplitProduct split = take(SplitProduct::create({.matrix = take(backend_.prepare(square_.view())),
                                                        .input = Buffer<float>::borrow(x_),
                                                        .output = Buffer<float>::borrow(y)}));
  std::vector<std::byte> scratch(split.scratch_bytes(2));
  std::barrier<> barrier(2);
  std::thread other([&] { EXPECT_TRUE(my_part(split, 1, 2, scratch, barrier)); });
  EXPECT_TRUE(my_part(split, 0, 2, scratch, barrier));
  other.join();
  expect_close(y, reference_product(square_, x_));
}

TEST_F(ProductsPage, Chunks) {
  const Matrix weights = take(backend_.prepare(square_.view()));
  const Buffer<float> y = take(backend_.allocate(64));
  expect_close(run(y, [&](CommandList& list) { return multiply_in_halves(list, weights, input_, y); }),
               reference_product(square_, x_));
}

}  // namespace
