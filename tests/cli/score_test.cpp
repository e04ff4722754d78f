#include <gmock/gmock.h>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

const std::string checkpoint = fixture_path("scorer/tiny-gpt2");

std::vector<double> numbers(const Json& list) {
  std::vector<double> values;
  for (const Json& item : list.items()) values.push_back(item.number());
  return values;
}

std::vector<Json> lines_of(const std::string& path) { return CliRun{.out = contents_of(path)}.json_lines(); }

void expect_golden(const std::string& model, const std::string& cases, double tolerance) {
  const auto replies = run_cli({"score", "--model", model, "--batch", cases, "--json"}).json_lines();
  const auto golden = lines_of(cases);
  ASSERT_EQ(replies.size(), golden.size());
  for (std::size_t i = 0; i < golden.size(); ++i) {
    EXPECT_THAT(numbers(replies[i]["scores"]),
                Pointwise(DoubleNear(tolerance), numbers(golden[i]["scores"])));
  }
}

TEST(Score, RanksTextsWithTheBuiltInModel) {
  EXPECT_EQ(run_cli({"score", "--context", "It is hard to ", "wreck a nice beach", "recognize speech"}).out,
            "rank   score  text\n"
            "   1  -16.80  recognize speech\n"
            "   2  -32.89  wreck a nice beach\n");
}

TEST(Score, AnswersABatch) {
  expect_golden(fixture_path("scorer/odd-f16.safetensors"), fixture_path("scorer/odd-f16.jsonl"), 0.01);
}

TEST(Score, ServesTheLinesAroundBadOnes) {
  const auto replies = run_cli({"score", "--batch", "-", "--json"},
                               "\xEF\xBB\xBF{\"texts\": [\"\"]}\r\n\r\n"
                               "{\"texts\": \"a\"}\n"
                               "{\"context_ids\": [], \"ids\": [[3]]}\n"
                               "{\"context_ids\": [2], \"ids\": [[3510]]}\n"
                               "{\"texts\": [\"\xff\"]}\n"
                               "{\"context_ids\": [2], \"ids\": [[1]], \"note\": 1}\n"
                               "{\"texts\": [\"😀\"]}")
                           .json_lines(1);
  ASSERT_EQ(replies.size(), 7U);
  EXPECT_THAT(numbers(replies[0]["scores"]), ElementsAre(0));
  EXPECT_TRUE(contains(replies[1]["error"].string(), "line 3: texts"));
  EXPECT_TRUE(contains(replies[2]["error"].string(), "at least one id"));
  EXPECT_TRUE(contains(replies[3]["error"].string(), "3510"));
  EXPECT_TRUE(contains(replies[4]["error"].string(), "UTF-8"));
  EXPECT_EQ(replies[5].text(), replies[6].text());
}

TEST(Score, TakesTheOtherRules) {
  const Json reply = run_cli({"score", "--context", "It is hard to ", "recognize speech", "", "--typing",
                              "--mean", "--empty-last", "--per-character", "--json"})
                         .json_lines()[0];
  EXPECT_NEAR(reply["scores"].at(0).number(), -16.801797 / 16, 0.001);
  EXPECT_TRUE(reply["scores"].at(1).is_null());
  EXPECT_EQ(reply["log_probabilities"].at(0).size(), 16U);
}

TEST(Score, RefusesBadInputAndWrongUsage) {
  EXPECT_TRUE(is_refused(run_cli({"score", "ab\xff"}), 1, "byte offset 2"));
  EXPECT_TRUE(is_refused(run_cli({"score", "--model", checkpoint + "/model.safetensors", "a"}), 1,
                         "not a sentence model"));
  EXPECT_TRUE(is_refused(run_cli({"score"}), 2, "texts"));
  EXPECT_TRUE(is_refused(run_cli({"score", "a", "--batch", "-"}), 2, "--batch"));
}

TEST(Convert, AgreesWithTransformers) {
  const TemporaryFolder folder;
  const std::string model = folder.path("model");
  for (const auto& [weights, tolerance] : {std::pair{"f32", 0.002}, {"F16", 0.03}, {"int8", 0.5}}) {
    ASSERT_EQ(run_cli({"convert", checkpoint, "-o", model, "--weights", weights}).status, 0);
    expect_golden(model, checkpoint + ".jsonl", tolerance);
  }
  EXPECT_TRUE(is_refused(run_cli({"score", "--model", model, "a"}), 1, "no vocabulary"));
  EXPECT_TRUE(is_refused(run_cli({"generate", "--model", model, "--prompt", "a"}), 1, "no vocabulary"));
}

