// Scales that are stored beside a matrix, and FP8 codes.

#include <numeric>

#include "backend/fixture.hpp"

namespace llmcore::test {
namespace {

std::vector<Format> scaled_formats() {
  return {layouts::nvfp4, layouts::q4_K, layouts::mxfp8, layouts::q8_2f,
          numbers::e4m3,  numbers::e5m2, numbers::f16};
}

/// The thirds of 57 rows end inside a tile.
const Floats factor_sets[] = {{3.9e-5f}, {1e-7f, -3, 7e4f}};

TEST_P(OnEveryBackend, DecodingAppliesFactorsExactly) {
  for (const Format& format : scaled_formats()) {
    for (const Floats& factors : factor_sets) {
      StoredMatrix stored = random_bits_matrix(format, 57, 256, 1);
      Floats expected = reference_values(stored.view());
      // A GPU may flush a value that is subnormal before its factor or after it.
      std::vector<bool> may_vanish(expected.size());
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const float unscaled = expected[i];
        expected[i] *= factors[i * factors.size() / expected.size()];
        may_vanish[i] = !on_cpu() && std::min(std::abs(unscaled), std::abs(expected[i])) < 0x1p-126f;
      }
      const auto agrees = [&](Floats actual, std::size_t first) {
        for (std::size_t i = 0; i < actual.size(); ++i) {
          if (actual[i] == 0 && may_vanish[first + i]) actual[i] = expected[first + i];
        }
        return same_bits(actual, std::span(expected).subspan(first, actual.size()));
      };
      stored.factors = factors;
      EXPECT_TRUE(same_bits(reference_values(stored.view()), expected)) << format.name();

      Floats some(25 * 256);
      take(backend_.decode(stored.view(), some, {17, 42}));
      EXPECT_TRUE(agrees(some, 17 * 256)) << format.name();
      Ids all(57);
      std::iota(all.begin(), all.end(), 0);
      for (const Placement placement : placements) {
        const Matrix weights = matrix(stored, placement);
        Floats decoded(expected.size());
        take(backend_.decode(weights, decoded));
        EXPECT_TRUE(agrees(decoded, 0)) << format.name();
        const Buffer<float> gathered = zeros(expected.size());
        run(compute::Gather{weights, ids(all), all.size(), gathered});
        EXPECT_TRUE(agrees(read(gathered), 0)) << format.name();
      }
    }
  }
}

TEST_P(OnEveryBackend, ProductsApplyFactorsBeforeTheBias) {
  const Range rows{5, 50};
  const Floats bias = gaussian_values(rows.size(), 2, 1e-6f);
  for (const Format& format : scaled_formats()) {
    for (const Floats& factors : factor_sets) {
      StoredMatrix stored = random_matrix(format, 57, 256, 1);
      stored.factors = factors;
      const Placement placement = factors.size() == 1 ? Placement::in_place : Placement::prepared;
      const Matrix weights = matrix(stored, placement);
      for (const Precision precision : precisions) {
        const std::size_t count = precision == Precision::high ? 17 : 1;
        const Floats input = gaussian_values(count * 256, 3);
        const Buffer<float> output = zeros(count * rows.size());
        run(compute::Multiply{{.matrix = weights,
                               .input = buffer(input),
                               .output = output,
                               .count = count,
                               .rows = rows,
                               .precision = precision,
                               .bias = buffer(bias)}});
        EXPECT_TRUE(matches(read(output), plus(expected_product(stored, input, precision, rows), bias)))
            << describe(stored, placement, precision);
      }
    }
  }
}

TEST_P(OnEveryBackend, FactorsMustShareTheRowsEqually) {
  StoredMatrix stored = random_matrix(layouts::q4_0, 5, 32, 1);
  stored.factors = {1, 2};
  EXPECT_FALSE(backend_.prepare(stored.view()));
}

}  // namespace
}  // namespace llmcore::test
