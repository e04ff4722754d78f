#include <atomic>
#include <thread>

#include "scorer/small_model.hpp"

namespace llmcore::test {
namespace {

/// Types, deletes and commits at random, with few characters, so that paths are often met again.
class Typist {
 public:
  Ids context{bos};
  std::vector<Ids> texts{{3}};

  void next_key() {
    if (random_.one_in(5)) context.insert(context.end(), texts[0].begin(), texts[0].end());
    if (random_.one_in(3) || context.size() > 10)
      context.resize(1 + random_.below(std::min<std::size_t>(context.size(), 10)));
    texts.resize(1 + random_.below(12), texts.back());
    for (Ids& text : texts) {
      if (random_.one_in(3) || text.size() == 6) text.resize(random_.below(text.size() + 1) / 2);
      if (!random_.one_in(4)) text.push_back(random_.between(3, 5));
    }
  }

 private:
  Random random_{7};
};

TEST(Cache, AScoreHasTheSameBitsInAnyBatchCacheAndThreadCount) {
  for (const DeviceInfo& device : cpu_devices()) {
    for (const Precision precision : {Precision::exact, Precision::high, Precision::fast}) {
      const SmallModel alone(small_config, {take(Backend::open(device.name)), precision});
      const SmallModel threaded(small_config,
                                {take(Backend::open(device.name, {take(make_thread_pool(3))})), precision});
      Scorer fresh = alone.scorer();
      Scorer roomy = threaded.scorer();
      Scorer tight = alone.scorer({.memory_limit = 0});
      Typist typist;
      for (int key = 0; key < 80; ++key, typist.next_key()) {
        std::vector<double> expected;
        for (const Ids& text : typist.texts) {
          fresh.clear();
          expected.push_back(score_ids(fresh, typist.context, {text})[0]);
        }
        Ids best(1);
        if (key % 7 == 0) take(tight.best_next(typist.context, best));  // It leaves no normaliser behind.
        ASSERT_EQ(score_ids(roomy, typist.context, typist.texts), expected) << device.name << " " << key;
        ASSERT_EQ(score_ids(tight, typist.context, typist.texts), expected) << device.name << " " << key;
      }
    }
  }
}

TEST(Cache, ThreadsThatReallyShareTheWorkChangeNoBit) {
  const SentenceModelConfig config{
      .vocab_size = 2000, .layers = 2, .heads = 4, .width = 128, .context_length = 64};
  const std::vector<Ids> texts{run_of(50, 70), run_of(60, 75), run_of(50, 55)};
  Scorer one = SmallModel(config).scorer();
  Scorer three = SmallModel(config, {take(Backend::cpu({take(make_thread_pool(3))}))}).scorer();
  const std::vector<double> scores = score_ids(three, run_of(0, 40), texts);
  for (std::size_t i = 0; i < texts.size(); ++i)
    EXPECT_EQ(score_ids(one, run_of(0, 40), {texts[i]})[0], scores[i]);
}

TEST(Cache, OnlyNewPositionsAreComputed) {
  Scorer scorer = SmallModel().scorer();
  const auto computed = [&](const Ids& context, const std::vector<Ids>& texts) {
    score_ids(scorer, context, texts);
    return scorer.computed_positions();
  };
  EXPECT_EQ(computed({bos, 3, 4}, {{5, 6, 7}, {5, 6, 8}, {5, 9}}), 5U);  // the context, 5 and 5 6
  EXPECT_EQ(computed({bos, 3, 4}, {{5, 6, 7, 9}, {5, 6, 8, 9}}), 2U);    // typing
  EXPECT_EQ(computed({bos, 3, 4}, {{5, 20}, {21}}), 0U);                 // deleting
  EXPECT_EQ(computed({bos, 3, 4, 5, 6, 7, 9}, {{3}, {4}}), 1U);          // committing
  EXPECT_EQ(computed({bos, 3}, {{7}}), 1U);                              // deleting into the context
  scorer.clear();
  EXPECT_EQ(computed({bos, 3}, {{7}}), 2U);
}

TEST(Cache, EveryKeystrokeCostsOnePositionForEachOf32Candidates) {
  // So deep that 5 MiB hold only 211 positions.
  const SentenceModelConfig config{
      .vocab_size = 40, .layers = 128, .heads = 1, .width = 16, .context_length = 32};
  Scorer scorer = SmallModel(config).scorer();
  std::vector<Ids> texts;
  for (const std::int32_t id : run_of(3, 35)) texts.push_back({id});
  score_ids(scorer, {bos, 3}, texts);
  for (int length = 2; length <= 20; ++length) {
    for (Ids& text : texts) text.push_back(4);
    score_ids(scorer, {bos, 3}, texts);
    EXPECT_EQ(scorer.computed_positions(), 32U) << length;
  }
}

TEST(Cache, ACallEvictsNothingThatItNeeds) {
  for (const std::int32_t other : {3, 20}) {  // It sorts before the kept text, and then after it.
    Scorer scorer = SmallModel().scorer({.memory_limit = 0});
    score_ids(scorer, {bos}, {run_of(10, 16)});
    score_ids(scorer, {bos}, {run_of(30, 41)});
    score_ids(scorer, {bos}, {run_of(10, 16), run_of(other, other + 6)});
    EXPECT_EQ(scorer.computed_positions(), 5U);
  }
}

TEST(Cache, SharedPrefixesAreComputedOnceEvenWhenTheBatchDoesNotFit) {
  Scorer scorer = SmallModel().scorer({.memory_limit = 0});
  std::vector<Ids> texts;
  for (std::int32_t i = 0; i < 100; ++i) texts.push_back({3 + i % 10, 4, 3 + i / 10, 5});
  score_ids(scorer, {bos}, texts);
  EXPECT_EQ(scorer.computed_positions(), 1U + 10 + 10 + 100);
  score_ids(scorer, {bos}, texts);
  EXPECT_EQ(scorer.computed_positions(), 121U - 16);
}

TEST(Cache, TheTypingPresetKeepsALongContext) {
  SentenceModelConfig config = small_config;
  config.context_length = 64;
  const SmallModel small(config);
  const auto computed_while_typing = [&](const ScoreRules& rules) {
    Scorer scorer = small.scorer({rules});
    std::size_t total = 0;
    for (std::int32_t length = 1; length <= 10; ++length) {
      take(scorer.score(spelled(run_of(3, 103)), {spelled(run_of(3, 3 + length))}));
      total += scorer.computed_positions();
    }
    return total;
  };
  EXPECT_EQ(computed_while_typing({}), 10U * 63);
  EXPECT_EQ(computed_while_typing(ScoreRules::typing()), 1U + 52 + 9);
}

TEST(Cache, StaysWithinItsLimitOrOneWindow) {
  const SmallModel small;
  EXPECT_THAT(small.scorer({.memory_limit = 100000}).cache_bytes(),
              testing::AllOf(testing::Gt(99000U), testing::Le(100000U)));
  EXPECT_EQ(small.scorer({.memory_limit = 0}).cache_bytes(),
            small.scorer({.memory_limit = 1000}).cache_bytes());
}

TEST(Cache, HoldsAHeadOfAnyWidthThatAModelFileAllows) {
  const SmallModel small({.vocab_size = 8, .layers = 1, .heads = 1, .width = 1030, .context_length = 4});
  Scorer scorer = small.scorer();
  EXPECT_NEAR(score_ids(scorer, {bos, 3}, {{4, 5}})[0], small.reference.score({bos, 3}, {4, 5}), 0.01);
}

/// Runs tasks on the calling thread, and raises a flag in the middle of a call.
struct Interrupter : Executor {
  std::atomic<bool> flag = false;
  int runs_left = -1;

