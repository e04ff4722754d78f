#include <algorithm>
#include <cmath>
#include <sstream>

#include "scorer/small_model.hpp"
#include "support/locations.hpp"

namespace llmcore::test {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

std::vector<std::string> backend_names() {
  std::vector<std::string> names;
  for (const DeviceInfo& device : take(Backend::list())) names.push_back(device.name);
  return names;
}

class Accuracy : public testing::TestWithParam<std::string> {
 protected:
  SentenceModelOptions options(Precision precision = Precision::high) const { return {backend_, precision}; }

  /// A GPU in software is a hundred times slower, so it gets a sample of the cases, and not the demo model.
  bool is_emulated() const { return backend_.info().description.starts_with("llvmpipe"); }

  void expect_golden(std::string_view name, Precision precision, double tolerance,
                     std::string_view variant = "") const {
    const std::string stem = fixture_path(formatted("scorer/{}", name));
    const SentenceModel model = take(SentenceModel::load_file(stem + ".safetensors", options(precision)));
    std::istringstream lines(contents_of(formatted("{}{}.jsonl", stem, variant)));
    std::size_t number = 0;
    for (std::string line; std::getline(lines, line);) {
      if (++number % 16 != 4 && is_emulated()) continue;
      const Json golden = Json::parse(line);
      std::vector<std::string> texts;
      std::vector<double> expected;
      for (const Json& text : golden["texts"].items()) texts.push_back(text.string());
      for (const Json& score : golden["scores"].items()) expected.push_back(score.number());
      EXPECT_THAT(take(model.score_sentences(golden["context"].string(), texts)),
                  Pointwise(DoubleNear(tolerance), expected))
          << name << ": " << line;
    }
  }

