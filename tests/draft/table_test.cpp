#include "llmcore/draft/table.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "base/xxhash.hpp"
#include "draft/helpers.hpp"
#include "draft/table/key_index.hpp"
#include "llmcore/draft/ember_view.hpp"
#include "support/expect.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

constexpr ErrorCode invalid = ErrorCode::invalid_data;

template <typename T>
std::string patched(std::string bytes, std::size_t offset, T value) {
  return bytes.replace(offset, sizeof value, raw_bytes(std::vector{value}));
}

/// Both readers of EMBERDT1 refuse `bytes` for `reason`.
void expect_refused(const std::string& bytes, std::string_view reason, std::size_t vocabulary = 0) {
  EXPECT_TRUE(fails_with(DraftTable::from_bytes(bytes_of(bytes), vocabulary), invalid, reason));
  EXPECT_TRUE(fails_with(EmberView::from_bytes(bytes_of(bytes), vocabulary), invalid, reason));
}

std::string resealed(const std::string& native) {
  return patched(native, native.size() - 8, std::uint64_t{XXH64(native.data(), native.size() - 8, 0)});
}

TEST(EmberTable, GivesTheGoldenDraftsInEveryWay) {
  const std::vector<Json> queries = fixture_lines("queries.jsonl");
  ASSERT_EQ(queries.size(), 591U);
  std::map<std::string, DraftTable> tables;
  for (const Json& query : queries) {
    SCOPED_TRACE(query.text());
    const std::string name = query["table"].string();
    if (!tables.contains(name)) tables.emplace(name, fixture_table(name));
    const DraftTable& table = tables.at(name);
    const auto history = query["history"].integers<std::int32_t>();
    const auto expected = query["draft"].integers<std::int32_t>();
    const auto k = static_cast<std::size_t>(std::max(query["k"].integer<int>(), 0));
    const double theta = query["theta"].number();
    EXPECT_EQ(table_draft(table, history, k, theta), expected);
    EXPECT_EQ(table_draft(take(EmberView::from_bytes(table.bytes())), history, k, theta), expected);
    EXPECT_EQ(
        draft_after(history, {.table = table, .mode = DraftMode::table, .max_tokens = k, .theta = theta}),
        expected);
  }
}

TEST(EmberTable, BorrowsUnalignedBytes) {
  const std::string padded = "x" + contents_of(draft_fixture("o4-pruned.bin"));
  const auto bytes = bytes_of(padded).subspan(1);
  const DraftTable table = take(DraftTable::from_bytes(bytes, golden_vocabulary));
  EXPECT_EQ(table.bytes().data(), bytes.data());
  EXPECT_EQ(table.format(), DraftTableFormat::ember);
  EXPECT_EQ(table.orders(), 4U);
  EXPECT_EQ(table.entries(), 547U);
  EXPECT_EQ(table.entries(3), 36U);
  EXPECT_EQ(table.entries(0) + table.entries(5) + table.entries(9), 0U);
  EXPECT_EQ(table_draft(table, {40794}, 8, 0), Tokens{2002});
}

TEST(EmberTable, SaysWhyItRefuses) {
  const std::string good = contents_of(draft_fixture("o4-pruned.bin"));
  constexpr std::size_t keys = 16 + 4 * 8;
  expect_refused(patched(good, 7, '2'), "magic");
  expect_refused(patched(good, 12, 0U), "1 to 8 orders, found 0");
  expect_refused(patched(good, 12, 9U), "1 to 8 orders, found 9");
  expect_refused(good, "vocabulary size of 32000, found 50257", 32000);
  expect_refused(patched(good, 8, 65537U), "1 to 65536, found 65537");
  expect_refused(good + '\0', "1 trailing bytes");
  expect_refused(patched(good, keys + 165 * 8, std::uint16_t{50257}), "out of range");
  expect_refused(std::string(good).replace(keys + 8, 8, good, keys, 8), "out of order");
  for (std::size_t size = 1; size < good.size(); size += size < 64 ? 1 : 37)
    expect_refused(good.substr(0, size), "truncated");
}

TEST(EmberTable, SizeCheckDoesNotWrap) {
  const std::string header = "EMBERDT1" + raw_bytes<std::uint32_t>({100, 1});
  expect_refused(header + raw_bytes<std::uint64_t>({8384883669867978008U, 0}), "truncated");
}

