// Codebooks of floats and FP8, whose elements are rounded only where a product's bound allows.

#include <gtest/gtest.h>

#include "backend/state.hpp"
#include "compute/handles.hpp"
#include "cpu/device.hpp"
#include "cpu/tiles/weights.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/random_composite.hpp"

namespace llmcore::test {
namespace {

constexpr std::size_t side = 256;

StoredMatrix byte_floats(const NumberLayout& number, std::span<const float> values) {
  const std::vector<std::uint8_t> codes = nearest_codes(number, values);
  const auto bytes = std::as_bytes(std::span(codes));
  return {number, values.size() / side, side, {bytes.begin(), bytes.end()}};
}

/// Checks both bounds on every instruction set, and returns the errors that the best one has measured.
cpu::ByLevelWidth<float> multiply_within_bounds(const StoredMatrix& stored) {
  constexpr std::size_t count = 8;
  const std::vector<float> weights = reference_values(stored.view());
  const std::vector<float> input = gaussian_values(count * side, 2);
  std::vector<double> expected(count * stored.rows);
  for (std::size_t i = 0; i < expected.size() * side; ++i)
    expected[i / side] += double{weights[i % weights.size()]} * input[i / weights.size() * side + i % side];

  cpu::ByLevelWidth<float> measured{};
  for (const cpu::Isa isa : cpu::supported_isas()) {
    const Backend backend = make_backend(cpu::open_device(isa, nullptr));
    const Matrix matrix = take(backend.prepare(stored.view()));
    if (isa == cpu::best_isa()) measured = compute::weights_of<cpu::Weights>(matrix).rounding_errors();
    for (const auto& [precision, bound] :
         {std::pair(Precision::fast, 1e-2), std::pair(Precision::high, 1e-3)}) {
      std::vector<float> output(expected.size());
      take(backend.matmul(matrix, input, output, precision));
      double errors = 0;
      double squares = 0;
      for (std::size_t i = 0; i < output.size(); ++i) {
        EXPECT_EQ(std::isnan(output[i]), std::isnan(expected[i]));
        if (std::isnan(expected[i])) continue;
        errors += std::pow(output[i] - expected[i], 2);
        squares += std::pow(expected[i], 2);
      }
      EXPECT_LE(std::sqrt(errors / squares), bound) << cpu::name_of(isa);
    }
  }
  return measured;
}

TEST(Rounding, Fp8OfAnyMagnitudeReachesTheIntegerKernels) {
  for (const NumberLayout& number : {numbers::e4m3, numbers::e5m2, numbers::e4m3_fnuz}) {
    for (const float deviation : {50.0F, 1.0F, 0.01F, 3e-5F}) {
      if (deviation < 1e-3 && number != numbers::e5m2) continue;
      const auto errors =
          multiply_within_bounds(byte_floats(number, gaussian_values(64 * side, 1, deviation)));
      EXPECT_LT(errors[1], 2e-4) << deviation;
      EXPECT_TRUE(errors[0] < 5e-3 || std::isinf(errors[0])) << deviation << ": " << errors[0];
    }
  }
}

TEST(Rounding, Nf4ReachesTheIntegerKernels) {
  const auto errors = multiply_within_bounds(random_matrix(layouts::nf4, 64, side, 1));
  EXPECT_LT(errors[0], 4e-3);
  EXPECT_LT(errors[1], 4e-4);
}

TEST(Rounding, Fp8WithAnOutlierInEachSliceIsNotRoundedCoarsely) {
  std::vector<float> values = gaussian_values(64 * side, 1, 4);
  for (std::size_t i = 0; i < values.size(); i += 32) values[i] = 256;
  EXPECT_GT(multiply_within_bounds(byte_floats(numbers::e4m3, values))[0], 1e-2);
}

TEST(Rounding, ACodebookWithAHugeUnusedValueIsNotRounded) {
  BlockLayout layout = layouts::nf4;
  std::vector<float> book(layout.codebook.begin(), layout.codebook.end());
  book[15] = 3000;
  layout.codebook = Codebook(book);
  StoredMatrix stored = random_matrix(layout, 64, side, 1);
  for (std::size_t i = 0; i < stored.bytes.size(); ++i)
    stored.bytes[i] &= std::byte(i % 34 < 2 ? 0xFF : 0xEE);
  EXPECT_GT(multiply_within_bounds(stored)[1], 1e-2);
}

TEST(Rounding, ANanAmongTheWeightsReachesItsRow) {
  StoredMatrix stored = byte_floats(numbers::e4m3, gaussian_values(600 * side, 1));
  stored.bytes[599 * side + 3] = std::byte{0xFF};
  EXPECT_TRUE(std::isinf(multiply_within_bounds(stored)[1]));
}

}  // namespace
}  // namespace llmcore::test
