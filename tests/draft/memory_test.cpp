#include "draft/memory.hpp"

#include <gtest/gtest.h>

#include <map>
#include <thread>

#include "draft/helpers.hpp"
#include "support/expect.hpp"
#include "support/synthetic_text.hpp"

namespace llmcore::test {
namespace {

DraftMemory small_memory(std::size_t bytes = 1 << 18) {
  return take(DraftMemory::create({.vocab_size = 5000, .memory_limit = bytes}));
}

TEST(DraftMemory, LetsEveryDrafterDrawOnOutputsButNotOnPrompts) {
  DraftMemory memory = small_memory();
  Drafter drafter = drafter_after(counting(100, 20), {.max_tokens = 8, .memory = memory});
  EXPECT_EQ(next_draft(drafter), Tokens{});
  take(memory.remember(counting(1, 50), counting(100, 50)));
  EXPECT_EQ(next_draft(drafter), counting(120, 8));
  EXPECT_EQ(draft_after(counting(1, 50), {.max_tokens = 2, .memory = memory}), counting(100, 2));
  EXPECT_EQ(draft_after(counting(1, 45), {.memory = memory}), Tokens{});
  EXPECT_EQ(draft_after(counting(100, 50), {.memory = memory}), Tokens{});
  EXPECT_EQ(draft_after(counting(100, 20)), Tokens{});
}

TEST(DraftMemory, AReplyThatRepeatsAnEarlierOneDraftsInFull) {
  DraftMemory memory = small_memory();
  take(memory.remember({}, counting(100, 200)));
  EXPECT_EQ(draft_after(counting(100, 50), {.memory = memory}), counting(150, 32));
}

TEST(DraftMemory, ForgetsTheOldestFirst) {
  DraftMemory memory = small_memory();
  ASSERT_TRUE(memory.capacity() > 730 && memory.capacity() < 780);
  for (std::int32_t request = 0; request < 40; ++request)
    take(memory.remember({}, counting(100 * request, 100)));
  EXPECT_EQ(memory.size(), memory.capacity());
  for (std::int32_t request = 0; request < 40; ++request) {
    const Tokens draft = draft_after(counting(100 * request, 20), {.max_tokens = 1, .memory = memory});
    EXPECT_EQ(draft, request < 33 ? Tokens{} : Tokens{100 * request + 20}) << request;
  }
}

TEST(DraftMemory, CountsWhatItHoldsAndNoMore) {
  for (const std::size_t vocabulary : {5, 60}) {  // With 4 ids in use, every follower has a place.
    DraftMemory memory = small_memory(1 << 16);
    Tokens all;
    for (std::uint64_t seed = 0; seed < 30; ++seed) {
      Tokens output = synthetic_text(20 + 17 * seed, vocabulary, seed);
      std::erase(output, vocabulary - 1);
      take(memory.remember({}, output));
      all = all + output + Tokens{-1};
    }
    const std::size_t oldest = all.size() - memory.capacity();
    for (std::size_t end = oldest - 300; end < all.size(); ++end) {
      const drafting::Hits hits = drafting::Memory::behind(memory).find(std::span(all).first(end));
      if (vocabulary == 5 && end >= oldest && all[end] >= 0) {
        EXPECT_NE(hits.count, 0U);
      }
      for (const drafting::Hit& hit : hits) {
        std::map<std::int32_t, float> counts;
        std::uint32_t total = 0;
        for (std::size_t i = oldest; i < all.size(); ++i) {
          if (all[i] >= 0 && std::equal(&all[end - hit.order], &all[end], &all[i - hit.order]))
            ++counts[all[i]], ++total;
        }
        ASSERT_EQ(hit.observations, total);
        for (const auto [token, share] : std::span(hit.followers).first(hit.count)) {
          ASSERT_GT(share, 0);
          ASSERT_LE(share, counts[token] / total);
          ASSERT_TRUE(vocabulary != 5 || share == counts[token] / total);
        }
      }
    }
  }
}

TEST(DraftMemory, SavesTheTableOfWhatItHolds) {
  DraftMemory memory = small_memory();
  take(memory.remember({}, counting(4000, 900)));
  // These fill it to the brim, with a place for each end and for the placeholder.
  const Tokens prompt = counting(1, 10), first = synthetic_text(300, 50, 1);
  const Tokens second = synthetic_text(memory.capacity() - 10 - 300 - 3 - 3, 50, 2);
  take(memory.remember(prompt, first + Tokens{-200, 7, 8, 9}));
  take(memory.remember({}, second));

  DraftBuilder builder = take(DraftBuilder::create({.vocab_size = 5000, .min_count = 1}));
  take(builder.add_context(prompt));
  for (const Tokens& text : {first, Tokens{7, 8, 9}, second}) {
    take(builder.add(text));
    take(builder.end_stream());
  }
  const TemporaryFolder folder;
  take(memory.write_file(folder.path("table")));
  EXPECT_TRUE(contents_of(folder.path("table")) == as_text(take(builder.build()).bytes()));

  take(small_memory().write_file(folder.path("empty")));
  EXPECT_EQ(take(DraftTable::open(folder.path("empty"))).entries(), 0U);
}

TEST(DraftMemory, ThreadsShareIt) {
  DraftMemory memory = small_memory();
  std::vector<std::thread> threads;
  for (std::int32_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([memory, thread]() mutable {
      const Tokens text = counting(1000 * thread, 150);
      Drafter drafter = drafter_after(std::span(text).first(60), {.max_tokens = 8, .memory = memory});
      for (int turn = 0; turn < 50; ++turn) {
        take(memory.remember({}, text));
        const Tokens draft = next_draft(drafter);
        EXPECT_EQ(draft, counting(text[60], draft.size()));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(memory.size(), memory.capacity());
}

TEST(DraftMemory, RefusesBadOptions) {
  constexpr ErrorCode wrong = ErrorCode::invalid_argument;
  EXPECT_TRUE(fails_with(DraftMemory::create({}), wrong, "vocabulary size"));
  EXPECT_TRUE(
      fails_with(DraftMemory::create({.vocab_size = 9, .memory_limit = 100}), wrong, "at least 16384"));
  EXPECT_TRUE(
      fails_with(Drafter::create({.mode = DraftMode::lookup, .memory = small_memory()}), wrong, "blend"));
  EXPECT_TRUE(fails_with(Drafter::create({.table = fixture_table("o8.bin"), .memory = small_memory()}), wrong,
                         "5000 ids"));
}

}  // namespace
}  // namespace llmcore::test