TEST(EmberTable, OrdersMayBeEmpty) {
  const std::string bytes = "EMBERDT1" + raw_bytes<std::uint32_t>({65536, 3}) +
                            raw_bytes<std::uint64_t>({0, 1, 0, 65535U << 16 | 7, 65535, 255});
  const DraftTable table = take(DraftTable::from_bytes(bytes_of(bytes)));
  EXPECT_EQ(table_draft(table, {1, 65535, 7}), Tokens{65535});
  EXPECT_EQ(table_draft(table, {0, 0, 0}), Tokens{});
}

TEST(DraftTable, RefusesWhatIsNoTable) {
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with(DraftTable::open(folder.path("missing")), ErrorCode::not_found, "missing"));
  EXPECT_FALSE(DraftTable::open(folder.path()));
  EXPECT_TRUE(fails_with(DraftTable::open(folder.write("none", "")), invalid, "empty"));
  EXPECT_TRUE(fails_with(DraftTable::open(folder.write("page", "<!DOCTYPE html>")), invalid, "HTML"));
}

TEST(DraftTable, RefusesANanThreshold) {
  const DraftTable table = fixture_table("o8.bin");
  Tokens out(8);
  EXPECT_TRUE(fails_with(table.draft({}, out, NAN), ErrorCode::invalid_argument, "NaN"));
  EXPECT_TRUE(fails_with(take(EmberView::from_bytes(table.bytes())).draft({}, out, -NAN),
                         ErrorCode::invalid_argument, "NaN"));
}

TEST(NativeTable, VersionOneAlwaysOpens) {
  const DraftTable table = fixture_table("native-v1.bin");
  EXPECT_EQ(table.format(), DraftTableFormat::native);
  EXPECT_EQ(table.vocab_size(), 200000U);
  EXPECT_EQ(table.orders(), 3U);
  EXPECT_EQ(table.entries(), 17U);
  EXPECT_EQ(table_draft(table, {70000}, 6), (Tokens{1, 199999, 1, 131072, 0, 70000}));
  EXPECT_EQ(table_draft(table, {-1, 65536 + 1}), Tokens{});
}

TEST(NativeTable, TheBuilderWritesTheDocumentedBytes) {
  const DraftTable table = table_from(repeated({70000, 1, 199999, 1, 131072, 0}, 20),
                                      {.vocab_size = 200000, .orders = 3, .one_follower = true});
  EXPECT_EQ(as_text(table.bytes()).substr(0, 96), contents_of(draft_fixture("native-v1.bin")).substr(0, 96));
  EXPECT_TRUE(as_text(table.bytes()) == contents_of(draft_fixture("native-v1.bin")));

  const Tokens branching = repeated({70000, 199999}, 8) + repeated({70000, 3}, 4) +
                           repeated({70000, 131072}, 2) + repeated({70000, 5}, 2) +
                           Tokens{70000, 9, 3, 4, 70000, 3, 4};
  EXPECT_TRUE(as_text(table_from(branching, {.vocab_size = 200000, .orders = 2}).bytes()) ==
              contents_of(draft_fixture("native-v2.bin")));
}

TEST(NativeTable, VersionTwoAlwaysOpens) {
  const DraftTable table = fixture_table("native-v2.bin");
  EXPECT_EQ(table.version(), 2U);
  Drafter drafter = drafter_after(
      Tokens{70000},
      {.table = table, .mode = DraftMode::table, .stop_tokens = {199999, 3, 5, 131072}, .tree = true});
  const Draft draft = take(drafter.draft());
  ASSERT_EQ(draft.tokens.size(), 4U);
  for (const auto& [token, count] : {std::pair{199999, 8}, {3, 5}, {5, 2}, {131072, 2}})
    EXPECT_NEAR(draft.probabilities[draft.child(-1, token).value()], (count - 0.85) / 18, 0.002) << token;
}

TEST(NativeTable, BothVersionsGiveTheChainsOfTheFirstRelease) {
  const DraftTable stored = fixture_table("native-v1-stream.bin");
  const Tokens corpus = read_stream(draft_fixture("stream.u16"));
  DraftBuilderOptions options{.vocab_size = golden_vocabulary, .orders = 3, .min_count = 3};
  const DraftTable rebuilt = table_from(corpus, options);
  EXPECT_LT(rebuilt.bytes().size(), 2 * stored.bytes().size());
  options.one_follower = true;
  EXPECT_TRUE(as_text(table_from(corpus, options).bytes()) == as_text(stored.bytes()));
  const std::vector<Json> queries = fixture_lines("native-v1-stream.jsonl");
  ASSERT_EQ(queries.size(), 40U);
  for (const DraftTable& table : {stored, rebuilt}) {
    for (const Json& query : queries) {
      Drafter drafter = drafter_after(query["history"].integers<std::int32_t>(),
                                      {.table = table, .mode = DraftMode::table});
      const Draft draft = take(drafter.draft());
      ASSERT_EQ(copy_of(draft.tokens), query["draft"].integers<std::int32_t>()) << query.text();
      for (std::size_t i = 0; i < draft.tokens.size(); ++i)
        EXPECT_EQ(draft.probabilities[i], static_cast<float>(query["probabilities"].at(i).number()));
    }
  }
}