  std::size_t concurrency() const override { return 2; }
  void run(std::size_t count, Task task) override {
    if (runs_left-- == 0) flag = true;
    for (std::size_t i = 0; i < count; ++i) task(i);
  }
};

TEST(Cache, ACancelledCallChangesNoLaterScore) {
  const SentenceModelConfig config{
      .vocab_size = 500, .layers = 3, .heads = 4, .width = 192, .context_length = 64};
  const auto interrupter = std::make_shared<Interrupter>();
  const SmallModel small(config, {take(Backend::cpu({interrupter}))});
  const std::vector<Ids> texts{run_of(50, 70), run_of(60, 75)};
  Scorer scorer = small.scorer({.memory_limit = 0});
  const std::vector<double> expected = score_ids(scorer, run_of(0, 20), texts);

  for (const int runs : {0, 3}) {
    std::vector<double> scores{7, 7};
    score_ids(scorer, run_of(100, 140), texts);
    interrupter->runs_left = runs;
    EXPECT_TRUE(fails_with(scorer.score_ids(run_of(0, 20), texts, scores, &interrupter->flag),
                           ErrorCode::cancelled, "cancelled"));
    EXPECT_THAT(scores, testing::Each(7));
    interrupter->flag = false;
    EXPECT_EQ(score_ids(scorer, run_of(0, 20), texts), expected);
  }
}

TEST(Cache, ThreadsShareAModel) {
  const SmallModel small;
  const auto context = [](int i) { return spelled(run_of(3 + i, 8 + i)); };
  const std::vector<std::string> texts{spelled(run_of(3, 9)), spelled(run_of(4, 7))};
  std::vector<std::vector<double>> expected;
  for (int i = 0; i < 20; ++i) expected.push_back(take(small.model.score_sentences(context(i), texts)));

  std::vector<std::thread> threads;
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      Scorer own = small.scorer();
      for (int step = 0; step < 20; ++step) {
        const int i = (step + 5 * t) % 20;
        EXPECT_EQ(take(own.score(context(i), texts)), expected[i]);
        EXPECT_EQ(take(small.model.score_sentences(context(i), texts)), expected[i]);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace
}  // namespace llmcore::test
