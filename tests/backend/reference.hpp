#pragma once

// The operations in float64, written from their definitions.

#include <gtest/gtest.h>

#include <span>
#include <vector>

#include "llmcore/compute/attention.hpp"
#include "llmcore/compute/product.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {

/// The true value of an output, and how far from it a backend may be.
struct Expected {
  double value;
  double tolerance;
};
using ExpectedValues = std::vector<Expected>;

testing::AssertionResult matches(std::span<const float> actual, const ExpectedValues& expected);

/// The root of the summed squares of the errors, over that of the true values.
double relative_rms_error(std::span<const float> actual, const ExpectedValues& expected);

/// The relative RMS error that a precision promises.
double error_bound(Precision precision);

/// Each vector of `input` times a part of the matrix. A value may be off by five times the promised RMS
/// error.
ExpectedValues expected_product(const StoredMatrix& stored, std::span<const float> input, Precision precision,
                                Range rows = {}, Range columns = {});

/// These go on from some values. `terms` repeats if it is the shorter.
ExpectedValues plus(ExpectedValues values, std::span<const float> terms);
ExpectedValues times(ExpectedValues values, const ExpectedValues& factors);
ExpectedValues activated(ExpectedValues values, Activation activation);

using Doubles = std::vector<double>;

Doubles vector_at(std::span<const float> values, std::size_t vector, std::size_t width);
double dot(const Doubles& a, const Doubles& b);

/// x / sqrt(mean(x²) + epsilon) × gain.
Doubles rms_normalized(Doubles x, std::span<const float> gain, double epsilon);

double log_sum_exp(const std::vector<double>& values);

/// All heads of one query, over the slots of `path`.
Doubles expected_attention(std::span<const float> query, std::span<const float> keys,
                           std::span<const float> values, std::span<const std::int32_t> path,
                           const Heads& heads, double scale);

/// The column scales of a q8_2f matrix.
std::vector<float> column_field(const StoredMatrix& stored);

/// An F32 matrix of these values.
StoredMatrix plain_matrix(std::span<const float> values, std::size_t columns);

}  // namespace llmcore::test
