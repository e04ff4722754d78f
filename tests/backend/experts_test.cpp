// Products over experts.

#include <gmock/gmock.h>

#include <cmath>

#include "backend/fixture.hpp"

namespace llmcore::test {
namespace {

constexpr std::size_t expert_count = 5;
constexpr std::size_t expert_rows = 42;
constexpr std::size_t expert_columns = 256;

/// Expert 3 is never chosen, and a token may choose one twice.
Ids random_routes(std::size_t count) {
  Random random(count);
  Ids routes(count);
  for (std::int32_t& id : routes) id = random.pick({0, 0, 0, 1, 2, 4});
  return routes;
}

StoredMatrix stacked_experts(const Format& format, std::uint64_t seed = 1) {
  return random_matrix(format, expert_count * expert_rows, expert_columns, seed);
}

/// `sharing` output vectors read each input vector.
ExpectedValues expected_of_experts(const StoredMatrix& stored, const Floats& input, const Ids& routes,
                                   std::size_t sharing, Precision precision, Range rows = {0, expert_rows}) {
  const ExpectedValues all = expected_product(stored, input, precision);
  ExpectedValues expected;
  for (std::size_t i = 0; i < routes.size(); ++i) {
    const auto* first = &all[i / sharing * stored.rows + routes[i] * expert_rows];
    expected.insert(expected.end(), first + rows.begin, first + rows.end);
  }
  return expected;
}

TEST_P(OnEveryBackend, EachTokenMeetsItsExperts) {
  std::size_t turn = 0;
  for (const Format& format :
       {Format(layouts::q4_K), Format(layouts::mxfp4), Format(layouts::q8_2f), Format(numbers::f16)}) {
    const StoredMatrix stored = stacked_experts(format);
    for (const Precision precision : precisions) {
      const Placement placement = placements[turn / 2 % 2];
      const Matrix weights = matrix(stored, placement);
      for (const std::size_t tokens : {1, 90}) {
        const bool per_expert = ++turn % 3 == 0;
        const Ids routes = random_routes(3 * tokens);
        const Floats input = gaussian_values((per_expert ? routes.size() : tokens) * expert_columns, 2);
        const Spaced output = spaced(Floats(routes.size() * expert_rows), expert_rows);
        run(compute::Multiply{{.matrix = weights,
                               .input = spaced(input, expert_columns).view,
                               .output = output.view,
                               .count = tokens,
                               .precision = precision,
                               .experts = {expert_count, 3, ids(routes), per_expert}}});
        EXPECT_TRUE(
            matches(read(output), expected_of_experts(stored, input, routes, per_expert ? 1 : 3, precision)))
            << describe(stored, placement, precision) << " x " << tokens;
      }
    }
  }
}

TEST_P(OnEveryBackend, ExpertsHaveTheirOwnFactorsAndBiasesInAGatedProduct) {
  StoredMatrix stored = stacked_experts(layouts::nvfp4);
  stored.factors = {0.5f, 2, -1, 9, 0.25f};
  const Matrix weights = matrix(stored);
  const Range gate_rows{0, 21};
  const Range up_rows{21, 42};
  const Floats biases = gaussian_values(expert_count * 21, 3);
  for (const std::size_t tokens : {1, 40}) {
    const Ids routes = random_routes(2 * tokens);
    Ids strided;
    Floats bias_of_each;
    for (std::size_t i = 0; i < routes.size(); ++i) {
      strided.push_back(routes[i]);
      if (i % 2 == 1) strided.push_back(-9);
      bias_of_each.insert(bias_of_each.end(), &biases[routes[i] * 21], &biases[routes[i] * 21] + 21);
    }
    const Floats input = gaussian_values(tokens * expert_columns, 2);
    const Floats residual = gaussian_values(routes.size() * 21, 4);
    const Buffer<float> output = buffer(residual);
    const Product gate{.matrix = weights,
                       .input = buffer(input),
                       .count = tokens,
                       .rows = gate_rows,
                       .activation = Activation::silu,
                       .experts = {expert_count, 2, ids(strided).view(0, 3)}};
    Product up = gate;
    up.rows = up_rows;
    up.activation = Activation::none;
    up.bias = buffer(biases);
    up.output = up.residual = output;
    run(compute::Multiply{gate, up, true});
    const auto sums = [&](Range rows) {
      return expected_of_experts(stored, input, routes, 2, Precision::high, rows);
    };
    const ExpectedValues gates = activated(sums(gate_rows), Activation::silu);
    EXPECT_TRUE(matches(read(output), plus(times(plus(sums(up_rows), bias_of_each), gates), residual)))
        << tokens;
  }
}

TEST_P(OnEveryBackend, AnExpertOutOfRangeGivesNaNForItsVectorOnly) {
  const StoredMatrix stored = stacked_experts(layouts::q4_0);
  for (const std::size_t tokens : {2, 50}) {
    Ids routes = random_routes(2 * tokens);
    routes[0] = -1;
    routes[1] = expert_count;
    routes.back() = INT32_MAX;
    const Buffer<float> output = zeros(routes.size() * expert_rows);
    run(compute::Multiply{{.matrix = matrix(stored),
                           .input = buffer(gaussian_values(tokens * expert_columns, 2)),
                           .output = output,
                           .count = tokens,
                           .bias = zeros(expert_count * expert_rows),
                           .experts = {expert_count, 2, ids(routes)}}});
    const Floats values = read(output);
    for (std::size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(std::isnan(values[i]), i / expert_rows < 2 || i / expert_rows == routes.size() - 1) << i;
    }
  }
}

TEST_P(OnEveryBackend, InconsistentExpertsAreRefused) {
  const Product good{.matrix = matrix(stacked_experts(layouts::q4_0)),
                     .input = zeros(2 * expert_columns),
                     .output = zeros(4 * expert_rows),
                     .count = 2,
                     .experts = {expert_count, 2, ids({0, 1, 2, 3})}};
  CommandList list = take(backend_.make_command_list());
  EXPECT_TRUE(list.multiply(good));
  const auto refusal = [&](const auto& change) {
    Product product = good;
    change(product);
    const Result<void> result = list.multiply(product);
    return result ? "" : result.error().message;
  };
  using testing::HasSubstr;
  EXPECT_THAT(refusal([](Product& p) { p.experts.count = 4; }), HasSubstr("cannot share"));
  EXPECT_THAT(refusal([](Product& p) { p.experts.count = 0; }), HasSubstr("number of experts"));
  EXPECT_THAT(refusal([](Product& p) { p.experts.used = 0; }), HasSubstr("at least one expert"));
  EXPECT_THAT(refusal([](Product& p) { p.experts.used = 3; }), HasSubstr("ids buffer"));
  EXPECT_THAT(refusal([](Product& p) { p.experts.input_per_expert = true; }), HasSubstr("input buffer"));
  EXPECT_THAT(refusal([](Product& p) { p.rows = {0, expert_rows + 1}; }), HasSubstr("out of range"));
  EXPECT_THAT(refusal([&](Product& p) { p.bias = zeros(expert_rows); }), HasSubstr("bias buffer"));
  Product gate = good;
  gate.output = {};
  gate.experts.ids = ids({0, 1, 2, 3});
  EXPECT_FALSE(list.multiply_gated(gate, good));
}

}  // namespace
}  // namespace llmcore::test
