#include "llmcore/draft/builder.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <map>

#include "draft/helpers.hpp"
#include "draft/table/table.hpp"
#include "io/system/scratch_space.hpp"
#include "llmcore/draft/merge.hpp"
#include "support/expect.hpp"
#include "support/synthetic_text.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

constexpr DraftTableFormat ember = DraftTableFormat::ember;
constexpr DraftTableFormat native = DraftTableFormat::native;
constexpr ErrorCode wrong = ErrorCode::invalid_argument;

testing::AssertionResult has_bytes(const DraftTable& table, std::string_view expected) {
  if (as_text(table.bytes()) == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the bytes differ; sizes " << table.bytes().size() << " and "
                                     << expected.size();
}

DraftBuilderOptions every_context(DraftTableFormat format, std::size_t orders) {
  return {.vocab_size = 100, .format = format, .orders = orders, .min_count = 1, .prune = false};
}

TEST(DraftBuilder, ReproducesTheGoldenTablesInAnyMemory) {
  const struct {
    const char* table;
    const char* stream;
    DraftBuilderOptions options;
  } cases[] = {{"o4-pruned.bin", "stream.u16", {}},
               {"o4-c2-p25-pruned.bin", "stream.u16", {.min_count = 2, .min_confidence = 0.25}},
               {"o4-unpruned.bin", "stream.u16", {.prune = false}},
               {"o8.bin", "stream.u16", {.orders = 8, .min_count = 4}},
               {"o6-stream2.bin", "stream2.u16", {.orders = 6, .min_count = 2}}};
  for (const auto& each : cases) {
    for (const std::uint64_t memory : {1, 1 << 30}) {
      DraftBuilderOptions options = each.options;
      options.vocab_size = golden_vocabulary;
      options.format = ember;
      options.memory_limit = memory;
      EXPECT_TRUE(has_bytes(table_from(read_stream(draft_fixture(each.stream)), options),
                            contents_of(draft_fixture(each.table))))
          << each.table << " in " << memory;
    }
  }
}

TEST(DraftBuilder, BytesDependNotOnMemoryThreadsOrPieces) {
  const std::shared_ptr<Executor> pool = take(make_thread_pool(3));
  for (const auto& [format, vocabulary] : {std::pair{ember, 50000}, {native, 200000}, {native, INT32_MAX}}) {
    // One context is far too common to sort in the smallest memory.
    Tokens corpus = synthetic_text(60'000, vocabulary, 1);
    for (std::size_t i = 0; i < 6000; ++i)
      corpus.insert(corpus.end(), {7, 7, 7, i % 3 ? vocabulary - 2 : corpus[i] % 999});
    DraftBuilderOptions options{
        .vocab_size = static_cast<std::size_t>(vocabulary), .format = format, .min_count = 2};
    const std::string expected(as_text(table_from(corpus, options).bytes()));
    for (const std::uint64_t memory : {1, 1 << 20, 1 << 27}) {
      options.memory_limit = memory;
      options.executor = pool;
      DraftBuilder builder = take(DraftBuilder::create(options));
      for (std::span<const std::int32_t> rest = corpus; !rest.empty();) {
        const auto piece = rest.first(std::min<std::size_t>(rest.size(), 1 + rest.size() % 5003));
        take(builder.add(piece));
        rest = rest.subspan(piece.size());
      }
      EXPECT_TRUE(has_bytes(take(builder.build()), expected)) << vocabulary << " in " << memory;
    }
  }
}

TEST(DraftBuilder, NativeEntriesAreThoseOfCountingInAMap) {
  for (const std::size_t vocabulary : {50, 3'000'000}) {
    const Tokens corpus = synthetic_text(20'000, vocabulary, 2);
    const DraftTable table =
        table_from(corpus, {.vocab_size = vocabulary, .orders = 3, .min_confidence = 0.2});
    for (std::size_t order = 1; order <= 3; ++order) {
      std::map<Tokens, std::map<std::int32_t, int>> followers;
      for (std::size_t i = order; i < corpus.size(); ++i)
        ++followers[Tokens(&corpus[i - order], &corpus[i])][corpus[i]];
      // The number of observations, and then each follower and its confidence.
      std::map<std::vector<std::int64_t>, int> unmatched;
      for (const auto& [context, counts] : followers) {
        int total = 0;
        for (const auto& count : counts) total += count.second;
        std::vector<std::pair<std::int32_t, double>> ranked(counts.begin(), counts.end());
        std::stable_sort(ranked.begin(), ranked.end(), [](auto a, auto b) { return a.second > b.second; });
        ranked.resize(std::min<std::size_t>(ranked.size(), 4));
        std::vector<std::int64_t> expected{total};
        for (const auto& [token, count] : ranked) {
          if (const long confidence = std::lrint(count / total * 255))
            expected.insert(expected.end(), {token, confidence});
        }
        if (total >= 2 && ranked[0].second / total >= 0.2) ++unmatched[expected];
      }
      const drafting::Table& stored = drafting::Table::behind(table);
      for (std::size_t i = 0; i < table.entries(order); ++i) {
        const drafting::Entry entry = stored.entry(order, i);
        const drafting::RunnersUp others = drafting::runners_up(stored.layout().block(order), i);
        std::vector<std::int64_t> actual{entry.observations(), entry.token, entry.confidence()};
        for (std::size_t rank = 0; rank < others.count; ++rank)
          actual.insert(actual.end(), {others.tokens[rank], others.confidences[rank]});
        --unmatched[actual];
      }
      EXPECT_TRUE(
          std::all_of(unmatched.begin(), unmatched.end(), [](const auto& left) { return left.second == 0; }));
      EXPECT_GT(table.entries(order), 10U);
    }
  }
}

TEST(DraftBuilder, ContextsDoNotCrossStreams) {
  for (const DraftTableFormat format : {native, ember}) {
    DraftBuilder builder = take(DraftBuilder::create(every_context(format, 2)));
    take(builder.add(Tokens{1, 2}));
    take(builder.end_stream());
    take(builder.add(Tokens{3, 4}));
    const DraftTable table = take(builder.build());
    EXPECT_EQ(table.entries(), 2U);
    EXPECT_EQ(table_draft(table, {1}), Tokens{2});
  }
}

TEST(DraftBuilder, PromptsServeAsContextOnly) {
  DraftBuilder builder = take(DraftBuilder::create(every_context(ember, 3)));
  take(builder.add_context(Tokens{1, 2, 3}));
  take(builder.add(Tokens{4}));
  const DraftTable table = take(builder.build());
  for (const std::size_t order : {1, 2, 3}) EXPECT_EQ(table.entries(order), 1U);
  EXPECT_EQ(table_draft(table, {1, 2, 3}), Tokens{4});
}

TEST(DraftBuilder, PrunesWhenAShorterOrderIsEmpty) {
  // After one token two followers are equally likely; after two the next is certain.
  const DraftTable table =
      table_from(repeated({1, 1, 2, 2}, 50), {.vocab_size = 3, .format = ember, .min_confidence = 0.9});
  EXPECT_EQ(table.entries(1), 0U);
  EXPECT_EQ(table.entries(2), 4U);
  EXPECT_EQ(table.entries(3), 0U);
}

TEST(DraftBuilder, AnEmptyCorpusGivesAnEmptyTable) {
  for (const DraftTableFormat format : {native, ember}) {
    const DraftTable table = table_from({}, {.vocab_size = 1, .format = format});
    EXPECT_EQ(table.entries(), 0U);
    EXPECT_EQ(table_draft(table, {0, 0}), Tokens{});
  }
}

TEST(DraftBuilder, RefusesBadOptions) {
  const auto create = [](DraftBuilderOptions options) { return DraftBuilder::create(std::move(options)); };
  EXPECT_TRUE(fails_with(create({}), wrong, "vocabulary size"));
  EXPECT_TRUE(fails_with(create({.vocab_size = 65536, .format = ember}), wrong, "too large for the ember"));
  EXPECT_TRUE(fails_with(create({.vocab_size = 9, .orders = 9}), wrong, "1 to 8 orders"));
  EXPECT_TRUE(fails_with(create({.vocab_size = 9, .min_confidence = NAN}), wrong, "confidence"));
}

TEST(DraftBuilder, ARefusedPieceLeavesNoTrace) {
  DraftBuilderOptions options = every_context(native, 2);
  options.memory_limit = 1;
  DraftBuilder builder = take(DraftBuilder::create(options));
  take(builder.add(Tokens{1, 2}));
  Tokens bad(50'000, 9);
  bad.push_back(100);
  EXPECT_TRUE(fails_with(builder.add(bad), wrong, "id 100 at position 50002"));
  EXPECT_TRUE(fails_with(builder.add(Tokens{-1}), wrong, "id -1"));
  take(builder.add(Tokens{3}));
  EXPECT_TRUE(has_bytes(take(builder.build()), as_text(table_from({1, 2, 3}, options).bytes())));
}

TEST(DraftBuilder, ReportsProgressAndCancelsWithoutATrace) {
  const TemporaryFolder folder;
  const std::string path = folder.write("table", "earlier");
  std::vector<double> reports;
  double cancel_at = 0.5;
  const auto progress = [&](double done) { return reports.emplace_back(done) < cancel_at; };
  // On Windows the file of spilled text has a name for as long as the builder lives.
  const TemporaryFolder elsewhere;
  DraftBuilder builder =
      take(DraftBuilder::create({.vocab_size = 1000,
                                 .memory_limit = 1,
                                 .temporary_directory = (on_windows ? elsewhere : folder).path(),
                                 .progress = progress}));
  take(builder.add(synthetic_text(30'000, 1000, 3)));
  EXPECT_TRUE(fails_with(builder.write_file(path), ErrorCode::cancelled, "cancelled"));
  EXPECT_EQ(contents_of(path), "earlier");
  EXPECT_EQ(folder.names(), std::vector<std::string>{"table"});

  reports.clear();
  cancel_at = 2;
  take(builder.write_file(path));
  EXPECT_TRUE(std::is_sorted(reports.begin(), reports.end()));
  EXPECT_EQ(reports.back(), 1);
  EXPECT_TRUE(has_bytes(take(builder.build()), contents_of(path)));
}

TEST(DraftBuilderDeathTest, AProcessKilledWhileCountingLeavesNothing) {
#ifdef _WIN32
  GTEST_SKIP() << "it needs fork and signals";
#else
  const TemporaryFolder folder;
  const std::string path = folder.write("table", "earlier");
  for (const int signal : {SIGINT, SIGKILL}) {
    const auto kill_halfway = [signal](double done) {
      std::signal(SIGINT, SIG_DFL);  // A shell starts background jobs with it ignored.
      return done < 0.5 || std::raise(signal) == 0;
    };
    DraftBuilder builder = take(DraftBuilder::create({.vocab_size = 1000,
                                                      .memory_limit = 1,
                                                      .temporary_directory = folder.path(),
                                                      .progress = kill_halfway}));
    take(builder.add(synthetic_text(30'000, 1000, 3)));
    EXPECT_EXIT(take(builder.write_file(path)), testing::KilledBySignal(signal), "");
    EXPECT_EQ(contents_of(path), "earlier");
    EXPECT_EQ(folder.names(), std::vector<std::string>{"table"});
  }
#endif
}

TEST(DraftBuilder, GivesItsBytesToASinkUntilThatFails) {
  DraftBuilder builder =
      take(DraftBuilder::create({.vocab_size = golden_vocabulary, .format = DraftTableFormat::ember}));
  take(builder.add(read_stream(draft_fixture("stream.u16"))));
  std::string bytes;
  take(builder.write([&](std::span<const std::byte> piece) {
    bytes += as_text(piece);
    return Result<void>();
  }));
  EXPECT_TRUE(bytes == contents_of(draft_fixture("o4-pruned.bin")));
  EXPECT_TRUE(fails_with(builder.write([](auto) {
    return Error{ErrorCode::io, "full"};
  }),
                         ErrorCode::io, "full"));
}

TEST(DraftBuilder, RefusesAnUnwritablePathBeforeCounting) {
  const TemporaryFolder folder;
  bool counted = false;
  DraftBuilder builder =
      take(DraftBuilder::create({.vocab_size = 9, .progress = [&](double) { return counted = true; }}));
  take(builder.add(Tokens(100, 1)));
  const Result<void> written = builder.write_file(folder.path("nowhere/table"));
  ASSERT_FALSE(written);
  EXPECT_TRUE(contains(written.error().message, "nowhere/table"));
  EXPECT_FALSE(counted);
}

TEST(DraftBuilder, NamesAMissingTemporaryDirectory) {
  const TemporaryFolder folder;
  DraftBuilder builder = take(DraftBuilder::create(
      {.vocab_size = 9, .memory_limit = 1, .temporary_directory = folder.path("nowhere")}));
  const Result<void> added = builder.add(Tokens(100'000, 1));
  EXPECT_TRUE(contains(added.error().message, "nowhere"));
}

TEST(ScratchSpace, BehavesLikeAStringAcrossMemoryAndFile) {
  Random random(4);
  for (const std::uint64_t memory : {0, 100'001, 5 << 20}) {
    ScratchSpace space(memory, "");
    std::vector<std::byte> expected;
    for (int step = 0; step < 40; ++step) {
      std::vector<std::byte> piece(random.below(400'000));
      random.fill(piece);
      space.append(piece);
      expected.insert(expected.end(), piece.begin(), piece.end());
      if (random.one_in(3)) expected.resize(expected.size() - random.below(piece.size() / 2 + 1));
      space.truncate(expected.size());
    }
    std::vector<std::byte> actual(space.size());
    space.read_at(0, std::span(actual).first(70'000));
    space.read_at(70'000, std::span(actual).subspan(70'000));
    EXPECT_TRUE(actual == expected) << memory;
  }
}

class DraftMerge : public testing::Test {
 protected:
  Result<DraftTable> merged(const std::vector<DraftTable>& tables,
                            const DraftMergeOptions& options = {}) const {
    const Result<void> written = merge_draft_tables(tables, folder.path("merged"), options);
    return written ? DraftTable::open(folder.path("merged")) : written.error();
  }

  static DraftTable native_table(const Tokens& corpus) {
    return table_from(corpus, {.vocab_size = 9, .orders = 1});
  }

  TemporaryFolder folder;
};

TEST_F(DraftMerge, ReproducesTheGoldenTable) {
  const std::vector tables{fixture_table("o4-unpruned.bin"), fixture_table("o6-stream2.bin")};
  EXPECT_TRUE(has_bytes(take(merged(tables)), contents_of(draft_fixture("merged.bin"))));
  EXPECT_EQ(take(merged(tables, {.orders = 2})).entries(), 189U + 354U);
  EXPECT_EQ(take(merged(tables, {.orders = 20})).orders(), 6U);
}

TEST_F(DraftMerge, KeepsTheEarliestEntryUnlessCountsAreAdded) {
  const std::vector tables{native_table(repeated({1, 2}, 10)), native_table(repeated({1, 3}, 30))};
  EXPECT_EQ(table_draft(take(merged(tables)), {1}, 1), Tokens{2});
  const DraftTable weighed = take(merged(tables, {.add_counts = true}));
  EXPECT_EQ(table_draft(weighed, {2}, 2), (Tokens{1, 3}));
  Drafter drafter = drafter_after(Tokens{1}, {.table = weighed, .mode = DraftMode::table});
  EXPECT_NEAR(take(drafter.draft()).probabilities[0], (30 - 0.85) / 40, 0.003);
}

TEST_F(DraftMerge, CountsRunnersUpAndKeepsTheLatestVersion) {
  // 4 comes second in each table, and first in both together.
  const Tokens first = repeated({1, 2, 1, 2, 1, 2, 1, 4, 1, 4}, 10),
               second = repeated({1, 3, 1, 3, 1, 3, 1, 4, 1, 4}, 9);
  const DraftTable both = take(merged({native_table(first), native_table(second)}, {.add_counts = true}));
  EXPECT_EQ(
      draft_after({1}, {.table = both, .mode = DraftMode::table, .stop_tokens = {2, 3, 4}, .tree = true}),
      (Tokens{4, 2, 3}));

  const DraftTable old = table_from(first, {.vocab_size = 9, .orders = 1, .one_follower = true});
  EXPECT_TRUE(has_bytes(take(merged({old, old})), as_text(old.bytes())));
  const DraftTable mixed = take(merged({old, native_table(second)}));
  EXPECT_EQ(mixed.version(), 2U);
  EXPECT_EQ(table_draft(mixed, {3}, 2), (Tokens{1, 2}));
}

TEST_F(DraftMerge, RefusesTablesThatDoNotGoTogether) {
  const DraftTable golden = fixture_table("o8.bin");
  EXPECT_TRUE(fails_with(merged({}), wrong, "at least one"));
  EXPECT_TRUE(fails_with(merged({golden, native_table({})}), wrong, "table 2: its format is native"));
  EXPECT_TRUE(fails_with(merged({native_table({}), fixture_table("native-v1.bin")}), wrong,
                         "vocabulary size is 200000"));
  EXPECT_TRUE(fails_with(merged({golden}, {.add_counts = true}), wrong, "native"));
  EXPECT_TRUE(folder.names().empty());
}

}  // namespace
}  // namespace llmcore::test
