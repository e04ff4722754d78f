#include <gtest/gtest.h>

#include "draft/helpers.hpp"
#include "support/expect.hpp"
#include "support/run_cli.hpp"
#include "support/skip.hpp"
#include "support/tokenizer_files.hpp"

namespace llmcore::test {
namespace {

using Words = std::vector<std::string>;

Tokens draft_in(const Json& line) { return line["draft"].integers<std::int32_t>(); }

class DraftCommand : public testing::Test {
 protected:
  CliRun build(const Words& words) const {
    Words all{"draft", "build", "-o", table};
    all.insert(all.end(), words.begin(), words.end());
    return run_cli(all);
  }

  TemporaryFolder folder;
  const std::string table = folder.path("my table.bin");
  const std::string stream = draft_fixture("stream.u16");
};

TEST_F(DraftCommand, BuildsAndMergesTheGoldenTables) {
  ASSERT_EQ(build({stream, "--vocab", "50257", "--format", "EMBER", "--memory", "64K"}).status, 0);
  EXPECT_TRUE(contents_of(table) == contents_of(draft_fixture("o4-pruned.bin")));
  ASSERT_EQ(build({stream, "--vocab", "50257", "--format", "ember", "--no-prune"}).status, 0);
  const CliRun merged = run_cli({"draft", "merge", table, draft_fixture("o6-stream2.bin"), "-o", "-"});
  EXPECT_TRUE(merged.out == contents_of(draft_fixture("merged.bin"))) << merged.err;
  EXPECT_EQ(folder.names(), Words{"my table.bin"});
}

TEST_F(DraftCommand, KeepsStreamsApartAndTakesLargeIds) {
  const std::string first = folder.write("first.txt", "\xEF\xBB\xBF[100000, 2]\r\n");
  const std::string second = folder.write("second.u32", raw_bytes<std::uint32_t>({3, 199999}));
  ASSERT_EQ(build({first, second, "--vocab", "200000", "--min-count", "1"}).status, 0);
  const CliRun run = run_cli({"draft", "next", "--table", table, "--mode", "table", "--json", "--batch", "-"},
                             "{\"history\": [100000]}\n{\"history\": [3]}\n");
  EXPECT_EQ(draft_in(run.json_lines().at(0)), Tokens{2});
  EXPECT_EQ(draft_in(run.json_lines().at(1)), Tokens{199999});
}

TEST_F(DraftCommand, LearnsOnlyTheRepliesOfAPairedStream) {
  const std::string pairs = folder.write("pairs.txt", "1 2 0 3 4 0 5 6 0");
  ASSERT_EQ(
      build({pairs, "--vocab", "9", "--min-count", "1", "--orders", "1", "--paired", "--separator", "0"})
          .status,
      0);
  const DraftTable built = take(DraftTable::open(table));
  EXPECT_EQ(built.entries(), 3U);
  EXPECT_EQ(table_draft(built, {0}, 3, 0), (Tokens{3, 4, 0}));
}

TEST_F(DraftCommand, BuildsFromTextAsFromItsIds) {
  const std::string model = tokenizer_path("qwen"), ids = folder.path("ids.u32");
  const std::string text = folder.write("text.txt", "the cat sat on the mat, and the cat sat on the hat.\n");
  ASSERT_EQ(run_cli({"tokenize", model, "--text", text, "-o", ids}).status, 0);
  ASSERT_EQ(build({text, "--model", model}).status, 0);
  const std::string from_text = contents_of(table);
  const DraftTable built = take(DraftTable::from_bytes(bytes_of(from_text)));
  EXPECT_GT(built.entries(), 5U);
  for (const Words& words :
       {Words{ids, "--model", model}, Words{ids, "--vocab", formatted("{}", built.vocab_size())}}) {
    ASSERT_EQ(build(words).status, 0);
    EXPECT_TRUE(contents_of(table) == from_text);
  }
  EXPECT_TRUE(is_refused(build({text, "--model", model, "--vocab", "9"}), 1, "--vocab is 9"));
  EXPECT_TRUE(contains(build({folder.write("list", "12 7 300\n"), "--model", model}).err, "read as text"));
  const std::string copy = folder.write("tokenizer.json", contents_of(model));
  EXPECT_NE(run_cli({"draft", "build", text, "--model", copy, "-o", copy}).status, 0);
  EXPECT_TRUE(contents_of(copy) == contents_of(model));
}

TEST_F(DraftCommand, AFailedBuildOrMergeLeavesNothing) {
  EXPECT_TRUE(
      is_refused(build({stream, "--vocab", "200000", "--format", "ember"}), 1, "too large for the ember"));
  EXPECT_TRUE(is_refused(build({stream, "--vocab", "100"}), 1, "stream.u16"));
  EXPECT_TRUE(is_refused(build({stream, folder.path("missing.u16"), "--vocab", "50257"}), 1, "missing.u16"));
  EXPECT_TRUE(is_refused(build({stream}), 2, "--vocab"));
  EXPECT_TRUE(is_refused(build({stream, "--vocab", "50257", "--orders", "9"}), 2, "--orders"));
  EXPECT_TRUE(is_refused(
      run_cli({"draft", "merge", draft_fixture("o8.bin"), draft_fixture("native-v1.bin"), "-o", table}), 1,
      "native-v1.bin: its format is native"));
  EXPECT_TRUE(folder.names().empty());
}

TEST_F(DraftCommand, SaysHowToNameRawIds) {
  for (const std::string& ids :
       {raw_bytes<std::uint16_t>({0x204E, 0x11E2, 0x2430}), raw_bytes<std::uint32_t>({7, 8}),
        raw_bytes<std::uint16_t>({0x9D89, 0xAACC})}) {
    for (const char* name : {"train.bin", "part-0.npy"})
      EXPECT_TRUE(is_refused(build({folder.write(name, ids), "--vocab", "50257"}), 1, ".u16")) << name;
  }
}

TEST_F(DraftCommand, NamesTheLineOfABadId) {
  for (const char* text : {"1 2\n3,,4", "1,\n,2", "1\n[,2]", "1\nx", "1\n-1", "1\n9", "1\n99999999999"})
    EXPECT_TRUE(is_refused(build({folder.write("ids", text), "--vocab", "9"}), 1, "line 2")) << text;
  EXPECT_TRUE(is_refused(build({folder.write("ids", "x"), "--vocab", "9"}), 1, "line 1"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "1,,2"}), 1, "comma"));
  EXPECT_EQ(run_cli({"hash", "[[1 ,2], [], (3,),\n4,]"}).out, run_cli({"hash", "1 2 3 4"}).out);
}

