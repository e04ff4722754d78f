#include <gtest/gtest.h>

#include <array>

#include "draft/helpers.hpp"
#include "llmcore/draft/ember_view.hpp"
#include "llmcore/draft/replay.hpp"
#include "support/count_allocations.hpp"
#include "support/synthetic_text.hpp"

namespace llmcore::test {
namespace {

constexpr std::size_t vocabulary = 300;

class DraftAllocations : public testing::TestWithParam<DraftTableFormat> {
 protected:
  /// `any_table` is a `DraftTable` or an `EmberView`.
  template <typename AnyTable>
  void expect_none_from(const AnyTable& any_table) const {
    std::array<std::int32_t, 8> out{};
    std::size_t drafted = 0;
    const std::size_t before = allocations;
    for (std::size_t length = 0; length <= text.size(); ++length)
      drafted += take(any_table.draft(std::span(text).first(length), out));
    EXPECT_EQ(allocations - before, 0U);
    EXPECT_GT(drafted, 0U);
  }

  const DraftTable table =
      table_from(synthetic_text(30'000, vocabulary, 1), {.vocab_size = vocabulary, .format = GetParam()});
  const Tokens text = synthetic_text(3000, vocabulary, 2);
};

INSTANTIATE_TEST_SUITE_P(BothFormats, DraftAllocations,
                         testing::Values(DraftTableFormat::native, DraftTableFormat::ember));

TEST_P(DraftAllocations, ATableMakesNone) {
  expect_none_from(table);
  if (GetParam() == DraftTableFormat::ember) expect_none_from(take(EmberView::from_bytes(table.bytes())));
}

TEST_P(DraftAllocations, ADrafterMakesNoneOnceItHasHeldAsLongAHistory) {
  for (const DraftMode mode : {DraftMode::blend, DraftMode::table, DraftMode::lookup, DraftMode::fill}) {
    Drafter drafter = take(Drafter::create({.table = table, .mode = mode, .stop_tokens = {7}}));
    const std::size_t cold = allocations;
    take(drafter.append(Tokens(text.size(), 1)));
    const std::size_t warm = allocations;
    const ReplayCounts counts = take(replay(drafter, {}, text));
    drafter.truncate(100);
    take(drafter.set_theta(0));
    take(drafter.draft());
    EXPECT_EQ(allocations - warm, 0U) << "mode " << static_cast<int>(mode);
    EXPECT_GT(warm - cold, 1U) << "the counter misses the growth of the history";
    EXPECT_GT(counts.drafted, 0U);
  }
}

TEST_P(DraftAllocations, NorDoTreesAndAMemory) {
  DraftMemory memory = take(DraftMemory::create({.vocab_size = vocabulary, .memory_limit = 1 << 18}));
  Drafter drafter = drafter_after(text, {.table = table, .theta = 0, .tree = true, .memory = memory});
  const std::size_t warm = allocations;
  take(memory.remember({}, text));
  const ReplayCounts counts = take(replay(drafter, {}, std::span(text).first(300)));
  EXPECT_EQ(allocations - warm, 0U);
  EXPECT_GT(counts.drafted, 0U);
}

}  // namespace
}  // namespace llmcore::test
