#include "backend/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace llmcore::test {
namespace {

constexpr double rounding = 1e-6;

double activate(double x, Activation activation) {
  switch (activation) {
    case Activation::gelu: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::silu: return x / (1 + std::exp(-x));
    case Activation::none: break;
  }
  return x;
}

double dot(const float* a, const float* b, std::size_t length) {
  double sum = 0;
  for (std::size_t i = 0; i < length; ++i) sum += double{a[i]} * b[i];
  return sum;
}

}  // namespace

testing::AssertionResult matches(std::span<const float> actual, const ExpectedValues& expected) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values instead of " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i].value || std::abs(actual[i] - expected[i].value) <= expected[i].tolerance)
      continue;
    return testing::AssertionFailure()
           << formatted("value {} of {} is {}, not within {:.2g} of {:.9g}", i, actual.size(), actual[i],
                        expected[i].tolerance, expected[i].value);
  }
  return testing::AssertionSuccess();
}

double relative_rms_error(std::span<const float> actual, const ExpectedValues& expected) {
  double errors = 0;
  double values = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(actual[i] - expected[i].value, 2);
    values += std::pow(expected[i].value, 2);
  }
  return std::sqrt(errors / values);
}

double error_bound(Precision precision) {
  return precision == Precision::exact ? 1e-5 : precision == Precision::high ? 1e-3 : 1e-2;
}

ExpectedValues expected_product(const StoredMatrix& stored, std::span<const float> input, Precision precision,
                                Range rows, Range columns) {
  rows.end = std::min(rows.end, stored.rows);
  columns.end = std::min(columns.end, stored.columns);
  const std::vector<float> weights = reference_values(stored.view());
  const std::size_t width = columns.size();
  const std::size_t count = input.size() / width;
  std::vector<double> input_rms;
  for (std::size_t v = 0; v < count; ++v) {
    input_rms.push_back(
        std::sqrt(dot(&input[v * width], &input[v * width], width) / static_cast<double>(width)));
  }
  ExpectedValues expected(count * rows.size());
  for (std::size_t r = 0; r < rows.size(); ++r) {
    const float* row = &weights[(rows.begin + r) * stored.columns + columns.begin];
    const double spread = 5 * error_bound(precision) * std::sqrt(dot(row, row, width));
    for (std::size_t v = 0; v < count; ++v) {
      const double value = dot(row, &input[v * width], width);
      expected[v * rows.size() + r] = {value, spread * input_rms[v] + rounding * std::abs(value)};
    }
  }
  return expected;
}

ExpectedValues plus(ExpectedValues values, std::span<const float> terms) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i].value += terms[i % terms.size()];
    values[i].tolerance += rounding * std::abs(values[i].value);
  }
  return values;
}

ExpectedValues times(ExpectedValues values, const ExpectedValues& factors) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Expected a = values[i];
    const Expected b = factors[i];
    values[i] = {a.value * b.value,
                 a.tolerance * (std::abs(b.value) + b.tolerance) + b.tolerance * std::abs(a.value)};
  }
  return values;
}

ExpectedValues activated(ExpectedValues values, Activation activation) {
  constexpr double steepest = 1.2;
  for (Expected& x : values) {
    const double value = activate(x.value, activation);
    x = {value, steepest * x.tolerance + 2 * rounding * (1 + std::abs(value))};
  }
  return values;
}

Doubles vector_at(std::span<const float> values, std::size_t vector, std::size_t width) {
  return {&values[vector * width], &values[vector * width] + width};
}

double dot(const Doubles& a, const Doubles& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Doubles rms_normalized(Doubles x, std::span<const float> gain, double epsilon) {
  const double size = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + epsilon);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] *= gain[i] / size;
  return x;
}

Doubles expected_attention(std::span<const float> query, std::span<const float> keys,
                           std::span<const float> values, std::span<const std::int32_t> path,
                           const Heads& heads, double scale) {
  Doubles mixed(query.size());
  for (std::size_t head = 0; head < heads.queries; ++head) {
    const auto cached = [&](std::span<const float> numbers, std::size_t slot) {
      return vector_at(numbers, slot * heads.keys + head / (heads.queries / heads.keys), heads.width);
    };
    const Doubles asking = vector_at(query, head, heads.width);
    Doubles scores;
    for (const std::int32_t slot : path) scores.push_back(scale * dot(asking, cached(keys, slot)));
    const double normalizer = log_sum_exp(scores);
    for (std::size_t at = 0; at < path.size(); ++at) {
      const Doubles value = cached(values, path[at]);
      const double weight = std::exp(scores[at] - normalizer);
      for (std::size_t i = 0; i < heads.width; ++i) mixed[head * heads.width + i] += weight * value[i];
    }
  }
  return mixed;
}

double log_sum_exp(const std::vector<double>& values) {
  const double peak = *std::max_element(values.begin(), values.end());
  double sum = 0;
  for (const double value : values) sum += std::exp(value - peak);
  return peak + std::log(sum);
}

std::vector<float> column_field(const StoredMatrix& stored) {
  std::vector<float> field;
  for (std::size_t at = stored.bytes.size() - 2 * stored.columns; at < stored.bytes.size(); at += 2) {
    field.push_back(read_number(numbers::f16, &stored.bytes[at]));
  }
  return field;
}

StoredMatrix plain_matrix(std::span<const float> values, std::size_t columns) {
  const auto bytes = std::as_bytes(values);
  return {numbers::f32, values.size() / columns, columns, {bytes.begin(), bytes.end()}};
}

}  // namespace llmcore::test