TEST_F(DraftCommand, MergesMoreTablesThanItMayOpenFiles) {
  folder.write("t", contents_of(draft_fixture("o4-pruned.bin")));
  const CliRun run =
      run_shell(folder.path(), "set -- $(yes t | head -n 40); ulimit -n 16; llmcore draft merge \"$@\" -o -");
  EXPECT_TRUE(run.out == contents_of(folder.path("t"))) << run.err;
  if (is_sanitized) GTEST_SKIP() << "a sanitizer needs descriptors of its own, so they may not run out";
  EXPECT_TRUE(
      is_refused(run_shell(folder.path(), "exec <&- 3<&- 4<&-; ulimit -n 4; llmcore draft merge t -o -"), 1,
                 "open files"));
}

TEST(Batch, NotesEachUnknownKeyOnce) {
  const TemporaryFolder folder;
  const std::array<std::string, 3> cases[] = {{"draft next", R"("history": [1, 2, 1, 2])", "Theta"},
                                              {"score", R"("texts": ["see", "sea"])", "Context"}};
  for (const auto& [command, known, misspelt] : cases) {
    const auto run = [&, name = command](const std::string& members) {
      folder.write("batch", formatted("{{{0}}}\n{{{0}}}\n", members));
      return run_cli_in(folder.path(), name + " --batch - < batch");
    };
    const CliRun plain = run(known), noted = run(formatted(R"({}, "{}": "a")", known, misspelt));
    EXPECT_EQ(plain.err, "");
    EXPECT_TRUE(is_refused(noted, 0, formatted("line 1: the key '{}' is ignored", misspelt)));
    EXPECT_EQ(noted.out, plain.out);
  }
}

TEST_F(DraftCommand, NeverReplacesAnInput) {
  folder.write("my table.bin", contents_of(draft_fixture("o8.bin")));
  EXPECT_NE(run_cli({"draft", "merge", draft_fixture("merged.bin"), table, "-o", table}).status, 0);
  EXPECT_TRUE(contents_of(table) == contents_of(draft_fixture("o8.bin")));
}

TEST(DraftNext, AnswersTheGoldenQueriesAsABatch) {
  std::string input;
  std::vector<Tokens> expected;
  for (const Json& query : fixture_lines("queries.jsonl")) {
    if (query["table"].string() != "o8.bin") continue;
    input += query.text() + "\r\n\n";
    expected.push_back(draft_in(query));
  }
  std::vector<Tokens> actual;
  const Words words{"draft",  "next",    "--table", draft_fixture("o8.bin"), "--mode", "table",
                    "--json", "--batch", "-"};
  for (const Json& line : run_cli(words, input).json_lines()) actual.push_back(draft_in(line));
  EXPECT_GT(expected.size(), 50U);
  EXPECT_EQ(actual, expected);
}

TEST_F(DraftCommand, AServerOutlivesItsTablesFile) {
  folder.write("ids", "1 2 3 4 1 2 3 4 1 2 3 4");
  folder.write("request", R"({"history": [1, 2], "k": 2})");
  // The pipe opens once the table is loaded.
  const CliRun run =
      run_shell(folder.path(), R"(llmcore draft build ids --vocab 9 -o t > log && mkfifo in || exit
    { : > t; cat request; } > in &
    llmcore draft next --mode table --table t --batch in --json)");
  EXPECT_EQ(draft_in(run.json_lines().at(0)), (Tokens{3, 4}));
}

