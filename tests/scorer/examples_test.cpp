#include <atomic>
#include <string>
#include <vector>

#include "llmcore/scorer/scorer.hpp"
#include "support/expect.hpp"
#include "support/locations.hpp"

namespace {

const std::string path = llmcore::test::fixture_path("scorer/demo.safetensors");

llmcore::Result<std::vector<double>> score_a_keystroke() {
  // [example scorer-typing]
  auto model = llmcore::SentenceModel::load_file(path);  // Once for the process.
  if (!model) return model.error();
  auto scorer = llmcore::Scorer::create(*model, {.rules = llmcore::ScoreRules::typing()});  // Once a field.
  if (!scorer) return scorer.error();

  // On every keystroke, with all the text before the cursor. A newer keystroke sets `superseded`.
  std::atomic<bool> superseded = false;
  std::vector<std::string> candidates{"旅游", "绿油", "铝有"};
  std::vector<double> scores(candidates.size());
  auto scored = scorer->score("我想去北京", candidates, scores, &superseded);  // -11.63, -16.98, -25.53
  // [end]
  if (!scored) return scored.error();
  return scores;
}

TEST(ScorerExamples, Typing) {
  const std::vector<double> scores = llmcore::take(score_a_keystroke());
  EXPECT_NEAR(scores[0], -11.632099, 0.01);
  EXPECT_NEAR(scores[2], -25.526045, 0.01);
}

TEST(ScorerExamples, ThePortsCall) {
  auto model = llmcore::SentenceModel::load_file(path);
  auto scores = model->score_sentences("It is hard to ", {"recognize speech", "wreck a nice beach"});
  EXPECT_NEAR((*scores)[0], -16.801797, 0.01);
  EXPECT_NEAR((*scores)[1], -32.890808, 0.01);
}

}  // namespace
