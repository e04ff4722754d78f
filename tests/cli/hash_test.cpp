#include <gtest/gtest.h>

#include "engram/golden.hpp"
#include "support/expect.hpp"
#include "support/gguf_builder.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

using Words = std::vector<std::string>;

Words case_arguments(const Json& golden, const Words& more) {
  Words words{"hash", "--json", "--history=" + golden["history_in"].text()};
  for (const Json& token : golden["tokens"].items()) words.push_back(token.text());
  if (const auto mask = golden.find("mask")) words.push_back("--mask=" + mask->text());
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

void expect_case(const CliRun& run, const Json& golden) {
  SCOPED_TRACE(golden["name"].string());
  if (!golden["ok"].boolean()) {
    EXPECT_TRUE(is_refused(run, 1, "but must be from"));
    EXPECT_EQ(run.out, "");
    return;
  }
  const Json answer = run.json_lines().at(0);
  EXPECT_EQ(answer["row_ids"].text(), golden["row_ids"].text());
  EXPECT_EQ(answer["history"].text(), golden["history_out"].text());
}

TEST(HashCommand, GivesEveryGoldenCaseOnEveryInstructionSet) {
  const TemporaryFolder folder;
  std::vector<Json> sets = engram_json("hash_edge.json")["sets"].items();
  sets.push_back(engram_json("hash_real.json"));
  for (const Json& set : sets) {
    const std::string layout = folder.write("layout.json", "\xEF\xBB\xBF" + set["layout"].text() + "\r\n");
    for (const std::string& backend : cpu_backends()) {
      for (const Json& golden : set["cases"].items()) {
        expect_case(run_cli(case_arguments(golden, {"--layout", layout, "--backend", backend})), golden);
      }
    }
  }
}

TEST(HashCommand, RefusesTheInvalidGoldenLayouts) {
  const TemporaryFolder folder;
  for (const Json& golden : engram_json("hash_edge.json")["validity"].items()) {
    const CliRun run =
        run_cli({"hash", "--layout", folder.write("layout.json", golden["layout"].text()), "0"});
    EXPECT_TRUE(golden["valid"].boolean() ? run.status == 0 : bool{is_refused(run, 1, "layout.json")})
        << golden["name"].string() << ": " << run.err;
    if (golden["name"].string() == "modulus_one") {
      EXPECT_TRUE(contains(run.err, "primes[1][23]"));
    }
  }
}

TEST(HashCommand, SaysWhenItUsesDeepSeeksConstants) {
  const CliRun run = run_cli({"hash", "0"});
  EXPECT_EQ(run.status, 0);
  EXPECT_TRUE(contains(run.err, "already compressed"));
  EXPECT_TRUE(contains(run.out, "  5702652  24393184"));
  EXPECT_TRUE(contains(run.out, "history: [0, -1, -1]"));
}

TEST(HashCommand, CarriesTheHistoryThroughALongFileOfTokens) {
  std::string tokens;
  for (int token = 0; token < 1026; ++token) tokens += formatted("{}\r\n", token);
  const Json whole = run_cli({"hash", "--json", "--tokens", "-"}, tokens).json_lines().at(0);
  const Json last = run_cli({"hash", "--json", "--history", "1024,1023,1022", "1025"}).json_lines().at(0);
  ASSERT_EQ(whole["row_ids"].size(), 1026u);
  EXPECT_EQ(whole["row_ids"].at(1025).text(), last["row_ids"].at(0).text());
}

TEST(HashCommand, ReadsTheRowsOfAModel) {
  const TemporaryFolder folder;
  const Json tiny = engram_json("tiny.json");
  const auto read_to = [&](const std::string& output, const std::string& io) {
    return run_cli(case_arguments(
        tiny["case"], {"--model", engram_fixture("tiny.gguf"), "--read", "--io", io, "-o", output}));
  };
  for (const char* io : {"direct", "pread", "page-cache"}) {
    expect_case(read_to(folder.path("rows.f32"), io), tiny["case"]);
    EXPECT_EQ(crcs_of(values_in<float>(contents_of(folder.path("rows.f32"))), 48 * 256),
              tiny["token_crc32"].integers<uint32_t>());
  }
  EXPECT_EQ(read_to("-", "pread").out, contents_of(folder.path("rows.f32")));
  read_to(folder.path("rows.npy"), "pread");
  EXPECT_TRUE(contains(contents_of(folder.path("rows.npy")).substr(0, 128), "(40, 2, 24, 256"));
}

TEST(HashCommand, BadInputLeavesNoOutput) {
  const TemporaryFolder folder;
  std::string bytes = contents_of(engram_fixture("tiny.gguf"));
  bytes[16384 + 8 * 264] = '\xFF';  // Row 8 is the first of token 38.
  const std::string model = folder.write("model.gguf", bytes), output = folder.path("rows.npy");
  EXPECT_TRUE(is_refused(run_cli({"hash", "--model", model, "--read", "-o", output, "38"}), 1, "row 8 "));
  EXPECT_TRUE(is_refused(run_cli({"hash", "--model", model, "--read", "-o", output, "64"}), 1, "is 64"));
  EXPECT_TRUE(
      is_refused(run_cli({"hash", "--model", model, "--read", "-o", model, "1"}), 1, "would replace"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "5", "-1"}), 1, "tokens[1] is -1"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "--tokens", "-"}, "5 -1"), 1, "standard input: "));
  EXPECT_TRUE(is_refused(run_cli({"hash", "5", "6", "--mask", "1"}), 1, "--mask"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "5", "--mask", "256"}), 1, "--mask"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "5", "--history", "1,2"}), 1, "--history"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "5", "--backend", "abacus"}), 1, "cpu:portable"));
  EXPECT_EQ(folder.names(), Words{"model.gguf"});
}

