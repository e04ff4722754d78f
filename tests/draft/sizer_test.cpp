#include "llmcore/draft/sizer.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "draft/helpers.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

using Cost = std::function<double(std::size_t)>;

/// Chains of 32 tokens that each claim one probability, on a machine whose times are made up.
class Simulation {
 public:
  Simulation(double claimed, double actual)
      : probabilities_(32, static_cast<float>(claimed)), actual_(actual) {}

  /// The expected tokens a second over `passes`, as a share of what the best fixed size gives. The sizer is
  /// told `noise(pass)` times the true time.
  double run(
      const Cost& cost, std::size_t passes, const Cost& noise = [](std::size_t) { return 1; }) {
    double tokens = 0, seconds = 0, best = 0;
    for (std::size_t pass = 0; pass < passes; ++pass) {
      const Draft draft = sizer.trim({tokens_, probabilities_, parents_});
      std::size_t accepted = 0;
      while (accepted < draft.tokens.size() && random_.below(1000) < 1000 * actual_) ++accepted;
      sizer.record(draft, accepted, cost(draft.tokens.size()) * noise(pass));
      tokens += expected(draft.tokens.size());
      seconds += cost(draft.tokens.size());
    }
    for (std::size_t size = 0; size <= 32; ++size) best = std::max(best, expected(size) / cost(size));
    return tokens / seconds / best;
  }

  DraftSizer sizer;

 private:
  double expected(std::size_t size) const { return (1 - std::pow(actual_, size + 1)) / (1 - actual_); }

  Tokens tokens_ = counting(0, 32), parents_ = counting(-1, 32);
  std::vector<float> probabilities_;
  double actual_;
  Random random_{1};
};

Cost linear(double row) {
  return [row](std::size_t size) { return 0.02 * (1 + row * static_cast<double>(size)); };
}

TEST(DraftSizer, ComesNearTheBestSizeOnAnyMachine) {
  const Cost tiles_of_four = [](std::size_t size) {
    return 1 + 0.7 * std::floor(static_cast<double>(size) / 4);
  };
  const Cost dear_batches = [](std::size_t size) {
    return size == 0 ? 1 : 2.5 + 0.01 * static_cast<double>(size);
  };
  int machine = 0;
  for (const Cost& cost :
       {linear(0.005), linear(0.06), linear(0.46), linear(1), tiles_of_four, dear_batches}) {
    for (const double probability : {0.2, 0.6, 0.95})
      EXPECT_GT(Simulation(probability, probability).run(cost, 300), 0.93)
          << machine << " at " << probability;
    ++machine;
  }
}

TEST(DraftSizer, LearnsWhatARowCosts) {
  Simulation simulation(0.8, 0.8);
  simulation.run(linear(0.1), 50);
  EXPECT_NEAR(simulation.sizer.relative_cost(8), 1.8, 0.02);
  simulation.run(linear(0.4), 500);
  EXPECT_NEAR(simulation.sizer.relative_cost(2), 1.8, 0.2);
}

TEST(DraftSizer, IsNotMisledByInterruptionsOrAGrowingContext) {
  for (std::size_t phase = 0; phase < 7; ++phase) {
    const Cost interrupted = [phase](std::size_t pass) { return pass % 7 == phase ? 20 : 1; };
    EXPECT_GT(Simulation(0.7, 0.7).run(linear(0.1), 400, interrupted), 0.9) << phase;
  }
  const Cost growing = [](std::size_t pass) { return 1 + static_cast<double>(pass) / 100; };
  EXPECT_GT(Simulation(0.7, 0.7).run(linear(0.1), 400, growing), 0.95);
}

TEST(DraftSizer, StopsTrustingADrafterThatIsWrong) {
  EXPECT_GT(Simulation(0.8, 0.05).run(linear(0.3), 300), 0.9);
}

TEST(DraftSizer, WeighsATreeByItsPathsAndIgnoresImpossibleTimes) {
  const Tokens tokens{1, 2, 3}, parents{-1, -1, 1};
  const std::vector<float> probabilities{0.5F, 0.3F, 0.1F};
  const Draft tree{tokens, probabilities, parents};
  DraftSizer sizer;
  for (const double seconds : {0.0, -1.0, double{NAN}, double{INFINITY}, 1.0}) sizer.record({}, 0, seconds);
  EXPECT_TRUE(sizer.trim(tree).tokens.empty());
  sizer.record({}, 0, 1);
  sizer.record(tree, 1, 1.3);
  EXPECT_EQ(copy_of(sizer.trim(tree).parents), (Tokens{-1, -1}));
}

}  // namespace
}  // namespace llmcore::test
