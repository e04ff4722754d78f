// Work that is too long for one submission, or for the loops of one thread.

#include "backend/reference.hpp"
#include "gpu/vulkan/on_vulkan.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"

namespace llmcore::test {
namespace {

using LongWork = OnVulkan;

void with_short_submissions(gpu::Capabilities& capabilities) {
  capabilities.submission_work = 1 << 20;
  capabilities.matrix_extension = {};  // Which would add dispatches.
}

TEST_F(LongWork, AListIsCutIntoSubmissions) {
  const Backend backend = open(with_short_submissions);
  const StoredMatrix stored = random_matrix(layouts::q4_0, 256, 256, 1);
  const Matrix matrix = take(backend.prepare(stored.view()));
  const std::vector<float> input = gaussian_values(256, 2);
  CommandList list = take(backend.make_command_list());
  const Buffer<float> x = uploaded(backend, list, input);
  const Buffer<float> sums = take(backend.allocate(256));
  tally_ = {};
  for (int i = 0; i < 8; ++i)
    take(list.multiply({.matrix = matrix, .input = x, .output = sums, .residual = sums}));
  EXPECT_TRUE(matches(run_and_read(list, sums),
                      times(expected_product(stored, input, Precision::high), ExpectedValues(256, {8, 0}))));
  EXPECT_GE(tally_.waits, 4);
}

TEST_F(LongWork, OneProductIsCutByVectorsAndRows) {
  const Backend backend = open(with_short_submissions);
  const StoredMatrix stored = random_matrix(layouts::q4_0, 300, 128, 1);
  const Matrix matrix = take(backend.prepare(stored.view()));
  const std::vector<float> input = gaussian_values(std::size_t{256} * 128, 2);
  std::vector<float> output(std::size_t{256} * 300);
  tally_ = {};
  take(backend.matmul(matrix, input, output));
  EXPECT_TRUE(matches(output, expected_product(stored, input, Precision::high)));
  EXPECT_EQ(tally_.dispatches, 2 * 3);
  EXPECT_GE(tally_.waits, tally_.dispatches);
  expect_experts(backend, random_matrix(layouts::q4_0, 2 * 150, 128, 1), 2, 140);
}

TEST_F(LongWork, TwoMillionOnesAddUp) {
  constexpr std::size_t columns = 1 << 21;
  std::vector<std::byte> bytes(columns / 32 * 34, std::byte{1});
  for (std::size_t i = 0; i < bytes.size(); i += 34) {
    bytes[i] = std::byte{0};
    bytes[i + 1] = std::byte{0x3C};
  }
  const Backend backend = open();
  const Matrix matrix = take(backend.prepare({layouts::q8_0, 1, columns, bytes}));
  float sum = 0;
  take(backend.matmul(matrix, std::vector<float>(columns, 1), {&sum, 1}, Precision::exact));
  EXPECT_EQ(sum, columns);
}

TEST_F(LongWork, ChunksOfColumnsShareOneEpilogue) {
  constexpr std::size_t columns = (1 << 18) + 96;
  const Backend backend = open();
  const StoredMatrix stored = random_matrix(layouts::q4_0, 3, columns, 1);
  const Matrix matrix = take(backend.prepare(stored.view()));
  const std::vector<float> input = gaussian_values(2 * columns, 2, 0.01F);
  const std::vector<float> bias = gaussian_values(3, 3), residual = gaussian_values(6, 4);
  CommandList list = take(backend.make_command_list());
  const Buffer<float> output = uploaded(backend, list, residual);
  const Product gate{
      .matrix = matrix, .input = uploaded(backend, list, input), .count = 2, .activation = Activation::silu};
  Product up = gate;
  up.output = up.residual = output;
  up.bias = uploaded(backend, list, bias);
  take(list.multiply_gated(gate, up));
  const ExpectedValues sums = expected_product(stored, input, Precision::high);
  EXPECT_TRUE(matches(run_and_read(list, output), plus(times(activated(plus(sums, bias), Activation::silu),
                                                             activated(sums, Activation::silu)),
                                                       residual)));
}

// The lengths are more than one of lavapipe's workgroups can walk, at a value for each thread and turn.
TEST_F(LongWork, OtherKernelsFinishTheirLoops) {
  const Backend backend = open();
  constexpr std::size_t longest = 6'000'000;
  const Buffer<float> ones = take(backend.allocate(longest)), zeros = take(backend.allocate(longest));
  const Buffer<float> output = take(backend.allocate(longest));
  CommandList list = take(backend.make_command_list());
  const std::vector<float> host_ones(longest, 1);
  take(list.upload(host_ones, ones));
  take(list.run());
  const auto last_of = [&](std::size_t width) {
    float value = 0;
    take(list.download(output.view(width - 1), {&value, 1}));
    take(list.run());
    return value;
  };
  take(list.normalize({ones, output, 1, longest, ones}));
  EXPECT_NEAR(last_of(longest), 1, 1e-4);
  take(list.log_softmax({zeros, output, 1, longest}));
  EXPECT_NEAR(last_of(longest), -std::log(longest), 1e-4);

  // All keys score alike, and only the last hundredth of the path has the value 1.
  constexpr std::int32_t length = 1'000'000;
  std::vector<std::int32_t> slots(length, 0);
  std::fill(slots.end() - length / 100, slots.end(), 1);
  const std::vector<std::int32_t> path{length, 0, 0};
  const std::vector<float> values{0, 1};
  take(list.attend({.queries = zeros,
                    .output = output,
                    .heads = {1, 1, 1},
                    .cache = {zeros, uploaded(backend, list, values), 2},
                    .slots = uploaded(backend, list, slots),
                    .paths = uploaded(backend, list, path),
                    .max_length = length}));
  EXPECT_NEAR(last_of(1), 0.01, 1e-6);
}

TEST_F(LongWork, WhatWouldOutlastTheLoopsIsRefused) {
  const Backend backend = open([](gpu::Capabilities& capabilities) { capabilities.max_loop_turns = 600; });
  constexpr std::size_t length = 1 << 20;
  const Buffer<float> zeros = take(backend.allocate(length)), output = take(backend.allocate(length));
  CommandList list = take(backend.make_command_list());
  take(list.normalize({zeros, output, 1, length, zeros}));
  EXPECT_TRUE(fails_with(list.run(), ErrorCode::limit_exceeded, "ends loops"));
  take(list.attend({.queries = zeros,
                    .output = output,
                    .heads = {1, 1, 1},
                    .cache = {zeros, zeros, length},
                    .paths = take(backend.allocate<std::int32_t>(3)),
                    .max_length = length}));
  EXPECT_TRUE(fails_with(list.run(), ErrorCode::limit_exceeded, "ends loops"));
}

}  // namespace
}  // namespace llmcore::test