 private:
  Backend backend_ = take(Backend::open(GetParam()));
};

INSTANTIATE_TEST_SUITE_P(Backends, Accuracy, testing::ValuesIn(backend_names()), [](const auto& backend) {
  std::string name = backend.param;
  std::replace(name.begin(), name.end(), ':', '_');
  return name;
});

TEST_P(Accuracy, GoldenScores) {
  for (const auto* name : {"tiny-int8", "tiny-flags-int8", "odd-int8", "odd-f16"}) {
    expect_golden(name, Precision::exact, 0.001);
    expect_golden(name, Precision::high, 0.01);
  }
}

TEST_P(Accuracy, GoldenScoresOfATrainedModel) {
  if (is_emulated()) GTEST_SKIP() << "too slow on a GPU in software";
  expect_golden("demo", Precision::exact, 0.001);
  expect_golden("demo", Precision::high, 0.01);
  expect_golden("demo", Precision::fast, 0.5);
}

TEST_P(Accuracy, LongOrRepetitiveTextsKeepTheirBound) {
  if (is_emulated()) GTEST_SKIP() << "too slow on a GPU in software";
  expect_golden("demo", Precision::high, 0.01, "-hard");
}

/// A random model whose last norm multiplies every `step`th channel by `gain`.
ModelContents with_last_gains(float gain, std::size_t step) {
  std::vector<float> gains(small_config.width, 1);
  for (std::size_t i = 0; i < gains.size(); i += step) gains[i] = gain;
  ModelContents contents = random_model(small_config);
  contents.tensors["ln_f.weight"].data = raw_bytes(gains);
  return contents;
}

// Large logits leave one token nearly all the probability, and magnify any mismatch with the denominator.
TEST_P(Accuracy, TheProbabilitiesOfAllTokensSumToOneAtEveryPrecision) {
  std::vector<Ids> tokens;
  for (const std::int32_t id : run_of(0, 150)) tokens.push_back({id});
  for (const Precision precision : {Precision::exact, Precision::high, Precision::fast}) {
    Scorer scorer = SmallModel(with_last_gains(20, 1), small_config, options(precision)).scorer();
    for (std::int32_t last = 3; last < (is_emulated() ? 5 : 12); ++last) {
      const std::vector<double> scores = score_ids(scorer, {bos, last}, tokens);
      EXPECT_THAT(scores, testing::Each(testing::Le(0)));
      double sum = 0;
      for (const double score : scores) sum += std::exp(score);
      EXPECT_NEAR(sum, 1, 1e-4);
    }
  }
}

// As in GPT-2, one huge input of the head, which tells no tokens apart, would set the scale of all the
// others.
TEST_P(Accuracy, AnOutlierInTheLastNormCostsNothing) {
  ModelContents contents = with_last_gains(1000, small_config.width);
  for (std::size_t row = 0; row < small_config.vocab_size; ++row)
    contents.tensors["tok.weight"].data[row * small_config.width] = 0;
  for (const auto& [precision, tolerance] : {std::pair{Precision::high, 0.002}, {Precision::fast, 0.3}}) {
    const SmallModel small(contents, small_config, options(precision));
    Scorer scorer = small.scorer();
    for (const Ids& text : {run_of(3, 18), run_of(50, 65)})
      EXPECT_NEAR(score_ids(scorer, {bos}, {text})[0], small.reference.score({bos}, text), tolerance);
  }
}

TEST_P(Accuracy, DistributionsAndBestTokens) {
  for (const bool self_normalized : {false, true}) {
    SentenceModelConfig config = small_config;
    config.self_normalized = config.gelu_tanh = self_normalized;
    const SmallModel small(config, options(Precision::exact));
    const Ids ids = run_of(25, 40, {bos});
    const auto expected = small.reference.predictions(ids);
    // Of a long text, <bos> and the last 15 characters remain.
    EXPECT_THAT(take(small.model.next_log_probabilities(spelled(run_of(10, 40)))),
                Pointwise(DoubleNear(1e-4), expected.back()));

    Ids best(ids.size());
    take(small.scorer().best_next(ids, best));
    for (std::size_t i = 0; i < ids.size(); ++i) {
      EXPECT_EQ(best[i], std::max_element(expected[i].begin(), expected[i].end()) - expected[i].begin());
    }
  }
}

TEST_P(Accuracy, ABatchLargerThanTheCache) {
  const SmallModel small(small_config, options());
  Scorer scorer = small.scorer({.memory_limit = 0});
  std::vector<Ids> texts;
  std::vector<double> expected;
  for (std::int32_t i = 0; i < (is_emulated() ? 10 : 60); ++i) {
    texts.push_back(run_of(i + 3, i + 3 + i % 9, {3 + i % 4, 7}));
    expected.push_back(small.reference.score({bos, 5, 6}, texts.back()));
  }
  for (int call = 0; call < 2; ++call) {
    EXPECT_THAT(score_ids(scorer, {bos, 5, 6}, texts), Pointwise(DoubleNear(0.01), expected));
  }
}

TEST_P(Accuracy, AContextLongerThanOnePass) {
  SentenceModelConfig config = small_config;
  config.context_length = 150;
  const SmallModel small(config, options());
  Scorer scorer = small.scorer();
  EXPECT_NEAR(score_ids(scorer, run_of(0, 140), {run_of(3, 13)})[0],
              small.reference.score(run_of(0, 140), run_of(3, 13)), 0.01);
}

// Every product of the 640 in a row is at its limit, which overflows a careless 32-bit or 16-bit sum.
TEST_P(Accuracy, WeightsAndActivationsAtTheirLimits) {
  const SentenceModelConfig config{
      .vocab_size = 20, .layers = 1, .heads = 2, .width = 160, .context_length = 8};
  ModelContents contents = random_model(config);
  contents.tensors["blocks.0.fc.weight"].data.assign(640 * 160, 127);
  contents.tensors["blocks.0.fc.weight.scale"].data = raw_bytes(std::vector(640, 1e-6F));
  contents.tensors["blocks.0.fc.bias"].data = raw_bytes(std::vector(640, 1.0F));
  contents.tensors["blocks.0.out.weight"].data.assign(160 * 640, 127);
  for (const Precision precision : {Precision::high, Precision::fast}) {
    const SmallModel small(contents, config, options(precision));
    Scorer scorer = small.scorer();
    EXPECT_NEAR(score_ids(scorer, {bos}, {{5, 6, 7}})[0], small.reference.score({bos}, {5, 6, 7}),
                precision == Precision::high ? 0.01 : 0.2);
  }
}

}  // namespace
}  // namespace llmcore::test
