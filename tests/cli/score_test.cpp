#include <gmock/gmock.h>

#include <cmath>
#include <cstring>

#include "llmcore/io/safetensors.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_model.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"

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

/// The tiny checkpoint, to be edited and converted.
struct Checkpoint {
  Checkpoint() {
    const SafetensorsFile file = take(SafetensorsFile::open(checkpoint + "/model.safetensors"));
    for (const SafetensorsTensor& tensor : file.tensors()) {
      std::string data(tensor.size, '\0');
      take(file.read(tensor.name, 0, std::as_writable_bytes(std::span(data))));
      weights.tensors[tensor.name] = {tensor.dtype, {tensor.shape.begin(), tensor.shape.end()}, data};
    }
  }

  void set(const std::string& name, std::size_t index, float value) {
    std::memcpy(&weights.tensors.at(name).data.at(index * sizeof value), &value, sizeof value);
  }

  CliRun convert(const std::string& type = "int8") const {
    const TemporaryFolder folder;
    folder.write("config.json", config);
    folder.write("model.safetensors", weights.bytes());
    return run_cli({"convert", folder.path(), "-o", "-", "--weights", type});
  }

  std::string config = contents_of(checkpoint + "/config.json");
  ModelContents weights{};
};

std::string clean_model() { return run_cli({"convert", checkpoint, "-o", "-"}).out; }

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
  EXPECT_TRUE(reply["scores"].at(1).node->is_null());
  EXPECT_EQ(reply["log_probabilities"].at(0).size(), 16U);
}

TEST(Score, CountsUnknownCharacters) {
  EXPECT_EQ(run_cli({"score", "--context", "我想去北京", "旅游", "𠮷🦩", "--json"})
                .json_lines()[0]["unknown"]
                .text(),
            "[0,2]");
  EXPECT_THAT(run_cli({"score", "--context", "😀", "a", "b😀"}).out,
              testing::ContainsRegex("text +unknown\n.* a +0\n.* b😀 +1\n"));
}

TEST(Score, TypingGivesAnUnknownCharacterItsShareOfUnk) {
  const auto scores = [](const std::string& rule) {
    return numbers(
        run_cli({"score", rule, "--context", "我想去", "😀", "爵", "--json"}).json_lines()[0]["scores"]);
  };
  const std::vector<double> plain = scores("--keep-bos");
  const std::vector<double> typing = scores("--typing");
  EXPECT_THAT(typing, ElementsAre(DoubleNear(plain[0] - std::log(1112064 - 3507), 1e-4), plain[1]));
  EXPECT_GT(typing[1], typing[0]);
}

TEST(Score, NotesATextThatIsCutButNotAContext) {
  const std::string fits(63, 'a');
  EXPECT_EQ(run_cli({"score", "--context", fits + fits, fits}).err, "");
  const CliRun cut = run_cli({"score", "b", fits + "a", "--keep-start"});
  EXPECT_EQ(cut.status, 0);
  EXPECT_TRUE(contains(cut.err, "texts[1] was cut to the model's window: only the first 63 characters"));
  const std::string ids = json_text(std::vector(64, 5));
  EXPECT_TRUE(contains(
      run_cli({"score", "--batch", "-"}, formatted(R"({{"context_ids": [2], "ids": [{0}, {0}]}})", ids)).err,
      "ids[0] and 1 more were cut"));
}

TEST(Score, RefusesBadInputAndWrongUsage) {
  if (!on_windows) {  // There arguments are UTF-16.
    EXPECT_TRUE(is_refused(run_cli({"score", "ab\xff"}), 1, "byte offset 2"));
  }
  EXPECT_TRUE(is_refused(run_cli({"score", "--model", checkpoint + "/model.safetensors", "a"}), 1,
                         "llmcore convert"));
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
  EXPECT_EQ(run_cli({"convert", folder.path(), "-o", "-"}).out, clean_model());
  EXPECT_TRUE(is_refused(run_cli({"convert", folder.path(), "-o", shard}), 1, "would replace"));
}

TEST(Convert, TakesOtherNamesForExtentsAndInfinityWhereItIsNotUsed) {
  Checkpoint edited;
  edited.config =
      R"({"vocab_size": 50, "max_position_embeddings": 24, "hidden_size": 12, "num_hidden_layers": 2,
                      "num_attention_heads": 3, "limits": [NaN, Infinity, -Infinity]})";
  EXPECT_EQ(edited.convert().out, clean_model());
}

TEST(Convert, SeesThroughTheNamesOfWrappers) {
  Checkpoint edited;
  for (const auto& [name, tensor] : std::exchange(edited.weights.tensors, {})) {
    std::string wrapped = formatted("module._orig_mod.{}", name);
    if (const std::size_t at = wrapped.find("h.1."); at != std::string::npos)
      wrapped.insert(at + 4, "_orig_mod.");
    edited.weights.tensors[wrapped] = tensor;
  }
  EXPECT_EQ(edited.convert().out, clean_model());
}

TEST(Convert, TakesATiedHeadUnderEitherNameAndRefusesAnother) {
  Checkpoint both;
  both.weights.tensors["lm_head.weight"] = both.weights.tensors.at("transformer.wte.weight");
  EXPECT_EQ(both.convert().out, clean_model());
  Checkpoint head_only = both;
  head_only.weights.tensors.erase("transformer.wte.weight");
  EXPECT_EQ(head_only.convert().out, clean_model());

  both.set("lm_head.weight", 599, 7);
  const CliRun untied = both.convert();
  EXPECT_EQ(untied.status, 1);
  EXPECT_THAT(untied.err, testing::ContainsRegex("lm_head.weight.*differ"));
}

// GPT-2 has such columns: nearly or wholly constant, and multiplied by an input in the hundreds.
TEST(Convert, Int8KeepsAHeadWithOutliers) {
  Checkpoint edited;
  for (std::size_t row = 0; row < 50; ++row) {
    edited.set("transformer.wte.weight", row * 12, -0.25F + 0.0005F * static_cast<float>(row % 7));
    edited.set("transformer.wte.weight", row * 12 + 1, 0.5F);
  }
  edited.set("transformer.ln_f.bias", 0, 500);
  edited.set("transformer.ln_f.bias", 1, 500);
  const TemporaryFolder folder;
  const auto scores = [&](const std::string& type) {
    const std::string model = folder.write(type, edited.convert(type).out);
    return numbers(run_cli({"score", "--model", model, "--batch", "-", "--json"},
                           R"({"context_ids": [14], "ids": [[1], [9], [17], [25], [33], [41]]})")
                       .json_lines()[0]["scores"]);
  };
  EXPECT_THAT(scores("int8"), Pointwise(DoubleNear(0.1), scores("f32")));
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
      {R"("hidden_size": 24)", "hidden_size"},
      {R"("n_head": NaN)", "n_head"},
      {R"("layer_norm_epsilon": Infinity)", "layer_norm_epsilon"},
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
