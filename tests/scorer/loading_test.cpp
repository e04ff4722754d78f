#include <cmath>
#include <functional>

#include "scorer/small_model.hpp"
#include "support/locations.hpp"

namespace llmcore::test {
namespace {

Result<SentenceModel> load(const ModelContents& contents) {
  return SentenceModel::load(bytes_of(contents.bytes()));
}

Result<SentenceModel> load_damaged(const std::function<void(ModelContents&)>& damage) {
  ModelContents contents = random_model(small_config);
  damage(contents);
  return load(contents);
}

Result<SentenceModel> load_edited(const std::string& key, std::string_view old_text,
                                  std::string_view new_text) {
  return load_damaged([&](ModelContents& contents) {
    std::string& text = contents.metadata[key];
    text.replace(text.find(old_text), old_text.size(), new_text);
  });
}

TEST(Loading, DescribesTheDemoModel) {
  const SentenceModel model = take(SentenceModel::load_file(fixture_path("scorer/demo.safetensors")));
  EXPECT_EQ(model.context_length(), 64U);
  EXPECT_EQ(model.license(), "Apache-2.0");
  EXPECT_TRUE(contains(model.attribution(), "WordNet"));
  EXPECT_EQ(model.token(2), "<bos>");
  EXPECT_EQ(model.token(take(model.encode("中"))[0]), "中");
  EXPECT_EQ(model.token(-1), "");
  EXPECT_EQ(model.token(3510), "");
}

TEST(Loading, ChecksTheMetadata) {
  for (const std::string key : {"format", "version", "config", "vocab"}) {
    EXPECT_TRUE(
        fails_with(load_damaged([&](auto& m) { m.metadata.erase(key); }), ErrorCode::invalid_data, key));
  }
  EXPECT_TRUE(fails_with(load_edited("format", "chinese-ime-lm", "pt"), ErrorCode::invalid_data,
                         "not a sentence model"));
  EXPECT_TRUE(fails_with(load_edited("version", "1", "2"), ErrorCode::unsupported, "version"));
  EXPECT_TRUE(
      fails_with(load_edited("tied_embeddings", "", "false"), ErrorCode::unsupported, "tied_embeddings"));
  EXPECT_TRUE(fails_with(load_edited("vocab", "[", R"(["x", )"), ErrorCode::invalid_data, "found 151"));
  EXPECT_TRUE(fails_with(load_edited("vocab", "<bos>", "b"), ErrorCode::invalid_data, "<bos>"));
  EXPECT_TRUE(
      fails_with(load_edited("vocab", json_text(spelled(Ids{9})), "9"), ErrorCode::invalid_data, "[9]"));
}

TEST(Loading, ChecksTheConfig) {
  struct Case {
    std::string_view old_text, new_text, cause;
    ErrorCode code = ErrorCode::invalid_data;
  };
  const Case cases[] = {
      {"150", "2", "vocab must be at least 3"},
      {"150", "-1", "vocab"},
      {"150", "\"150\"", "vocab"},
      {"22", "22.5", "n_embd"},
      {"22", "4294967296", "n_embd", ErrorCode::limit_exceeded},
      {"16", "0", "context"},
      {R"("n_head": 2)", R"("n_head": 0)", "n_head"},
      {R"("n_head": 2)", R"("n_head": 3)", "does not divide"},
      {R"("n_layer": 2)", R"("n_layer": 1)", "blocks.1.qkv.weight"},
      {R"("n_layer": 2)", R"("n_layer": 3)", "blocks.2."},
      {R"("n_layer": 2)", R"("n_layer": 1000000000)", "n_layer", ErrorCode::limit_exceeded},
      {"n_layer", "layers", "n_layer"},
      {R"("gelu_tanh": false)", R"("gelu_tanh": 1)", "gelu_tanh"},
      {R"("self_normalized": false)", R"("self_normalized": "true")", "self_normalized"},
      {"{", R"({"context_chars": -1, )", "context_chars"},
      {"{", R"({"ngram_buckets": 4096, )", "ngram_buckets", ErrorCode::unsupported},
      {"{", R"({"lm_term": true, )", "lm_term", ErrorCode::unsupported},
      {"}", "", "invalid JSON"},
  };
  for (const Case& c : cases) {
    EXPECT_TRUE(fails_with(load_edited("config", c.old_text, c.new_text), c.code, c.cause)) << c.new_text;
  }
  EXPECT_TRUE(
      succeeds(load_edited("config", "{", R"({"ngram_buckets": 0, "lm_term": false, "dropout": 0.1, )")));
}

TEST(Loading, ChecksEveryTensor) {
  const ModelContents sound = random_model(small_config);
  for (const auto& entry : sound.tensors) {
    const std::string& name = entry.first;
    const auto expect_refused = [&](const std::function<void(ModelContents::Tensor&)>& damage) {
      ModelContents contents = sound;
      damage(contents.tensors[name]);
      if (contents.tensors[name].dtype.empty()) contents.tensors.erase(name);
      EXPECT_TRUE(fails_with(load(contents), ErrorCode::invalid_data, quoted(name)));
    };
    expect_refused([](auto& tensor) { tensor = {}; });
    expect_refused([](auto& tensor) { tensor.dtype = tensor.dtype == "I8" ? "U8" : "I32"; });
    expect_refused([](auto& tensor) {
      tensor.shape = {2, tensor.data.size() / (tensor.dtype == "I8" ? 2 : 8)};
    });
    expect_refused([](auto& tensor) {
      tensor.shape[0] *= 2;
      tensor.data += tensor.data;
    });
    if (entry.second.dtype != "F32") continue;
    expect_refused(
        [](auto& tensor) { tensor.data.replace(tensor.data.size() - 4, 4, raw_bytes<float>({NAN})); });
  }
}

TEST(Loading, FloatMatricesMustBeFiniteAndKeepTheirSubnormals) {
  ModelContents contents = random_model(small_config);
  std::vector<std::uint16_t> halves(88 * 22);
  for (std::size_t i = 0; i < halves.size(); ++i) halves[i] = static_cast<std::uint16_t>(i * 37 % 1024);
  contents.tensors["blocks.0.out.weight"] = {"F16", {22, 88}, raw_bytes(halves)};
  contents.tensors.erase("blocks.0.out.weight.scale");
  contents.tensors["blocks.0.fc.bias"].data = raw_bytes(std::vector(88, 5000.0F));
  const SmallModel small(contents, small_config, {.precision = Precision::exact});
  Scorer scorer = small.scorer();
  EXPECT_NEAR(score_ids(scorer, {bos}, {{5, 6}})[0], small.reference.score({bos}, {5, 6}), 0.001);

  halves[7] = 0x7C00;
  contents.tensors["blocks.0.out.weight"].data = raw_bytes(halves);
  EXPECT_TRUE(fails_with(load(contents), ErrorCode::invalid_data, "value 7 is not finite"));
  contents.tensors["blocks.0.out.weight"] = {"F32", {22, 88}, raw_bytes(std::vector(22 * 88, -INFINITY))};
  EXPECT_TRUE(fails_with(load(contents), ErrorCode::invalid_data, "value 0 is not finite"));
}

TEST(Loading, WeightsThatOverflowGiveAnErrorInsteadOfAScore) {
  const SentenceModel model = take(
      load_damaged([](auto& m) { m.tensors["tok.weight.scale"].data = raw_bytes(std::vector(150, 3e38F)); }));
  Scorer scorer = take(Scorer::create(model));
  Ids best(2);
  for (int call = 0; call < 2; ++call) {
    EXPECT_TRUE(fails_with(model.score_sentences("", {"ab"}), ErrorCode::invalid_data, "overflow"));
    EXPECT_TRUE(fails_with(model.next_log_probabilities("ab"), ErrorCode::invalid_data, "overflow"));
    EXPECT_TRUE(fails_with(scorer.best_next(run_of(2, 5), best), ErrorCode::invalid_data, "overflow"));
  }
}

TEST(Loading, OnlySingleCodePointsAreCharactersAndTheLastDuplicateWins) {
  const SentenceModel twice = take(load_edited("vocab", spelled(Ids{9}), spelled(Ids{5})));
  EXPECT_EQ(take(twice.encode(spelled(Ids{5}))), Ids{9});
  const SentenceModel word = take(load_edited("vocab", spelled(Ids{9}), "ab"));
  EXPECT_EQ(take(word.encode("ab")), (Ids{1, 1}));
  EXPECT_EQ(word.token(9), "ab");
}

TEST(Loading, TheVocabularyIsJson) {
  const std::string ninth = json_text(spelled(Ids{9}));
  const std::pair<std::string_view, std::string_view> spellings[] = {
      {R"("\"")", "\""}, {R"("\\")", "\\"}, {R"("\ud83d\ude00")", "😀"}, {"\r\n \",\"\t", ","}, {R"("")", ""}};
  for (const auto& [json, token] : spellings)
    EXPECT_EQ(take(load_edited("vocab", ninth, json)).token(9), token);
  for (const auto* json :
       {R"("\x")", R"("\ud83d")", "\"\n\"", R"("a" "b")", R"("a",)", R"("a\")", R"(["a"])"}) {
    EXPECT_TRUE(fails_with(load_edited("vocab", ninth, json), ErrorCode::invalid_data, "vocab")) << json;
  }
  for (const auto* end : {"", "]]", ",]", ", \"\\"}) EXPECT_FALSE(load_edited("vocab", "]", end)) << end;
}

TEST(Loading, AModelWithoutCharactersTakesIdsOnly) {
  const SentenceModel model = take(load_damaged([](auto& m) {
    m.metadata["format"] = "llmcore-gpt2";
    m.metadata.erase("vocab");
  }));
  EXPECT_FALSE(model.has_vocabulary());
  EXPECT_TRUE(fails_with(model.score_sentences("", {}), ErrorCode::unsupported, "ids"));
  Scorer scorer = take(Scorer::create(model));
  EXPECT_NEAR(score_ids(scorer, {0}, {{1, 2}})[0], SmallModel().reference.score({0}, {1, 2}), 0.005);
}

TEST(Loading, ErrorsNameTheFile) {
  const TemporaryFolder folder;
  const std::string bytes = random_model(small_config).bytes();
  EXPECT_TRUE(fails_with(SentenceModel::load_file(folder.write("cut", bytes.substr(0, bytes.size() - 1))),
                         ErrorCode::invalid_data, "cut: "));
  EXPECT_TRUE(fails_with(SentenceModel::load_file(folder.write("bare", ModelContents().bytes())),
                         ErrorCode::invalid_data, "bare: not a sentence model"));
  EXPECT_TRUE(fails_with(SentenceModel::load_file(folder.path("absent")), ErrorCode::not_found, "absent"));
}

}  // namespace
}  // namespace llmcore::test