TEST(NativeTable, NoticesAnyChangedOrMissingByte) {
  const std::string good = contents_of(draft_fixture("native-v1.bin"));
  for (std::size_t i = 0; i < good.size(); ++i) {
    EXPECT_FALSE(DraftTable::from_bytes(bytes_of(patched(good, i, static_cast<char>(good[i] ^ 4))))) << i;
    EXPECT_FALSE(DraftTable::from_bytes(bytes_of(good).first(i))) << i;
  }
}

TEST(NativeTable, SaysWhyItRefuses) {
  const std::string good = contents_of(draft_fixture("native-v1.bin"));
  const auto load = [](const std::string& bytes) { return DraftTable::from_bytes(bytes_of(bytes)); };
  EXPECT_TRUE(fails_with(load(patched(good, 8, 3U)), ErrorCode::unsupported, "version 3"));
  EXPECT_TRUE(fails_with(load(patched(good, 108, '\1')), invalid, "checksum"));
  EXPECT_TRUE(fails_with(load(good + "x"), invalid, "trailing"));
  EXPECT_TRUE(fails_with(load(patched(good, 32, std::uint64_t{1} << 60)), invalid, "truncated"));
  EXPECT_TRUE(fails_with(load(resealed(patched(good, 20, 1U))), invalid, "unused field"));
  EXPECT_TRUE(fails_with(load(resealed(patched(good, 104, 200000U))), invalid, "out of range"));
  EXPECT_TRUE(fails_with(load(resealed(patched(good, 96, UINT64_MAX))), invalid, "out of order"));
  EXPECT_TRUE(fails_with(DraftTable::from_bytes(bytes_of(good), 5), invalid, "vocabulary size of 5"));

  const std::string branching = contents_of(draft_fixture("native-v2.bin"));
  EXPECT_TRUE(fails_with(load(resealed(patched(branching, 120, 200000U))), invalid, "out of range"));
  EXPECT_TRUE(fails_with(load(resealed(patched(branching, 127, '\4'))), invalid, "4 runners-up"));
  EXPECT_TRUE(fails_with(load(branching.substr(0, branching.size() - 24)), invalid, "truncated"));
}

TEST(NativeTable, IsSurerOfMoreObservations) {
  const auto probability_after = [](std::size_t times) {
    const DraftTable table = table_from(repeated({1, 2}, times), {.vocab_size = 3});
    Drafter drafter = drafter_after(Tokens{1}, {.table = table, .mode = DraftMode::table});
    return take(drafter.draft()).probabilities[0];
  };
  EXPECT_LT(probability_after(2), 0.7F);
  EXPECT_GT(probability_after(2000), 0.99F);
}

TEST(KeyIndex, AgreesWithABinarySearch) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    // From evenly spread keys to a dense crowd with a few far outliers.
    const unsigned shift = random.below(64);
    std::vector<std::uint64_t> keys(random.pick({1, 2, 33, 1500}));
    for (std::uint64_t& key : keys) key = random.next() >> (trial % 2 && random.one_in(50) ? 0 : shift);
    std::sort(keys.begin(), keys.end());
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    const drafting::KeyIndex index({std::as_bytes(std::span(keys)).data(), 8, keys.size()},
                                   {.keys_per_bucket = random.pick({2U, 8U}), .scramble = random.one_in(3)});
    for (const std::uint64_t stored : keys) {
      for (const std::uint64_t key : {stored, stored - 1, stored + 1, random.next()}) {
        const auto found = std::lower_bound(keys.begin(), keys.end(), key);
        const bool present = found != keys.end() && *found == key;
        ASSERT_EQ(index.find(key),
                  present ? static_cast<std::size_t>(found - keys.begin()) : detail::no_entry);
      }
    }
  }
}

}  // namespace
}  // namespace llmcore::test
