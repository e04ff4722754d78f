#include "llmcore/draft/drafter.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "draft/helpers.hpp"
#include "llmcore/draft/replay.hpp"
#include "support/expect.hpp"
#include "support/synthetic_text.hpp"

namespace llmcore::test {
namespace {

constexpr std::size_t vocabulary = 300;

const DraftTable& synthetic_table() {
  static const DraftTable table =
      table_from(synthetic_text(30'000, vocabulary, 1), {.vocab_size = vocabulary});
  return table;
}

ReplayCounts replay_stream(DrafterOptions options, const Tokens& stream, std::int32_t separator,
                           bool paired = false) {
  Drafter drafter = take(Drafter::create(options));
  ReplayCounts counts;
  for (const ReplayExchange& exchange : split_exchanges(stream, separator, paired)) {
    counts += take(replay(drafter, exchange.prompt, exchange.output));
    if (options.memory) take(options.memory->remember(exchange.prompt, exchange.output));
  }
  return counts;
}

class EveryMode : public testing::TestWithParam<DraftMode> {
 protected:
  DrafterOptions options() const { return {.table = synthetic_table(), .mode = GetParam(), .max_tokens = 8}; }

  /// The tokens and probabilities are those of a drafter that has only ever seen this history.
  testing::AssertionResult drafts_like_new(Drafter& drafter) const {
    Drafter fresh = drafter_after(drafter.history(), options());
    const Draft actual = take(drafter.draft());
    const Draft expected = take(fresh.draft());
    const auto same = [](auto a, auto b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); };
    return testing::AssertionResult(same(actual.tokens, expected.tokens) &&
                                    same(actual.probabilities, expected.probabilities));
  }

  const Tokens text = synthetic_text(3000, vocabulary, 2);
};

INSTANTIATE_TEST_SUITE_P(Drafter, EveryMode,
                         testing::Values(DraftMode::blend, DraftMode::table, DraftMode::lookup,
                                         DraftMode::fill));

TEST_P(EveryMode, NothingOfOneRequestReachesTheNext) {
  Drafter drafter = drafter_after(text, options());
  next_draft(drafter);
  drafter.clear();
  EXPECT_EQ(next_draft(drafter), Tokens{});
  for (const std::int32_t token : std::span(text).subspan(1000, 60)) {
    take(drafter.append(token));
    ASSERT_TRUE(drafts_like_new(drafter));
  }
}

TEST_P(EveryMode, GoingBackLeavesNoTrace) {
  Drafter drafter = drafter_after(std::span(text).first(50), options());
  drafter.truncate(20);
  take(drafter.append(std::span(text).first(3)));
  ASSERT_EQ(drafter.history().size(), 23U);
  EXPECT_TRUE(drafts_like_new(drafter));

  Random random(3);
  for (int step = 0; step < 300; ++step) {
    // Pieces of a short text overlap often, and now and then one makes the index grow.
    take(drafter.append(
        std::span(text).subspan(random.below(200), random.below(random.one_in(30) ? 900 : 30))));
    if (random.one_in(2)) drafter.truncate(random.below(2 * drafter.history().size() + 1));
    ASSERT_TRUE(drafts_like_new(drafter)) << step;
  }
}

TEST_P(EveryMode, KeepsToTheBudgetAndGivesProbabilities) {
  DrafterOptions eager = options();
  eager.theta = 0;
  Drafter drafter = drafter_after(text + Tokens(text.begin(), text.begin() + 40), eager);
  const Tokens full = next_draft(drafter);
  ASSERT_EQ(full.size(), 8U);
  EXPECT_EQ(next_draft(drafter, 2), Tokens(full.begin(), full.begin() + 2));
  EXPECT_EQ(next_draft(drafter, 0), Tokens{});
  const Draft draft = take(drafter.draft(100));
  ASSERT_EQ(draft.probabilities.size(), 8U);
  for (const float probability : draft.probabilities) EXPECT_TRUE(probability > 0 && probability <= 1);
  EXPECT_EQ(drafter.history().size(), text.size() + 40);
}

TEST_P(EveryMode, EndsAfterAStopToken) {
  constexpr std::int32_t end_of_text = 21;
  const Tokens passage = counting(10, 20);
  DrafterOptions settings{
      .table = table_from(repeated(passage, 30), {.vocab_size = 30}), .mode = GetParam(), .max_tokens = 8};
  const Tokens history = passage + counting(10, 10);
  EXPECT_EQ(draft_after(history, settings), counting(20, 8));
  settings.stop_tokens = {29, end_of_text, 5};
  EXPECT_EQ(draft_after(history, settings), (Tokens{20, end_of_text}));
}

TEST_P(EveryMode, ATreeIsWellFormedAndItsBestPartsComeFirst) {
  DrafterOptions settings = options();
  settings.tree = true;
  settings.max_tokens = 40;
  settings.theta = 0.001;
  settings.stop_tokens = {0};
  Drafter drafter = drafter_after(std::span(text).first(500), settings);
  std::size_t branches = 0;
  for (const std::int32_t token : std::span(text).subspan(500, 100)) {
    take(drafter.append(token));
    const Tokens small = next_draft(drafter, 7);
    const Draft draft = take(drafter.draft());
    ASSERT_EQ(copy_of(draft.first(7).tokens), small);
    ASSERT_LE(draft.tokens.size(), 40U);
    ASSERT_EQ(draft.parents.size(), draft.tokens.size());
    std::vector<double> chances{1};
    for (std::int32_t i = 0; i < std::ssize(draft.tokens); ++i) {
      const std::int32_t parent = draft.parents[i];
      ASSERT_TRUE(parent >= -1 && parent < i);
      ASSERT_TRUE(parent == -1 || draft.tokens[parent] != 0);
      ASSERT_EQ(draft.child(parent, draft.tokens[i]), i) << "siblings differ";
      chances.push_back(chances[parent + 1] * draft.probabilities[i]);
      branches += parent != i - 1;
    }
    ASSERT_TRUE(std::is_sorted(chances.rbegin(), chances.rend()));
    if (GetParam() == DraftMode::blend || GetParam() == DraftMode::table) {
      ASSERT_GE(chances.back(), 0.001);
    }
  }
  EXPECT_EQ(branches == 0, GetParam() == DraftMode::lookup);
  EXPECT_EQ(copy_of(drafter.history()), Tokens(text.begin(), text.begin() + 600));
}

TEST(Drafter, EachBranchContinuesItsOwnPath) {
  const Tokens first = Tokens{1, 2} + counting(10, 12), second = Tokens{1, 2} + counting(30, 12);
  const Tokens history = repeated(first + second + second + first, 2) + Tokens{49, 1, 2};
  const DraftTable table = table_from(repeated(first + second, 9), {.vocab_size = 50, .orders = 2});
  for (const DraftMode mode : {DraftMode::blend, DraftMode::table}) {
    Drafter drafter =
        drafter_after(history, {.table = table, .mode = mode, .max_tokens = 64, .theta = 0, .tree = true});
    const Draft draft = take(drafter.draft());
    for (const std::int32_t start : {10, 30}) {
      std::optional<std::int32_t> node = -1;
      for (std::int32_t token = start; node && token < start + 4; ++token) node = draft.child(*node, token);
      EXPECT_TRUE(node) << start;
    }
  }
}

TEST(Drafter, OnlyBlendDraftsLongByDefault) {
  const Tokens history = counting(1, 200) + counting(1, 100);
  EXPECT_EQ(draft_after(history), counting(101, 32));
  DrafterOptions options;
  options.mode = DraftMode::lookup;
  EXPECT_EQ(draft_after(history, options), counting(101, 8));
}

TEST(Drafter, LookupGivesTheGoldenDrafts) {
  const std::vector<Json> cases = fixture_lines("lookup.jsonl");
  ASSERT_EQ(cases.size(), 150U);
  for (const Json& each : cases) {
    const DrafterOptions options{.mode = DraftMode::lookup, .max_tokens = each["k"].integer<std::size_t>()};
    EXPECT_EQ(draft_after(each["history"].integers<std::int32_t>(), options),
              each["draft"].integers<std::int32_t>())
        << each.text();
  }
}

TEST(Drafter, ACopyEndsBeforeAnIdThatNoModelProduces) {
  const DraftTable table = table_from({1, 2, 1, 2}, {.vocab_size = 1000});
  const auto history = [](std::int32_t odd) {
    return Tokens{235, 868, 799, 180, odd, odd, 178, 235, 868, 799};
  };
  EXPECT_EQ(draft_after(history(-200), {.mode = DraftMode::lookup}), Tokens{180});
  for (const DraftMode mode : {DraftMode::lookup, DraftMode::fill}) {
    for (const std::int32_t odd : {-200, 1000})
      EXPECT_EQ(draft_after(history(odd), {.table = table, .mode = mode}), Tokens{180});
    EXPECT_EQ(draft_after(history(999), {.table = table, .mode = mode, .max_tokens = 2}), (Tokens{180, 999}));
  }
}

TEST(Drafter, BlendContinuesARepeatBeyondTheHistory) {
  EXPECT_EQ(draft_after(Tokens(100'000, 7)), Tokens(32, 7));
  EXPECT_EQ(draft_after(repeated({1, 2, 3}, 12), {.max_tokens = 900, .theta = 0}), repeated({1, 2, 3}, 300));
}

TEST(Drafter, BlendResumesACopyAfterAnEdit) {
  // The token 40 last led to 99, but the passage being copied goes on with 41.
  const Tokens history = counting(1, 80) + Tokens{40, 99} + counting(1, 38) + Tokens{500, 40};
  EXPECT_EQ(draft_after(history, {.max_tokens = 3}), counting(41, 3));
}

TEST(Drafter, BlendNeverDraftsAnIdThatTheModelLacks) {
  EXPECT_EQ(draft_after(Tokens(50, -1)), Tokens{});
  EXPECT_EQ(draft_after(Tokens(50, vocabulary), {.table = synthetic_table()}), Tokens{});
}

TEST(Drafter, EndsWhereTheProductFallsBelowTheta) {
  Drafter drafter = drafter_after(synthetic_text(500, vocabulary, 5),
                                  {.table = synthetic_table(), .max_tokens = 8, .theta = 0});
  const Draft full = take(drafter.draft());
  ASSERT_EQ(full.tokens.size(), 8U);
  const double product = double{full.probabilities[0]} * full.probabilities[1] * full.probabilities[2];
  take(drafter.set_theta(product));
  EXPECT_EQ(next_draft(drafter).size(), 3U);
  take(drafter.set_theta(std::nextafter(product, 1)));
  EXPECT_EQ(next_draft(drafter).size(), 2U);
}

TEST(Drafter, AppendsItsOwnHistoryAndDrafts) {
  Drafter drafter = drafter_after(Tokens{1, 2, 3});
  for (int i = 0; i < 10; ++i) take(drafter.append(drafter.history()));
  take(drafter.append(take(drafter.draft(3)).tokens));
  EXPECT_EQ(Tokens(drafter.history().begin(), drafter.history().end()), repeated({1, 2, 3}, 1025));
}

TEST(Drafter, AppendsExactlyTheTokensInBraces) {
  Drafter drafter = take(Drafter::create());
  take(drafter.append({}));
  take(drafter.append({7, 2}));
  EXPECT_EQ(Tokens(drafter.history().begin(), drafter.history().end()), (Tokens{7, 2}));
}

TEST(Drafter, RefusesBadOptions) {
  constexpr ErrorCode wrong = ErrorCode::invalid_argument;
  EXPECT_TRUE(fails_with(Drafter::create({.mode = DraftMode::table}), wrong, "need a table"));
  EXPECT_TRUE(fails_with(Drafter::create({.mode = DraftMode::fill}), wrong, "need a table"));
  EXPECT_TRUE(fails_with(Drafter::create({.theta = NAN}), wrong, "NaN"));
  EXPECT_TRUE(fails_with(Drafter::create({.max_tokens = SIZE_MAX}), ErrorCode::limit_exceeded, "at most"));
  EXPECT_TRUE(fails_with(Drafter::create({.max_tokens = 4097, .tree = true}), ErrorCode::limit_exceeded,
                         "tree has at most 4096"));
  Drafter drafter = take(Drafter::create());
  EXPECT_TRUE(fails_with(drafter.set_theta(NAN), wrong, "NaN"));
  EXPECT_EQ(drafter.theta(), default_blend_theta);
}

TEST(Replay, GivesTheGoldenCounts) {
  const Tokens stream = read_stream(draft_fixture("replay.u16"));
  const std::vector<Json> cases = fixture_lines("replay.jsonl");
  ASSERT_EQ(cases.size(), 9U);
  for (const Json& each : cases) {
    const std::string name = each["mode"].string();
    const DraftMode mode = name == "table"  ? DraftMode::table
                           : name == "fill" ? DraftMode::fill
                                            : DraftMode::lookup;
    const ReplayCounts counts = replay_stream({.table = fixture_table(each["table"].string()), .mode = mode},
                                              stream, golden_separator);
    EXPECT_EQ(counts.tokens, each["tokens"].integer<std::uint64_t>()) << each.text();
    EXPECT_EQ(counts.passes, each["passes"].integer<std::uint64_t>()) << each.text();
    EXPECT_EQ(counts.drafted, each["drafted"].integer<std::uint64_t>()) << each.text();
    EXPECT_EQ(counts.accepted, each["accepted"].integer<std::uint64_t>()) << each.text();
  }
}

TEST(Replay, ScoresOnlyTheRepliesOfAPairedStream) {
  const Tokens document{1, 2, 3, 4, 5, 6, 0};
  const ReplayCounts counts = replay_stream({.mode = DraftMode::lookup}, repeated(document, 3), 0, true);
  // One pass gives 2; the next verifies 3, 4, 5, 6 and gives the separator. The last prompt has no reply.
  EXPECT_EQ(counts.tokens_per_pass(), 3);
  EXPECT_EQ(counts.accepted, 4U);
  EXPECT_EQ(counts.waste(), 0);
}

TEST(Replay, AcceptsTheLongestPathOfATree) {
  const DraftTable table =
      table_from(repeated({1, 2, 0, 1, 2, 0, 1, 3, 4, 5}, 20), {.vocab_size = 9, .orders = 1});
  DrafterOptions options{
      .table = table, .mode = DraftMode::table, .theta = 0.25, .stop_tokens = {0, 5}, .tree = true};
  // After 1 come the branches 2, 0 and 3, 4, 5. Nothing is known after 8.
  const Tokens document{1, 3, 4, 5, 8, 8, 8, 8, 8, 0};
  const ReplayCounts counts = replay_stream(options, document, 0);
  EXPECT_EQ(counts.drafted, 5U);
  EXPECT_EQ(counts.accepted, 3U);
  EXPECT_EQ(counts.passes, 6U);
}

struct Quality {
  double tokens_per_pass = 1;
  double waste = 0;
};

template <typename Id>
Quality quality_on_test_streams(DrafterOptions options, const std::string& stem, std::int32_t separator,
                                bool remember = false) {
  Quality quality;
  for (const std::string_view kind : {"chat", "prose", "code", "edit"}) {
    const Tokens stream = read_stream<Id>(formatted("{}.test-{}.u{}", stem, kind, 8 * sizeof(Id)));
    if (remember) options.memory = take(DraftMemory::create({.vocab_size = 50257}));
    const ReplayCounts counts = replay_stream(options, stream, separator, kind == "edit");
    quality.tokens_per_pass *= std::pow(counts.tokens_per_pass(), 0.25);
    quality.waste += counts.waste() / 4;
  }
  return quality;
}

TEST(BlendQuality, OnGpt2Text) {
  const auto stem = data_path("draft/corpus/gpt2");
  if (!stem) GTEST_SKIP() << needs_data;
  const DraftTable table = table_from(read_stream(*stem + ".train.u16"), {.vocab_size = 50257});
  const Quality usual =
      quality_on_test_streams<std::uint16_t>({.table = table, .max_tokens = 8}, *stem, 50256);
  EXPECT_GE(usual.tokens_per_pass, 2.6);
  EXPECT_LE(usual.waste, 1.3);
  const Quality frugal =
      quality_on_test_streams<std::uint16_t>({.table = table, .max_tokens = 8, .theta = 0.12}, *stem, 50256);
  EXPECT_GE(frugal.tokens_per_pass, 2.5);
  EXPECT_LE(frugal.waste, 0.65);

  const auto gain = [&](DrafterOptions options, bool remember = false) {
    options.theta = 0;
    return quality_on_test_streams<std::uint16_t>(options, *stem, 50256, remember).tokens_per_pass;
  };
  for (const auto& [nodes, least] : {std::pair{8U, 2.9}, {16, 3.45}, {32, 4.0}})
    EXPECT_GE(gain({.table = table, .max_tokens = nodes, .tree = true}), least) << nodes;
  EXPECT_GE(gain({.max_tokens = 8}, true), 2.4);
  EXPECT_GE(gain({.table = table, .max_tokens = 8}, true), gain({.table = table, .max_tokens = 8}));
}

TEST(BlendQuality, OnO200kText) {
  const auto stem = data_path("draft/corpus/o200k");
  if (!stem) GTEST_SKIP() << needs_data;
  const DraftTable table =
      table_from(read_stream<std::uint32_t>(*stem + ".train.u32"), {.vocab_size = 200019});
  EXPECT_GE(quality_on_test_streams<std::uint32_t>({.table = table, .max_tokens = 8}, *stem, 199999)
                .tokens_per_pass,
            2.27);
}

}  // namespace
}  // namespace llmcore::test
