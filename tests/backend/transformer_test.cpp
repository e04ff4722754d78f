// The operations of a Transformer's step, other than products and attention.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backend/fixture.hpp"

namespace llmcore::test {
namespace {

TEST_P(OnEveryBackend, LayerNormCentresAndScalesEachVector) {
  for (const std::size_t width : {1, 7, 64, 449}) {
    Floats input = gaussian_values(3 * width, 1);
    for (std::size_t i = 0; i < width; ++i) input[i] += 100;  // Spoils a variance taken in one pass.
    std::fill_n(&input[width], width, 0.0f);
    const Floats gain = gaussian_values(width, 2);
    const Floats bias = gaussian_values(width, 3);
    ExpectedValues expected;
    for (std::size_t v = 0; v < 3; ++v) {
      Doubles x = vector_at(input, v, width);
      const double mean = std::accumulate(x.begin(), x.end(), 0.0) / static_cast<double>(width);
      for (double& value : x) value -= mean;
      const double deviation = std::sqrt(dot(x, x) / static_cast<double>(width) + 1e-5);
      for (std::size_t i = 0; i < width; ++i) {
        expected.push_back({x[i] / deviation * gain[i] + bias[i], v == 0 ? 2e-4 : 1e-5});
      }
    }
    const Spaced vectors = spaced(input, width);
    const Buffer<float> output = zeros(3 * width);
    run(Norm{vectors.view, output, 3, width, buffer(gain), buffer(bias), NormKind::layer});
    run(Norm{vectors.view, vectors.view, 3, width, buffer(gain), buffer(bias), NormKind::layer});
    EXPECT_TRUE(matches(read(output), expected)) << width;
    EXPECT_TRUE(same_bits(read(vectors), read(output))) << width;
  }
}

TEST_P(OnEveryBackend, LogSoftmaxTakesLogitsOfAnySize) {
  for (const std::size_t width : {1, 5, 64, 3510}) {
    Floats input = gaussian_values(3 * width, 1, 5);
    for (std::size_t i = 0; i < width; ++i) {
      input[i] += 1000;
      input[width + i] -= 1000;
    }
    if (width > 1) input.back() = -std::numeric_limits<float>::infinity();
    ExpectedValues expected;
    for (std::size_t v = 0; v < 3; ++v) {
      const Doubles logits = vector_at(input, v, width);
      const double normalizer = log_sum_exp(logits);
      for (const double logit : logits) expected.push_back({logit - normalizer, v < 2 ? 2e-4 : 2e-5});
    }
    const Spaced vectors = spaced(input, width);
    run(LogSoftmax{vectors.view, vectors.view, 3, width});
    EXPECT_TRUE(matches(read(vectors), expected)) << width;
  }
}

TEST_P(OnEveryBackend, AnRmsNormWritesFoldedCopies) {
  for (const std::size_t width : {1, 7, 64, 4100}) {
    Floats input = gaussian_values(3 * width, 1, 0.1f);
    for (float& value : input) value += 0.1f;
    const Floats gain = gaussian_values(width, 2);
    const StoredMatrix reader = random_matrix(layouts::q8_2f, 4, width, 3);
    const Floats field = column_field(reader);
    ExpectedValues expected, expected_copy;
    for (std::size_t v = 0; v < 3; ++v) {
      const Doubles values = rms_normalized(vector_at(input, v, width), gain, 1e-2);
      for (std::size_t i = 0; i < width; ++i) {
        expected.push_back({values[i], 1e-5});
        expected_copy.push_back({values[i] * field[i], 1e-5 * std::abs(field[i])});
      }
    }
    const Spaced vectors = spaced(input, width), folded = spaced(input, width), plain = spaced(input, width);
    run(Norm{.input = vectors.view,
             .output = vectors.view,
             .count = 3,
             .width = width,
             .gain = buffer(gain),
             .epsilon = 1e-2f,
             .folded_copies = {
                 {{}, {matrix(reader), folded.view}, {}, {matrix(plain_matrix(gain, width)), plain.view}}}});
    EXPECT_TRUE(matches(read(vectors), expected)) << width;
    EXPECT_TRUE(matches(read(folded), expected_copy)) << width;
    EXPECT_TRUE(same_bits(read(plain), read(vectors))) << width;
  }
}

TEST_P(OnEveryBackend, RoutingTakesTheBestExpertsAndTheirSoftmax) {
  for (const auto& [experts, used] :
       {std::pair<std::size_t, std::size_t>{1, 1}, {5, 5}, {128, 8}, {1024, 3}}) {
    Floats logits = gaussian_values(3 * experts, 1, 2);
    for (std::size_t i = 0; i < experts; ++i) logits[i] = std::round(logits[i]) + 200;  // With ties.
    for (const bool renormalize : {true, false}) {
      Ids expected_ids;
      ExpectedValues expected;
      for (std::size_t token = 0; token < 3; ++token) {
        const Doubles all = vector_at(logits, token, experts);
        Doubles left = all, chosen;
        while (chosen.size() < used) {
          const auto best = std::max_element(left.begin(), left.end());
          expected_ids.push_back(static_cast<std::int32_t>(best - left.begin()));
          chosen.push_back(std::exchange(*best, -1e9));
        }
        for (const double logit : chosen)
          expected.push_back({std::exp(logit - log_sum_exp(renormalize ? chosen : all)), 2e-6});
      }
      const Buffer<std::int32_t> chosen = ids(Ids(3 * used, -1));
      const Spaced weights = spaced(Floats(3 * used), used);
      run(Routing{spaced(logits, experts).view, 3, experts, used, chosen, weights.view, renormalize});
      EXPECT_EQ(read(chosen), expected_ids) << experts;
      EXPECT_TRUE(matches(read(weights), expected)) << experts;
    }
  }
}

TEST_P(OnEveryBackend, RoutingNaNGivesRealExpertsAndNoWeights) {
  const float nan = std::nanf("");
  const Buffer<std::int32_t> chosen = ids(Ids(4, -1));
  const Buffer<float> weights = zeros(4);
  run(Routing{buffer({nan, nan, nan, 1, nan, 2}), 2, 3, 2, chosen, weights});
  const Ids experts = read(chosen);
  for (const std::uint32_t expert : experts) EXPECT_LT(expert, 3u);
  EXPECT_TRUE(experts[0] != experts[1] && experts[2] != experts[3]);
  EXPECT_TRUE(same_bits(read(weights), Floats(4, nan)));
}

TEST_P(OnEveryBackend, ExpertsOutputsAreSummedByTheirWeights) {
  constexpr std::size_t count = 2, used = 3, width = 203;
  const Floats input = gaussian_values(count * used * width, 1);
  const Floats weights = gaussian_values(count * used, 2);
  const Floats residual = gaussian_values(count * width, 3);
  ExpectedValues expected(count * width, {0, 1e-5});
  for (std::size_t i = 0; i < input.size(); ++i)
    expected[i / (used * width) * width + i % width].value += double{weights[i / width]} * input[i];
  const Spaced output = spaced(residual, width);
  ExpertSum sum{
      spaced(input, width).view, spaced(weights, used).view, output.view, count, used, width, output.view};
  run(sum);
  EXPECT_TRUE(matches(read(output), plus(expected, residual)));
  sum.residual = {};
  run(sum);
  EXPECT_TRUE(matches(read(output), expected));
}

TEST_P(OnEveryBackend, AFrozenListRunsAgainOnWhatItsSpansHoldThen) {
  const Matrix table = matrix(plain_matrix(Floats{1, 2, 3, 4, 5, 6}, 2));
  Ids token = {0};
  Floats row(2);
  CommandList list = take(backend_.make_command_list());
  {
    const Buffer<std::int32_t> id = ids({0});
    const Buffer<float> sum = zeros(2);
    take(list.upload(token, id));
    take(list.gather(table, id, 1, sum, true));
    take(list.download(sum, row));
  }
  take(list.freeze());
  EXPECT_TRUE(fails_with(list.decode(table, zeros(6)), ErrorCode::invalid_argument, "frozen"));
  for (const auto& [next, expected] : {std::pair{2, Floats{5, 6}}, {0, {6, 8}}, {1, {9, 12}}}) {
    token[0] = next;
    take(list.run());
    EXPECT_EQ(row, expected);
  }
  list.clear();
  take(list.download(buffer({7, 8}), row));
  take(list.run());
  EXPECT_EQ(row, (Floats{7, 8}));
  row.assign(2, 0);
  take(list.run());
  EXPECT_EQ(row, (Floats{0, 0}));
}

TEST_P(OnEveryBackend, LogitsAreReducedToANormalizerAndTheBestToken) {
  const StoredMatrix heads[] = {
      random_matrix(layouts::q8_row_f32, 3, 10, 1), random_matrix(layouts::q8_row_f32, 1003, 50, 2),
      random_matrix(layouts::q8_2f, 512, 64, 3), random_matrix(numbers::f16, 700, 24, 4)};
  for (const StoredMatrix& head : heads) {
    for (const Precision precision : precisions) {
      const std::size_t count = precision == Precision::high ? 125 : 3;
      const Floats input = gaussian_values(count * head.columns, 5);
      const Spaced normalizers = spaced(Floats(count), 1);
      const Buffer<std::int32_t> best = ids(Ids(count, -1));
      run(ReduceLogits{matrix(head), spaced(input, head.columns).view, count, precision, normalizers.view,
                       best});

      const ExpectedValues all_logits = expected_product(head, input, precision);
      const Ids tokens = read(best);
      ExpectedValues expected;
      for (std::size_t v = 0; v < count; ++v) {
        Doubles logits;
        double tolerance = 1e-5;
        for (const Expected& logit : std::span(all_logits).subspan(v * head.rows, head.rows)) {
          logits.push_back(logit.value);
          tolerance = std::max(tolerance, logit.tolerance);
        }
        expected.push_back({log_sum_exp(logits), tolerance});
        EXPECT_NEAR(logits.at(tokens[v]), *std::max_element(logits.begin(), logits.end()), tolerance);
      }
      EXPECT_TRUE(matches(read(normalizers), expected)) << describe(head, Placement::prepared, precision);
    }
  }
}

TEST_P(OnEveryBackend, TheBestTokenIsTheLowestAmongEquals) {
  Floats weights(1000, -5);
  weights[300] = weights[301] = weights[900] = -2;
  weights[999] = -7;
  const Buffer<std::int32_t> best = ids({-1, -1, -1});
  run(ReduceLogits{.head = matrix(plain_matrix(weights, 1)),
                   .input = buffer({1, -1, 0}),
                   .count = 3,
                   .best_tokens = best});
  EXPECT_EQ(read(best), (Ids{300, 999, 0}));
}

TEST_P(OnEveryBackend, ANaNHiddenStateHasNoNormalizerButAValidBestToken) {
  Floats input = gaussian_values(16, 1);
  input[3] = std::nanf("");
  const Buffer<float> normalizer = zeros(1);
  const Buffer<std::int32_t> best = ids({-1});
  const Matrix head = matrix(random_matrix(layouts::q8_row_f32, 600, 16, 2));
  run(ReduceLogits{head, buffer(input), 1, Precision::high, normalizer, best});
  EXPECT_FALSE(detail::is_finite(read(normalizer)[0]));
  EXPECT_LT(static_cast<std::uint32_t>(read(best)[0]), 600u);
}

TEST_P(OnEveryBackend, TargetsAreScoredFromTheirSlots) {
  const Ids slots = {2, 0, 2, 1};
  const Ids targets = {0, 99, 64, 17};
  const Floats hidden = gaussian_values(3 * 75, 1);
  const Floats normalizers = {1.5f, -20, 7};
  for (const Format& format : {Format(layouts::q8_row_f32), Format(layouts::q8_2f), Format(numbers::f16)}) {
    const StoredMatrix head = random_matrix(format, 100, 75, 2);
    const ExpectedValues logits = expected_product(head, hidden, Precision::exact);
    ExpectedValues expected;
    for (std::size_t i = 0; i < 4; ++i) expected.push_back(logits[slots[i] * 100 + targets[i]]);
    TargetLogProbabilities op{.head = matrix(head),
                              .input = spaced(hidden, 75).view,
                              .input_count = 3,
                              .from = ids(slots),
                              .targets = ids(targets),
                              .count = 4,
                              .output = zeros(4),
                              .precision = Precision::exact};
    run(op);
    EXPECT_TRUE(matches(read(op.output), expected)) << format.name();
    op.log_normalizers = spaced(normalizers, 1).view;
    run(op);
    EXPECT_TRUE(matches(read(op.output), plus(expected, Floats{-7, -1.5f, -7, 20}))) << format.name();
  }
}

TEST_P(OnEveryBackend, ATargetOrItsIndexOutOfRangeGivesNaN) {
  const float nan = std::nanf("");
  const Buffer<float> output = zeros(5);
  run(TargetLogProbabilities{.head = matrix(plain_matrix(Floats{2, 3}, 1)),
                             .input = buffer({4, 8, 16}),
                             .input_count = 2,
                             .from = ids({1, 2, -1, 0, 0}),
                             .targets = ids({1, 0, 0, 2, INT32_MIN}),
                             .count = 5,
                             .output = output,
                             .precision = Precision::exact});
  EXPECT_TRUE(same_bits(read(output), Floats{24, nan, nan, nan, nan}));
}

}  // namespace
}  // namespace llmcore::test
