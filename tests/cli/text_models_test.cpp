// `score` and `generate` with a model whose tokens are not characters.

#include <cmath>

#include "llmcore/scorer/scorer.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"
#include "support/tokenizer_files.hpp"

namespace llmcore::test {
namespace {

class LetterModel {
 public:
  explicit LetterModel(const GgufBuilder& file = llama_with_letters())
      : path_(folder_.write("m.gguf", file.bytes())) {}

  CliRun run(const std::string& command, std::vector<std::string> words, std::string_view input = "") const {
    words.insert(words.begin(), {command, "--model", path_, "--threads", "1"});
    return run_cli(words, input);
  }

  Json reply(const std::string& command, std::vector<std::string> words, std::string_view input = "") const {
    words.emplace_back("--json");
    return run(command, words, input).json_lines().at(0);
  }

  std::string score_texts(std::vector<std::string> words) const {
    return reply("score", std::move(words)).text();
  }
  std::string score_ids(std::string_view context, std::string_view ids) const {
    return reply("score", {"--batch", "-"}, formatted(R"({{"context_ids": {}, "ids": {}}})", context, ids))
        .text();
  }

  std::vector<int> generate(std::vector<std::string> words) const {
    return reply("generate", std::move(words))["ids"].integers<int>();
  }

 private:
  TemporaryFolder folder_;
  std::string path_;
};

/// Its end token lies beyond the vocabulary.
GgufBuilder endless_llama() { return llama_with_letters("bert").key("tokenizer.ggml.eos_token_id", 1000U); }

TEST(ScoreTokens, TokenizesTheContextAndEachTextApart) {
  const LetterModel model;
  EXPECT_EQ(model.score_texts({"--context", "ab ", "cd", "e"}),
            model.score_ids("[1, 30, 5]", "[[32, 7], [34]]"));
  EXPECT_EQ(model.score_texts({"--context", "ab", "cd", ""}), model.score_ids("[1, 30, 5]", "[[6, 7], []]"));
  EXPECT_EQ(model.score_texts({"--context", "a \n", "b"}), model.score_ids("[1, 30]", "[[3, 56, 5]]"));
  EXPECT_TRUE(contains(model.score_texts({"--context", "ab ", "", "--empty-last"}), "null"));
  EXPECT_EQ(model.score_texts({"cd"}), model.score_ids("[1]", "[[32, 7]]"));
  EXPECT_EQ(model.score_texts({"--context", "a", "</s>"}), model.score_ids("[1, 30]", "[[0, 22, 0]]"));
  EXPECT_EQ(model.score_texts({"--context", "<s>a", "</s>", "--special"}),
            model.score_ids("[1, 30]", "[[2]]"));

  const LetterModel startless(llama_with_letters().key("tokenizer.ggml.add_bos_token", false));
  EXPECT_EQ(startless.score_texts({"--context", "a", "b"}), model.score_ids("[30]", "[[5]]"));
  EXPECT_EQ(startless.score_texts({"b"}), model.score_ids("[1]", "[[31]]"));
}

TEST(ScoreTokens, CutsALongContextAfterItsStartTokenAndRefusesALongText) {
  const LetterModel model;
  std::vector<int> kept(254, 4);
  kept[0] = 1;
  EXPECT_EQ(model.score_texts({"--context", std::string(400, 'a'), "bc"}),
            model.score_ids(json_text(kept), "[[5, 6]]"));
  EXPECT_EQ(model.run("score", {std::string(255, 'a')}).status, 0);
  EXPECT_TRUE(is_refused(model.run("score", {"a", std::string(256, 'a')}), 1, "texts[1]: its 256 tokens"));
  if (!on_windows) {  // There arguments are UTF-16.
    EXPECT_TRUE(is_refused(model.run("score", {"--context", "a\xFF", "a"}), 1, "context: invalid UTF-8"));
  }
}

TEST(ScoreTokens, IdsWorkWithAnUnknownTokenizer) {
  const LetterModel model(endless_llama());
  EXPECT_EQ(model.score_ids("[1]", "[[5]]"), LetterModel().score_ids("[1]", "[[5]]"));
  EXPECT_TRUE(is_refused(model.run("score", {"a"}), 1, "'bert'"));
  EXPECT_TRUE(is_refused(model.run("generate", {"--prompt", "a"}), 1, "'bert'"));
  const CliRun run = model.run("generate", {"--ids", "1", "-n", "3"});
  EXPECT_EQ(Json::parse(run.out).size(), 3U);
  EXPECT_TRUE(contains(run.err, "'bert'"));
}

TEST(GenerateTokens, StopsBeforeTheEndToken) {
  const std::vector<int> endless = LetterModel(endless_llama()).generate({"--ids", "1,30,5", "-n", "6"});
  const auto end = static_cast<std::uint32_t>(endless.back());
  const std::vector<int> expected(endless.begin(), std::find(endless.begin(), endless.end(), endless.back()));
  ASSERT_FALSE(expected.empty());
  const Json reply = LetterModel(llama_with_letters().key("tokenizer.ggml.eos_token_id", end))
                         .reply("generate", {"--prompt", "ab"});
  EXPECT_EQ(reply["ids"].integers<int>(), expected);
  EXPECT_EQ(reply["stop"].string(), "end");
  EXPECT_EQ(LetterModel(llama_with_letters("bert").key("tokenizer.ggml.eos_token_id", end))
                .generate({"--ids", "1,30,5"}),
            expected);
}

TEST(GenerateTokens, PrintsNoRawControlCharacter) {
  const LetterModel model;
  std::string printed;
  for (const char* seed : {"1", "2", "3", "4", "5", "6"}) {
    const CliRun run =
        model.run("generate", {"--prompt", "a", "--temperature", "50", "--seed", seed, "-n", "200"});
    EXPECT_TRUE(contains(run.err, formatted("seed {}", seed)));
    printed += run.out;
  }
  EXPECT_TRUE(contains(printed, "\\x1b"));
  std::erase(printed, '\n');
  EXPECT_EQ(printable(printed), printed);
}

TEST(GenerateTokens, DraftsChangeNothingGreedyOrSampled) {
  const LetterModel model(endless_llama());
  const std::string prompt = "1,4,5,6,4,5,7,4,5,8,4,6,9";
  for (const char* temperature : {"0", "0.3", "1"}) {
    const auto run = [&](std::vector<std::string> words) {
      words.insert(words.end(), {"--ids", prompt, "-n", "300", "--temperature", temperature, "--seed", "7"});
      return model.reply("generate", words);
    };
    const Json plain = run({}), trees = run({"--draft", "-k", "40", "--theta", "0"});
    EXPECT_EQ(plain["ids"].size(), 256U - 13);
    EXPECT_EQ(plain["stop"].string(), "window");
    EXPECT_EQ(trees["ids"].text(), plain["ids"].text());
    EXPECT_LT(trees["passes"].number(), plain["passes"].number());
    EXPECT_EQ(run({"--draft"})["ids"].text(), plain["ids"].text());
  }
  EXPECT_NE(model.generate({"--ids", prompt, "--temperature", "1"}),
            model.generate({"--ids", prompt, "--temperature", "1"}));
}

/// The log-probabilities of the sampled tokens sum to what the model's entropies foretell.
TEST(GenerateTokens, SamplesFromTheTemperedDistribution) {
  constexpr double temperature = 0.6;
  const LetterModel model(endless_llama());
  Scorer scorer =
      take(Scorer::create(take(SentenceModel::load_file(fixture_path("scorer/families/llama.gguf")))));
  double surplus = 0, variance = 0;
  for (const char* seed : {"1", "2", "3", "4"}) {
    std::vector<std::int32_t> ids{1};
    for (const int id : model.generate({"--ids", "1", "-n", "255", "--temperature", "0.6", "--seed", seed})) {
      std::vector<float> row(66);
      take(scorer.next_log_probabilities(ids, row));
      double total = 0, mean = 0, square = 0;
      for (const float value : row) total += std::exp(value / temperature);
      for (const float value : row) {
        mean += std::exp(value / temperature) / total * value;
        square += std::exp(value / temperature) / total * value * value;
      }
      surplus += row[id] - mean;
      variance += square - mean * mean;
      ids.push_back(id);
    }
  }
  EXPECT_GT(variance, 100);
  EXPECT_LT(std::abs(surplus), 4 * std::sqrt(variance));
}

}  // namespace
}  // namespace llmcore::test
