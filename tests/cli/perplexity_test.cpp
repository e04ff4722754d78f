#include <cmath>

#include "llmcore/scorer/scorer.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/tokenizer_files.hpp"

namespace llmcore::test {
namespace {

std::string family_path(std::string_view name) { return fixture_path(formatted("scorer/families/{}", name)); }

std::vector<std::int32_t> scattered_ids(int count) {
  std::vector<std::int32_t> ids;
  for (int i = 0; i < count; ++i) ids.push_back((i * i * 7 + i / 3) % 64);
  return ids;
}

CliRun run_perplexity(std::vector<std::string> words,
                      const std::vector<std::int32_t>& ids = scattered_ids(300)) {
  words.insert(words.begin(), {"perplexity", "--tokens", "-", "--precision", "exact", "--json"});
  return run_cli(words, json_text(ids));
}

TEST(Perplexity, IsThatOfLlamaCppsScoresWindowByWindow) {
  const Json golden = CliRun{.out = contents_of(family_path("llama.jsonl"))}.json_lines()[0];
  std::vector<std::int32_t> ids;
  for (const std::size_t text : {3, 3, 1}) {
    ids.push_back(golden["context_ids"].at(0).integer<int>());
    for (const int id : golden["ids"].at(text).integers<int>()) ids.push_back(id);
  }
  const double expected =
      std::exp(-(2 * golden["scores"].at(3).number() + golden["scores"].at(1).number()) / 31);
  const std::string model = family_path("llama.gguf");
  const Json alone = run_perplexity({model, "--window", "13"}, ids).json_lines().at(0);
  EXPECT_EQ(alone["tokens"].number(), 31);
  EXPECT_NEAR(alone["perplexity"].number() / expected, 1, 1e-4);
  const Json beside = run_perplexity({model, "--window", "13", "--reference", model}, ids).json_lines().at(0);
  EXPECT_NEAR(beside["perplexity"].number() / expected, 1, 1e-4);
  EXPECT_EQ(beside["kl"].number(), 0);
  EXPECT_EQ(beside["same_top"].number(), 1);
  ids.resize(27);
  EXPECT_EQ(run_perplexity({model, "--window", "13"}, ids).json_lines().at(0)["tokens"].number(), 24);
}

TEST(Perplexity, TextGetsOneStartToken) {
  const TemporaryFolder folder;
  const std::string model = folder.write("m.gguf", llama_with_letters().bytes());
  for (const char* text : {"ab cd e", "<s>ab cd e"}) {
    EXPECT_EQ(run_cli({"perplexity", model, "--text", "-", "--special", "--window", "3", "--precision",
                       "exact", "--json"},
                      text)
                  .out,
              run_perplexity({model, "--window", "3"}, {1, 30, 5, 32, 7, 34}).out);
  }
}

TEST(Perplexity, DivergenceFollowsItsDefinition) {
  const std::vector<std::int32_t> ids = scattered_ids(300);
  const auto scorer_of = [](std::string_view name) {
    return take(
        Scorer::create(take(SentenceModel::load_file(family_path(name), {.precision = Precision::exact}))));
  };
  Scorer reference = scorer_of("qwen2.gguf"), model = scorer_of("qwen3.gguf");
  double count = 0, sum = 0, squares = 0, same = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (i % 200 == 0) continue;
    std::vector<float> p(96), q(96);
    take(reference.next_log_probabilities(std::span(ids).subspan(i - i % 200, i % 200), p));
    take(model.next_log_probabilities(std::span(ids).subspan(i - i % 200, i % 200), q));
    double kl = 0;
    for (std::size_t id = 0; id < p.size(); ++id) kl += std::exp(double{p[id]}) * (p[id] - q[id]);
    count += 1;
    sum += kl;
    squares += kl * kl;
    same +=
        std::max_element(p.begin(), p.end()) - p.begin() == std::max_element(q.begin(), q.end()) - q.begin();
  }
  const Json line =
      run_perplexity({family_path("qwen3.gguf"), "--reference", family_path("qwen2.gguf"), "--window", "200"})
          .json_lines()
          .at(0);
  EXPECT_EQ(line["tokens"].number(), count);
  EXPECT_NEAR(line["kl"].number(), sum / count, 1e-5);
  EXPECT_NEAR(line["kl_error"].number(), std::sqrt((squares - sum * sum / count) / (count - 1) / count),
              1e-6);
  EXPECT_DOUBLE_EQ(line["same_top"].number(), same / count);
}

TEST(Perplexity, AFormatInMemoryIsTheFileThatQuantizeWrites) {
  const TemporaryFolder folder;
  const std::string model = family_path("qwen3moe.gguf"), copy = folder.path("copy.gguf");
  std::vector<float> sums(32, 1);
  sums[3] = 1000;
  const std::string imatrix = folder.write(
      "imatrix", GgufBuilder().tensor("blk.0.ffn_up_exps.weight.in_sum2", {32}, 0, raw_bytes(sums)).bytes());
  const auto lines =
      run_perplexity({model, "--format", "q4_0", "--format", "f8_e4m3", "--imatrix", imatrix}).json_lines();
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_EQ(lines[0]["bits_per_weight"].number(), 4.5);
  EXPECT_NE(lines[0]["kl"].number(),
            run_perplexity({model, "--format", "q4_0"}).json_lines().at(0)["kl"].number());
  for (const Json& line : lines) {
    ASSERT_EQ(run_cli({"quantize", model, "--format", line["format"].string(), "--imatrix", imatrix,
                       "--decoded", "-o", copy})
                  .status,
              0);
    const Json stored = run_perplexity({copy, "--reference", model}).json_lines().at(0);
    EXPECT_NEAR(line["kl"].number() / stored["kl"].number(), 1, 1e-3);
    EXPECT_NEAR(line["perplexity"].number() / stored["perplexity"].number(), 1, 1e-4);
    EXPECT_EQ(line["share"].number(), 1);
    EXPECT_GT(line["product_seconds"].number(), 0);
  }
}

TEST(Perplexity, AllFormatsGetTheMatricesThatFitEveryOneAndAChart) {
  const TemporaryFolder folder;
  std::string layout = contents_of(fixture_path("quant/nf4.json"));
  layout.replace(layout.find("nf4"), 3, "<a&b>");
  const CliRun run = run_perplexity({family_path("llama.gguf"), "--format", "q8_0", "--format",
                                     folder.write("l.json", layout), "--chart", folder.path("c.svg")});
  const auto lines = run.json_lines();
  // Only the two `ffn_down` have rows of 64.
  for (const Json& line : lines) EXPECT_DOUBLE_EQ(line["share"].number(), 2.0 * 32 * 64 / (22816 - 5 * 32));
  EXPECT_LT(10 * lines.at(0)["kl"].number(), lines.at(1)["kl"].number());
  EXPECT_TRUE(contains(run.err, "left as they are"));
  EXPECT_TRUE(contains(contents_of(folder.path("c.svg")), ">&lt;a&amp;b&gt;</text>"));
}

TEST(Perplexity, RefusesWhatCannotBeJudged) {
  const TemporaryFolder folder;
  const std::string model = folder.write("m.gguf", llama_with_letters().bytes());
  const std::string other = folder.write("o.gguf", gguf_tokenizer("qwen", "qwen2").bytes());
  const auto refuses = [&](std::vector<std::string> words, int status, std::string_view cause,
                           std::vector<int> ids = {1, 2}) {
    words.insert(words.end(), {model, "--window", "8"});
    return is_refused(run_perplexity(words, ids), status, cause);
  };
  EXPECT_TRUE(refuses({"--reference", family_path("qwen2.gguf")}, 1, "96 ids"));
  EXPECT_TRUE(refuses({"--reference", other}, 1, "another vocabulary: id 3"));
  EXPECT_TRUE(refuses({"--format", "q4_K", "--chart", folder.path("c.svg")}, 1, "no matrix"));
  EXPECT_TRUE(refuses({"--format", "q4_0", "--chart", model}, 1, "would replace"));
  EXPECT_TRUE(refuses({"--imatrix", "x"}, 2, "needs --format"));
  EXPECT_TRUE(refuses({}, 1, "two tokens", {1}));
  EXPECT_TRUE(refuses({}, 1, "66", {1, 66}));
  EXPECT_TRUE(is_refused(run_perplexity({model, "--window", "257"}), 1, "256"));
  EXPECT_EQ(folder.names().size(), 2U);
}

}  // namespace
}  // namespace llmcore::test