TEST(Convert, FollowsAnIndexOfShards) {
  const TemporaryFolder folder;
  folder.write("config.json", contents_of(checkpoint + "/config.json"));
  folder.write("model.safetensors.index.json", R"({"weight_map": {"transformer.wte.weight": "part 1"}})");
  const std::string shard = folder.write("part 1", contents_of(checkpoint + "/model.safetensors"));
  EXPECT_EQ(run_cli({"convert", folder.path(), "-o", "-"}).out,
            run_cli({"convert", checkpoint, "-o", "-"}).out);
  EXPECT_TRUE(is_refused(run_cli({"convert", folder.path(), "-o", shard}), 1, "would replace"));
}

TEST(Convert, RefusesWhatItCannotExpressAndWritesNothing) {
  const TemporaryFolder folder;
  folder.write("model.safetensors", contents_of(checkpoint + "/model.safetensors"));
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"("n_layer": 3)", "h.2.ln_1.weight"},
      {R"("n_layer": 1)", "n_layer"},
      {R"("model_type": "llama")", "model_type"},
      {R"("activation_function": "relu")", "relu"},
      {R"("layer_norm_epsilon": 1e-6)", "layer_norm_epsilon"},
      {R"("n_inner": 24)", "n_inner"},
      {R"("tie_word_embeddings": false)", "tie_word_embeddings"},
      {R"("scale_attn_by_inverse_layer_idx": true)", "scale_attn_by_inverse_layer_idx"},
  };
  for (const auto& [setting, cause] : cases) {
    folder.write("config.json",
                 formatted(R"({{"vocab_size": 50, "n_positions": 24, "n_embd": 12, {}}})", setting));
    EXPECT_TRUE(is_refused(run_cli({"convert", folder.path(), "-o", folder.path("out")}), 1, cause));
  }
  EXPECT_THAT(folder.names(), ElementsAre("config.json", "model.safetensors"));
}

TEST(Generate, FillsTheWindowAsTransformersDoesWithOrWithoutDrafts) {
  const TemporaryFolder folder;
  const std::string model = folder.path("model");
  ASSERT_EQ(run_cli({"convert", checkpoint, "-o", model, "--weights", "f32"}).status, 0);
  for (const Json& golden : lines_of(checkpoint + ".jsonl")) {
    const auto generate = [&](std::vector<std::string> options) {
      options.insert(options.begin(),
                     {"generate", "--model", model, "--ids", golden["context_ids"].text(), "--json"});
      const Json reply = run_cli(options).json_lines()[0];
      EXPECT_EQ(reply["ids"].text(), golden["greedy"].text());
      return reply["passes"].integer<std::size_t>();
    };
    const std::string answer = golden["greedy"].text();
    const std::string corpus = folder.write("corpus", joined(std::vector(20, answer), "\n"));
    ASSERT_EQ(run_cli({"draft", "build", corpus, "--vocab", "50", "-o", folder.path("table")}).status, 0);
    EXPECT_EQ(generate({}), golden["greedy"].size());
    EXPECT_LE(generate({"--draft"}), golden["greedy"].size());
    EXPECT_LT(generate({"--table", folder.path("table")}), golden["greedy"].size() / 2);
  }
  EXPECT_TRUE(is_refused(run_cli({"generate", "--prompt", "a", "--table", folder.path("table")}), 1, "50"));
}

TEST(Generate, StopsAtTheCountOrBeforeAReservedId) {
  const Json few =
      run_cli({"generate", "--prompt", "I would like ", "-n", "5", "--draft", "--json"}).json_lines()[0];
  EXPECT_EQ(few["text"].string().size(), 5U);
  const Json line = run_cli({"generate", "--prompt", "好的，谢谢", "--json"}).json_lines()[0];
  EXPECT_EQ(line["passes"].integer<std::size_t>(), line["ids"].size() + 1);
  EXPECT_THAT(line["ids"].integers<int>(), testing::Each(testing::Ge(3)));
}

TEST(Generate, RefusesBadPrompts) {
  EXPECT_TRUE(is_refused(run_cli({"generate"}), 2, "--prompt"));
  EXPECT_TRUE(is_refused(run_cli({"generate", "--prompt", "a", "-k", "3"}), 2, "-k needs --draft"));
  EXPECT_TRUE(is_refused(run_cli({"generate", "--ids", "2,3510", "-n", "0"}), 1, "3510"));
  EXPECT_TRUE(is_refused(run_cli({"generate", "--ids", "[]"}), 1, "at least one"));
  EXPECT_TRUE(is_refused(run_cli({"generate", "--prompt", std::string(64, 'a')}), 1, "window"));
}

}  // namespace
}  // namespace llmcore::test