TEST(HashCommand, NeverReplacesAShardThatHoldsNoTable) {
  using Ids = std::vector<uint32_t>;
  const TemporaryFolder folder;
  GgufBuilder keys;
  keys.split(0, 2, 1).key("general.architecture", "qwen4exp").key("qwen4exp.ple.layers", Ids{1});
  keys.key("qwen4exp.ple.ngram_size", 2u).key("qwen4exp.ple.heads_per_ngram", 1u);
  keys.key("qwen4exp.embedding_length_per_layer_input", 8u).key("qwen4exp.ple.eos_token_id", 0u);
  keys.key("qwen4exp.ple.layer_multipliers", Ids{3, 5});
  keys.key("qwen4exp.ple.head_vocab_sizes", Ids{2}).key("qwen4exp.ple.head_offsets", Ids{0});
  const std::string table =
      GgufBuilder().split(1, 2, 1).record("per_layer_token_embd.weight", {8, 2}, 0, 0).bytes();
  const std::string first = folder.write("m-00001-of-00002.gguf", keys.bytes());
  const std::string second = folder.write("m-00002-of-00002.gguf", table + std::string(64, '\0'));

  EXPECT_TRUE(
      is_refused(run_cli({"hash", "--model", second, "--read", "-o", first, "1"}), 1, "would replace"));
  EXPECT_EQ(contents_of(first), keys.bytes());
}

TEST(HashCommand, RefusesWrongUsage) {
  EXPECT_TRUE(is_refused(run_cli({"hash", "1", "--io", "pread"}), 2, "--model"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "--model", "-", "--tokens", "-"}), 2, "standard input"));
  EXPECT_TRUE(is_refused(run_cli({"hash"}), 2, "--tokens"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "1", "--tokens", "-"}), 2, "--tokens"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "1", "--read"}), 2, "--model"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "1", "-o", "rows.npy"}), 2, "--read"));
  EXPECT_TRUE(is_refused(run_cli({"hash", "1", "--model", "a", "--layout", "b"}), 2, "--layout"));
}

}  // namespace
}  // namespace llmcore::test
