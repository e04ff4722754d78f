// Llama and Qwen, from GGUF files and from folders. The expected scores are llama.cpp's.

#include <algorithm>
#include <cmath>
#include <sstream>

#include "scorer/small_model.hpp"
#include "support/gguf_builder.hpp"
#include "support/locations.hpp"

namespace llmcore::test {
namespace {

constexpr const char* family_names[] = {"llama", "llama-rope-factors", "qwen2", "qwen3", "qwen3moe"};

std::string family_path(const std::string& name, const char* ending = ".gguf") {
  return fixture_path("scorer/families/" + name + ending);
}

void expect_family_scores(const SentenceModel& model, const std::string& name, double tolerance) {
  Scorer scorer = take(Scorer::create(model));
  std::istringstream lines(contents_of(family_path(name, ".jsonl")));
  std::size_t checked = 0;
  for (std::string line; std::getline(lines, line);) {
    const Json request = Json::parse(line);
    std::vector<Ids> texts;
    for (const Json& text : request["ids"].items()) texts.push_back(text.integers<std::int32_t>());
    const std::vector<double> scores =
        score_ids(scorer, request["context_ids"].integers<std::int32_t>(), texts);
    for (std::size_t i = 0; i < scores.size(); ++i, ++checked)
      EXPECT_NEAR(scores[i], request["scores"].at(i).number(), tolerance) << name;
  }
  EXPECT_GT(checked, 8U);
}

/// A family's GGUF file as `transformers` would have saved it, which a test may damage.
struct Checkpoint {
  explicit Checkpoint(const std::string& name) {
    const GgufFile file = take(GgufFile::open(family_path(name)));
    const std::string family = take(file.get<std::string>("general.architecture"));
    const std::pair<const char*, const char*> keys[] = {
        {"context_length", "max_position_embeddings"},
        {"embedding_length", "hidden_size"},
        {"block_count", "num_hidden_layers"},
        {"feed_forward_length", "intermediate_size"},
        {"attention.head_count", "num_attention_heads"},
        {"attention.head_count_kv", "num_key_value_heads"},
        {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
        {"rope.freq_base", "rope_theta"},
        {"vocab_size", "vocab_size"},
        {"attention.key_length", "head_dim"},
        {"expert_count", "num_experts"},
        {"expert_used_count", "num_experts_per_tok"},
        {"expert_feed_forward_length", "moe_intermediate_size"}};
    for (const auto& [stored, key] : keys) {
      if (const auto value = file.get<double>(family + "." + stored)) config[key] = json_text(*value);
    }
    config["model_type"] = json_text(family == "qwen3moe" ? "qwen3_moe" : family);
    config["norm_topk_prob"] = "true";
    config["tie_word_embeddings"] = file.find_tensor("output.weight") ? "false" : "true";
    for (const GgufTensor& tensor : file.tensors()) add(file, tensor, family == "llama");
  }

  void add(const GgufFile& file, const GgufTensor& tensor, bool permuted) {
    const std::pair<std::string, std::string> words[] = {{"token_embd", "model.embed_tokens"},
                                                         {"output_norm", "model.norm"},
                                                         {"attn_output", "self_attn.o_proj"},
                                                         {"output", "lm_head"},
                                                         {"blk", "model.layers"},
                                                         {"attn_norm", "input_layernorm"},
                                                         {"attn_q_norm", "self_attn.q_norm"},
                                                         {"attn_k_norm", "self_attn.k_norm"},
                                                         {"attn_q.", "self_attn.q_proj."},
                                                         {"attn_k.", "self_attn.k_proj."},
                                                         {"attn_v.", "self_attn.v_proj."},
                                                         {"ffn_norm", "post_attention_layernorm"},
                                                         {"ffn_gate_inp", "mlp.gate"},
                                                         {"ffn_gate_exps", "mlp.experts.#.gate_proj"},
                                                         {"ffn_up_exps", "mlp.experts.#.up_proj"},
                                                         {"ffn_down_exps", "mlp.experts.#.down_proj"},
                                                         {"ffn_gate", "mlp.gate_proj"},
                                                         {"ffn_up", "mlp.up_proj"},
                                                         {"ffn_down", "mlp.down_proj"}};
    std::string name = tensor.name;
    for (const auto& [word, other] : words) {
      if (const std::size_t at = name.find(word); at != name.npos) name.replace(at, word.size(), other);
    }
    const std::string stored(as_text(take(file.matrix(tensor.name)).bytes));
    std::string data = stored;
    if (permuted && (name.ends_with("q_proj.weight") || name.ends_with("k_proj.weight"))) {
      const std::size_t head = tensor.columns() / take(file.get<std::uint32_t>("llama.attention.head_count"));
      const std::size_t bytes = 4 * tensor.columns();
      for (std::size_t row = 0; row < tensor.rows(); ++row)
        data.replace((row / head * head + row % head / 2 + row % 2 * head / 2) * bytes, bytes, stored,
                     row * bytes, bytes);
    }
    std::vector<std::size_t> shape(tensor.extents.rbegin(), tensor.extents.rend());
    if (shape.size() == 3) shape.erase(shape.begin());
    for (std::size_t expert = 0; expert < tensor.experts(); ++expert) {
      std::string own = name;
      if (const std::size_t at = own.find('#'); at != own.npos) own.replace(at, 1, std::to_string(expert));
      const std::size_t size = data.size() / tensor.experts();
      weights.tensors[own] = {"F32", shape, data.substr(expert * size, size)};
    }
  }

  Result<SentenceModel> load() const {
    const TemporaryFolder folder;
    JsonValue json;
    for (const auto& [key, value] : config) json[key] = JsonValue::parse(value);
    folder.write("config.json", json_text(json));
    folder.write("model.safetensors", weights.bytes());
    return SentenceModel::load_file(folder.path(), {.precision = Precision::exact});
  }

  std::map<std::string, std::string> config;
  ModelContents weights;
};

/// A family's GGUF file with one more key or tensor.
template <typename Add>
Result<SentenceModel> load_extended(const std::string& name, const Add& add) {
  const GgufFile file = take(GgufFile::open(family_path(name)));
  GgufBuilder builder;
  for (const GgufValue& value : file.metadata())
    builder.raw_key(value.key(), static_cast<std::uint32_t>(value.type()), as_text(value.encoded()));
  for (const GgufTensor& tensor : file.tensors())
    builder.tensor(tensor.name, tensor.extents, 0, as_text(take(file.matrix(tensor.name)).bytes));
  add(builder);
  const std::string bytes = builder.bytes();
  return SentenceModel::load(bytes_of(bytes), {.precision = Precision::exact});
}

std::vector<float> distribution_after(const SentenceModel& model, const Ids& ids) {
  std::vector<float> values(model.config().vocab_size);
  take(take(Scorer::create(model)).next_log_probabilities(ids, values));
  return values;
}

TEST(Families, GiveTheScoresOfLlamaCppOnEveryBackend) {
  for (const DeviceInfo& device : take(Backend::list())) {
    SCOPED_TRACE(device.name);
    const Backend backend = take(Backend::open(device.name));
    for (const std::string name : family_names) {
      expect_family_scores(take(SentenceModel::load_file(family_path(name), {backend, Precision::exact})),
                           name, 1e-3);
      expect_family_scores(take(SentenceModel::load_file(family_path(name), {backend})), name, 1e-2);
    }
    expect_family_scores(take(SentenceModel::load_file(family_path("qwen3"), {backend, Precision::fast})),
                         "qwen3", 0.5);
  }
}

TEST(Families, AFolderGivesTheSameScores) {
  for (const std::string name : {"llama", "qwen2", "qwen3", "qwen3moe"})
    expect_family_scores(take(Checkpoint(name).load()), name, 1e-3);
}

TEST(Families, AHeadThatDiffersFromTheEmbeddingIsNotTiedToIt) {
  Checkpoint checkpoint("llama");
  auto& head = checkpoint.weights.tensors["lm_head.weight"];
  head = checkpoint.weights.tensors["model.embed_tokens.weight"];
  std::vector<float> values = values_in<float>(head.data);
  values.back() += 1;
  head.data = raw_bytes(values);
  const auto distribution = [&](const char* tied) {
    checkpoint.config["tie_word_embeddings"] = tied;
    return distribution_after(take(checkpoint.load()), run_of(1, 5));
  };
  EXPECT_EQ(distribution("true"), distribution("false"));
}

TEST(Families, AQuantizedFolderScoresAsItsDecodedWeightsDo) {
  Checkpoint plain("qwen3moe");
  Checkpoint quantized = plain;
  quantized.config["quantization"] = R"({"bits": 8, "group_size": 16})";
  for (auto& [name, tensor] : plain.weights.tensors) {
    if (tensor.shape.size() != 2) continue;
    std::vector<float> values = values_in<float>(tensor.data);
    std::vector<std::uint8_t> codes;
    std::vector<float> scales, biases;
    for (auto group = values.begin(); group != values.end(); group += 16) {
      const auto [least, most] = std::ranges::minmax(std::span(group, 16));
      const float scale = scales.emplace_back((most - least) / 255);
      biases.push_back(least);
      for (float& value : std::span(group, 16))
        value = static_cast<float>(codes.emplace_back(std::lround((value - least) / scale))) * scale + least;
    }
    tensor.data = raw_bytes(values);
    const std::string module = name.substr(0, name.rfind('.'));
    const std::size_t rows = tensor.shape[0], columns = tensor.shape[1];
    quantized.weights.tensors[name] = {"U32", {rows, columns / 4}, raw_bytes(codes)};
    quantized.weights.tensors[module + ".scales"] = {"F32", {rows, columns / 16}, raw_bytes(scales)};
    quantized.weights.tensors[module + ".biases"] = {"F32", {rows, columns / 16}, raw_bytes(biases)};
  }
  const std::vector<float> expected = distribution_after(take(plain.load()), run_of(1, 20));
  const std::vector<float> actual = distribution_after(take(quantized.load()), run_of(1, 20));
  for (std::size_t i = 0; i < expected.size(); ++i) ASSERT_NEAR(actual[i], expected[i], 1e-4);
}

TEST(Families, AFoldersScalingOfRopeIsThatOfTheConvertersFactors) {
  // With a base of 1,000, the four pairs make 40.7, 7.2, 1.3 and 0.2 turns in a window of 256.
  const std::string llama3 =
      R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                                 "original_max_position_embeddings": 256})";
  const float blend = (256 * std::pow(1e3F, -0.5F) / 6.2831853F - 1) / 3;
  const std::pair<std::string, std::vector<float>> cases[] = {
      {llama3, {1, 1, 1 / ((1 - blend) / 8 + blend), 8}},
      {R"({"type": "linear", "factor": 2})", {2, 2, 2, 2}}};
  for (const auto& [scaling, factors] : cases) {
    const std::string bytes = raw_bytes(factors);
    const std::vector<float> expected = distribution_after(
        take(load_extended("llama",
                           [&](GgufBuilder& file) { file.tensor("rope_freqs.weight", {4}, 0, bytes); })),
        run_of(1, 60));
    for (const char* key : {"rope_scaling", "rope_parameters"}) {
      Checkpoint checkpoint("llama");
      checkpoint.config[key] = scaling;
      EXPECT_THAT(distribution_after(take(checkpoint.load()), run_of(1, 60)),
                  testing::Pointwise(testing::FloatNear(1e-4F), expected));
    }
  }
}

TEST(Families, WhatIsNotImplementedIsRefusedByName) {
  constexpr ErrorCode unsupported = ErrorCode::unsupported, invalid = ErrorCode::invalid_data;
  const std::tuple<const char*, const char*, ErrorCode, const char*> settings[] = {
      {"model_type", R"("gemma2")", unsupported, "gemma2"},
      {"rope_scaling", R"({"rope_type": "yarn", "factor": 4})", unsupported, "yarn"},
      {"hidden_act", R"("gelu")", unsupported, "hidden_act"},
      {"use_sliding_window", "true", unsupported, "use_sliding_window"},
      {"partial_rotary_factor", "0.5", unsupported, "partial_rotary_factor"},
      {"rope_scaling", R"({"partial_rotary_factor": 0.5})", unsupported, "partial_rotary_factor"},
      {"rope_traditional", "true", unsupported, "rope_traditional"},
      {"is_causal", "false", unsupported, "is_causal"},
      {"mlp_only_layers", "[0]", unsupported, "mlp_only_layers"},
      {"num_hidden_layers", "1", unsupported, "model.layers.1."},
      {"num_hidden_layers", "3", invalid, "model.layers.2."},
      {"num_key_value_heads", "3", invalid, "num_key_value_heads"},
      {"num_experts_per_tok", "7", ErrorCode::limit_exceeded, "num_experts_per_tok"},
      {"head_dim", "8", invalid, "q_proj"},
      {"rope_theta", "0", invalid, "rope_theta"}};
  const Checkpoint valid("qwen3moe");
  for (const auto& [key, value, code, words] : settings) {
    Checkpoint checkpoint = valid;
    checkpoint.config[key] = value;
    EXPECT_TRUE(fails_with(checkpoint.load(), code, words)) << key;
  }
  const auto with_key = [](const char* key, auto value) {
    return load_extended("llama", [&](GgufBuilder& file) { file.key(key, value); });
  };
  EXPECT_TRUE(fails_with(with_key("llama.rope.scaling.type", std::string("yarn")), unsupported, "yarn"));
  EXPECT_TRUE(fails_with(with_key("llama.expert_group_count", 2U), unsupported, "expert_group_count"));
  EXPECT_TRUE(fails_with(with_key("llama.attention.sliding_window", 16U), unsupported, "sliding_window"));
  EXPECT_TRUE(fails_with(with_key("llama.expert_count", 8U), unsupported, "expert_count"));
  EXPECT_TRUE(succeeds(with_key("llama.attention.sliding_window", 256U)));
  const std::string other = GgufBuilder().key("general.architecture", std::string("mamba")).bytes();
  EXPECT_TRUE(fails_with(SentenceModel::load(bytes_of(other)), unsupported, "mamba"));
}

TEST(Families, ATreeHasTheBitsOfItsPathsAlone) {
  const Ids tokens = {5, 6, 7, 5, 8, 9, 5, 10};
  const Ids parents = {-1, -1, 0, 1, 0, 2, -1, 6};
  for (const Precision precision : {Precision::high, Precision::fast}) {
    const std::string path = family_path("qwen3moe");
    const SentenceModel model = take(SentenceModel::load_file(path, {.precision = precision}));
    const Backend threaded = take(Backend::cpu({take(make_thread_pool(3))}));
    Scorer scorer = take(Scorer::create(take(SentenceModel::load_file(path, {threaded, precision}))));
    const std::size_t vocabulary = model.config().vocab_size;
    const Ids context = run_of(0, 63, run_of(0, 63));
    std::vector<float> logits(9 * vocabulary), alone(vocabulary);
    Ids best(9);
    take(scorer.next_logits({context, tokens, parents}, logits));
    EXPECT_EQ(scorer.computed_positions(), 126U + 7);
    take(scorer.best_next({context, tokens, parents}, best));
    EXPECT_EQ(scorer.computed_positions(), 0U);
    for (std::int32_t node = -1; node < 8; ++node) {
      Ids ids = context;
      for (std::int32_t at = node; at >= 0; at = parents[at]) ids.insert(ids.begin() + 126, tokens[at]);
      take(take(Scorer::create(model)).next_logits({ids}, alone));
      EXPECT_TRUE(std::equal(alone.begin(), alone.end(), &logits[(node + 1) * vocabulary])) << node;
      EXPECT_EQ(best[node + 1], std::max_element(alone.begin(), alone.end()) - alone.begin());
    }
    EXPECT_TRUE(fails_with(scorer.best_next({context, Ids{1}, Ids{0}}, std::span(best).first(2)),
                           ErrorCode::invalid_argument, "parent of token 0"));
  }
}

TEST(Families, TheCacheGrowsWithTheTextAndKeepsIt) {
  Checkpoint checkpoint("qwen2");
  checkpoint.config["max_position_embeddings"] = "10000000";
  const SentenceModel model = take(checkpoint.load());
  const std::size_t vocabulary = model.config().vocab_size;
  Scorer scorer = take(Scorer::create(model, {.memory_limit = 0}));
  const std::size_t at_first = scorer.cache_bytes();
  EXPECT_LT(at_first, 1U << 20);
  Ids ids;
  std::vector<float> stepwise(600 * vocabulary), at_once(stepwise.size());
  for (std::size_t i = 0; i < 600; ++i) {
    ids.push_back(static_cast<std::int32_t>(i * i % 61));
    take(scorer.next_log_probabilities(ids, std::span(stepwise).subspan(i * vocabulary, vocabulary)));
    ASSERT_EQ(scorer.computed_positions(), 1U);
  }
  EXPECT_LT(scorer.cache_bytes(), 4 * at_first);
  take(take(Scorer::create(model)).next_log_probabilities(ids, at_once));
  EXPECT_TRUE(stepwise == at_once);
}

TEST(Families, AHostMayReplaceEachMatrixButTheRouters) {
  std::vector<std::string> names;
  std::vector<float> zeros;
  SentenceModelOptions options{
      .replace_matrix = [&](std::string_view name, MatrixView view) -> Result<MatrixView> {
        names.emplace_back(name);
        zeros.assign(view.rows * view.columns, 0);
        if (name == "output.weight") view.bytes = std::as_bytes(std::span(zeros));
        return view;
      }};
  const SentenceModel model = take(SentenceModel::load_file(family_path("qwen3moe"), options));
  EXPECT_EQ(names.size(), 2U + 2 * 7);
  EXPECT_THAT(distribution_after(model, {1, 2}), testing::Each(testing::FloatNear(-std::log(65.0F), 1e-6F)));
  options.replace_matrix = [](std::string_view, const MatrixView&) { return MatrixView{numbers::f32}; };
  EXPECT_TRUE(fails_with(SentenceModel::load_file(family_path("llama"), options), ErrorCode::invalid_argument,
                         "token_embd.weight"));
}

}  // namespace
}  // namespace llmcore::test
