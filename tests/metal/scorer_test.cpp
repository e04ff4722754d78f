#include <gmock/gmock.h>

#include <sstream>

#include "backend/fixture.hpp"
#include "io/json.hpp"
#include "llmcore/scorer/sentence_model.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

namespace llmcore::test {
namespace {

TEST_P(OnEveryBackend, GoldenScores) {
  for (const auto* name : {"tiny-int8", "tiny-flags-int8", "odd-int8", "odd-f16"}) {
    const std::string stem = fixture_path(formatted("scorer/{}", name));
    const SentenceModel model = take(SentenceModel::load_file(stem + ".safetensors", {backend_}));
    std::istringstream lines(contents_of(stem + ".jsonl"));
    std::size_t cases = 0;
    for (std::string line; std::getline(lines, line); ++cases) {
      const Json golden = Json::parse(line);
      std::vector<std::string> texts;
      std::vector<double> expected;
      for (const Json& text : golden["texts"].items()) texts.push_back(text.string());
      for (const Json& score : golden["scores"].items()) expected.push_back(score.number());
      // Every precision is F32 here, so the tolerance is that of `exact`.
      EXPECT_THAT(take(model.score_sentences(golden["context"].string(), texts)),
                  testing::Pointwise(testing::DoubleNear(0.001), expected))
          << name << ": " << line;
    }
    EXPECT_GT(cases, 0U) << name;
  }
}

}  // namespace
}  // namespace llmcore::test