TEST(DraftNext, ServesTheLinesAroundABadOne) {
  const auto lines =
      run_cli({"draft", "next", "--mode", "lookup", "-k", "1", "--json", "--batch", "-"},
              "{\"history\": [1, 2, 3, 1, 2], \"k\": 2}\n{\"history\": 5}\n{\"history\": [1, 2, 4, 1, 2]}\n")
          .json_lines(1);
  ASSERT_EQ(lines.size(), 3U);
  EXPECT_EQ(draft_in(lines[0]), (Tokens{3, 1}));
  EXPECT_TRUE(contains(lines[1]["error"].string(), "history"));
  EXPECT_EQ(draft_in(lines[2]), Tokens{4});
}

TEST(DraftNext, BlendsWithoutATableAndStops) {
  const CliRun run =
      run_cli({"draft", "next", "--json", "--stop", "8", "1,2,3,4,5,6,7,8,9", "1", "2", "3", "4", "5", "6"});
  EXPECT_EQ(draft_in(run.json_lines().at(0)), (Tokens{7, 8}));
}

TEST(DraftNext, GivesATreeItsParents) {
  const Words words{"draft",  "next", "--table", draft_fixture("native-v2.bin"), "--mode", "table",
                    "--tree", "-k",   "3"};
  const auto run = [&](Words more, const std::string& input = "") {
    more.insert(more.begin(), words.begin(), words.end());
    return run_cli(more, input);
  };
  for (const CliRun& each : {run({"--json", "70000"}), run({"--batch", "-"}, "{\"history\": [70000]}")}) {
    const Json line = each.json_lines().at(0);
    EXPECT_EQ(draft_in(line), (Tokens{199999, 70000, 199999}));
    EXPECT_EQ(line["parents"].integers<std::int32_t>(), (Tokens{-1, 0, 1}));
  }
  const Json stopped = run({"--json", "--stop", "199999", "--stop", "3", "70000"}).json_lines().at(0);
  EXPECT_EQ(stopped["parents"].integers<std::int32_t>(), (Tokens{-1, -1, -1}));
  EXPECT_TRUE(contains(run({"70000"}).out, "parent"));
  EXPECT_TRUE(is_refused(run_cli({"draft", "next", "--tree", "-k", "5000", "1"}), 2, "4096"));
}

TEST(DraftEval, RemembersOnlyWhenAsked) {
  const std::string documents = json_text(repeated(counting(1, 60) + Tokens{0}, 2));
  const auto accepted = [&](const Words& more) {
    Words words{"draft", "eval", "-", "--separator", "0", "--json"};
    words.insert(words.end(), more.begin(), more.end());
    return run_cli(words, documents).json_lines().at(0)["accepted"].number();
  };
  EXPECT_EQ(accepted({"--tree"}), 0);
  EXPECT_GT(accepted({"--remember", "--memory", "1M"}), 40);
  EXPECT_TRUE(is_refused(
      run_cli({"draft", "eval", "-", "--separator", "0", "--remember", "--mode", "lookup"}), 2, "blend"));
}

TEST(DraftNext, RefusesWrongUsageAndBadTables) {
  EXPECT_TRUE(is_refused(run_cli({"draft", "next"}), 2, "--batch"));
  EXPECT_TRUE(is_refused(run_cli({"draft", "next", "--mode", "fill", "1"}), 2, "--table"));
  EXPECT_TRUE(is_refused(run_cli({"draft", "next", "--mode", "best", "1"}), 2, "blend, table, lookup, fill"));
  EXPECT_TRUE(is_refused(run_cli({"draft", "next", "--theta", "nan", "1"}), 2, "--theta"));
  EXPECT_TRUE(
      is_refused(run_cli({"draft", "next", "--table", draft_fixture("stream.u16"), "1"}), 1, "magic"));
}

TEST(DraftEval, GivesTheGoldenCounts) {
  for (const Json& each : fixture_lines("replay.jsonl")) {
    const Json line =
        run_cli({"draft", "eval", draft_fixture("replay.u16"), "--separator", "50256", "--json", "--table",
                 draft_fixture(each["table"].string()), "--mode", each["mode"].string()})
            .json_lines()
            .at(0);
    for (const char* key : {"tokens", "passes", "drafted", "accepted"})
      EXPECT_EQ(line[key].number(), each[key].number());
    EXPECT_EQ(line["tokens_per_pass"].number(), each["tokens"].number() / each["passes"].number());
    EXPECT_EQ(line["waste"].number(),
              (each["drafted"].number() - each["accepted"].number()) / each["tokens"].number());
  }
}

TEST(DraftEval, RefusesTextFromAnotherTokenizer) {
  const CliRun run =
      run_cli({"draft", "eval", "-", "--separator", "0", "--table", draft_fixture("o8.bin")}, "1 70000 0");
  EXPECT_TRUE(is_refused(run, 1, "id 70000 at position 1"));
}

}  // namespace
}  // namespace llmcore::test
