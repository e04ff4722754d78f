#include "scorer/small_model.hpp"
#include "support/count_allocations.hpp"

namespace llmcore::test {
namespace {

TEST(Allocation, AWarmScorerNeedsNone) {
  Scorer scorer = SmallModel().scorer({.memory_limit = 0});
  std::vector<double> scores(2);
  for (std::int32_t call = 0; call < 10; ++call) {
    const std::string context = spelled(run_of(3 + call, 8 + call));
    const std::vector<std::string> texts{spelled(run_of(20 + call, 30 + call)), spelled(run_of(40, 50))};
    const std::size_t before = allocations;
    take(scorer.score(context, texts, scores));
    const std::size_t made = allocations - before;
    EXPECT_TRUE(call == 0 ? made > 0 : call < 3 || made == 0) << made << " allocations in call " << call;
  }
}

}  // namespace
}  // namespace llmcore::test
