// `quantize` on whole models: the choice of matrices, scales of tensors, importances and the copies.

#include <gtest/gtest.h>

#include "encode/round_trip.hpp"
#include "llmcore/io/tensor_file.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

class QuantizeModel : public testing::Test {
 protected:
  static constexpr std::uint32_t f32_type = 0;

  static GgufBuilder model_of(std::string_view architecture) {
    GgufBuilder builder;
    return builder.key("general.architecture", architecture);
  }

  CliRun quantize(const std::string& bytes, std::vector<std::string> words,
                  std::string_view output = "out.gguf") {
    words.insert(words.begin(), {"quantize", folder.write("in", bytes), "--json", "-o", folder.path(output)});
    return run_cli(words);
  }

  TensorFile written(std::string_view name = "out.gguf") { return take(TensorFile::open(folder.path(name))); }

  static double distance(const MatrixView& view, std::span<const float> values) {
    const std::vector<float> decoded = reference_values(view);
    double lost = 0, all = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      lost += std::pow(decoded[i] - values[i], 2);
      all += std::pow(values[i], 2);
    }
    return std::sqrt(lost / all);
  }

  TemporaryFolder folder;
  const std::vector<float> weights = gaussian_values(1024, 1, 0.001F);
  const std::string raw = raw_bytes(weights);
};

TEST_F(QuantizeModel, WritesBlocksFallsBackAndKeepsWhatIsNoWeight) {
  GgufBuilder model = model_of("llama");
  model.key("general.file_type", 0U).key("quantize.imatrix.dataset", "old");
  const char* kept[] = {"blk.0.ffn_gate_inp.weight", "blk.0.attn_q_norm.weight",
                        "blk.0.ssm_conv1d.weight",   "blk.0.ssm_a",
                        "blk.0.ffn_up_exps.bias",    "output.weight"};
  for (const char* name : kept) model.tensor(name, {256, 4}, f32_type, raw);
  model.tensor("fits", {256, 4}, f32_type, raw).tensor("short", {32, 32}, f32_type, raw);
  model.tensor("odd", {8, 128}, f32_type, raw);

  const CliRun run = quantize(model.bytes(), {"--format", "q4_K", "--skip", "out*", "--skip", "typo"});
  EXPECT_EQ(run.json_lines().size(), 3U);
  EXPECT_TRUE(contains(run.err, "q5_0") && contains(run.err, "'typo'"));
  const TensorFile copy = written();
  EXPECT_TRUE(as_text(take(copy.matrix("fits")).bytes) ==
              as_text(take(encoded(layouts::q4_K, 256, weights)).bytes));
  EXPECT_EQ(copy.gguf()->find_tensor("fits")->ggml_id, 12U);
  EXPECT_EQ(copy.find("short")->type, "q5_0");
  EXPECT_EQ(copy.find("odd")->type, "f16");
  for (const char* name : kept) EXPECT_TRUE(as_text(take(copy.matrix(name)).bytes) == raw) << name;
  EXPECT_EQ(take(copy.gguf()->get<std::uint32_t>("general.file_type")), 14U);
  EXPECT_EQ(take(copy.gguf()->get<std::uint32_t>("general.quantization_version")), 2U);
  EXPECT_FALSE(copy.gguf()->find("quantize.imatrix.dataset"));

  ASSERT_EQ(quantize(model.bytes(), {"--format", "q4_K", "--fallback", "q8_0"}).status, 0);
  EXPECT_EQ(written().find("short")->type, "q8_0");
  EXPECT_TRUE(contains(quantize(model.bytes(), {"--format", "q8_K"}).err, "as F32"));
  EXPECT_EQ(written().find("fits")->type, "f32");
}

TEST_F(QuantizeModel, AppliesATensorsScaleExactlyOnce) {
  const std::vector<float> scales{3, 0.01F};
  GgufBuilder model = model_of("llama");
  model.tensor("blk.0.ffn_up_exps.scale", {2}, f32_type, raw_bytes(scales));
  model.tensor("blk.0.ffn_up_exps.weight", {256, 2, 2}, f32_type, raw);
  std::vector<float> meant = weights;
  for (std::size_t i = 0; i < meant.size(); ++i) meant[i] *= scales[i / 512];
  for (const std::string format : {"q4_0", "nvfp4"}) {
    for (const bool decoded : {false, true}) {
      std::vector<std::string> words{"--format", format};
      if (decoded) words.emplace_back("--decoded");
      const double error = quantize(model.bytes(), words).json_lines().at(0)["error"].number();
      EXPECT_LT(error, 0.1) << format;
      EXPECT_NEAR(distance(take(written().matrix("blk.0.ffn_up_exps.weight")), meant), error, 1e-6) << format;
    }
  }
  ASSERT_EQ(quantize(model.bytes(), {"--format", "nvfp4"}).status, 0);
  const std::string once = contents_of(folder.path("out.gguf"));
  EXPECT_EQ(quantize(once, {"--format", "nvfp4"}).json_lines().at(0)["error"].number(), 0);
}

TEST_F(QuantizeModel, GivesNvfp4AScaleWhereItIsNotLostAndOtherwiseSaysSo) {
  const std::string name = "blk.0.ffn_up.weight";
  const std::string llama = model_of("llama").tensor(name, {256, 4}, f32_type, raw).bytes();
  EXPECT_EQ(quantize(llama, {"--format", "nvfp4"}).err, "");
  EXPECT_TRUE(written().find("blk.0.ffn_up.scale"));
  EXPECT_LT(distance(take(written().matrix(name)), weights), 0.1);
  EXPECT_LT(run_cli({"quantize", folder.path("in"), "--format", "nvfp4", "--json"})
                .json_lines()
                .at(0)["error"]
                .number(),
            0.1);

  EXPECT_TRUE(contains(quantize(llama, {name, "--format", "nvfp4"}, "raw").err, "scale"));
  EXPECT_TRUE(contains(
      quantize(model_of("gpt2").tensor(name, {256, 4}, f32_type, raw).bytes(), {"--format", "nvfp4"}).err,
      "scale"));
  EXPECT_FALSE(written().find("blk.0.ffn_up.scale"));
  const std::string tiny = raw_bytes(gaussian_values(1024, 2, 1e-8F));
  EXPECT_TRUE(contains(
      quantize(GgufBuilder().tensor("w", {256, 4}, f32_type, tiny).bytes(), {"--format", "q4_0"}).err,
      "underflow"));
}

TEST_F(QuantizeModel, KeepsEmbeddingsOutOfAFormatThatNeedsAScale) {
  const std::string model = model_of("llama").tensor("token_embd.weight", {256, 4}, f32_type, raw).bytes();
  EXPECT_TRUE(contains(quantize(model, {"--format", "nvfp4"}).err, "embeddings"));
  EXPECT_EQ(written().find("token_embd.weight")->type, "q5_0");
}

TEST_F(QuantizeModel, CopiesSafetensorsAndLeavesIntegersAlone) {
  const std::string header = R"({"__metadata__": {"format": "pt"},
      "ids": {"dtype": "I64", "shape": [1, 512], "data_offsets": [0, 4096]},
      "mask": {"dtype": "BOOL", "shape": [1, 32], "data_offsets": [4096, 4128]},
      "w": {"dtype": "F32", "shape": [4, 256], "data_offsets": [4128, 8224]}})";
  const std::string model = GgufBuilder::encoded(header) + raw + std::string(32, '\1') + raw;
  const CliRun run = quantize(model, {"--format", "q4_0"}, "out.safetensors");
  ASSERT_EQ(run.json_lines().size(), 1U);
  EXPECT_TRUE(contains(run.err, "integers"));
  const TensorFile copy = written("out.safetensors");
  EXPECT_TRUE(as_text(take(copy.matrix("ids")).bytes) == raw);
  EXPECT_EQ(copy.safetensors()[0].find_tensor("mask")->dtype, "BOOL");
  EXPECT_EQ(copy.safetensors()[0].find("format"), "pt");
  EXPECT_EQ(reference_values(take(copy.matrix("w"))),
            reference_values(take(encoded(layouts::q4_0, 256, weights)).view()));
  EXPECT_EQ(quantize(model, {"mask", "--format", "q8_0"}, "raw").status, 0);
  EXPECT_TRUE(is_refused(quantize(model, {"--format", "q4_0"}), 1, "must end in .safetensors"));
}

TEST_F(QuantizeModel, ReadsBothKindsOfImportanceFile) {
  const std::string model = GgufBuilder()
                                .tensor("experts", {256, 2, 2}, f32_type, raw)
                                .tensor("other", {256, 4}, f32_type, raw)
                                .bytes();
  const std::vector<float> sums = random_importances(512, 3);
  const auto dat = [](std::string_view name, const std::vector<float>& values) {
    const auto count = [](std::size_t n) { return GgufBuilder::encoded(static_cast<std::int32_t>(n)); };
    return count(1) + count(name.size()).append(name) + count(9) + count(values.size()) + raw_bytes(values);
  };
  const auto run_with = [&](const std::string& importances) {
    return quantize(model, {"--format", "q3_K", "--imatrix", folder.write("sums", importances)});
  };
  GgufBuilder gguf;
  gguf.tensor("experts.in_sum2", {256, 2}, f32_type, raw_bytes(sums));
  gguf.tensor("experts.counts", {1, 2}, f32_type, raw_bytes(std::vector<float>{9, 4}));
  const StoredMatrix expected = take(encoded(layouts::q3_K, 256, weights, {.importances = sums}));
  for (const std::string& file : {gguf.bytes(), dat("experts", sums)}) {
    EXPECT_TRUE(contains(run_with(file).err, "no entry for: 1, such as 'other'"));
    EXPECT_TRUE(as_text(take(written().matrix("experts")).bytes) == as_text(expected.bytes));
    EXPECT_EQ(take(written().gguf()->get<std::string>("quantize.imatrix.file")), "sums");
  }
  EXPECT_TRUE(is_refused(run_with(dat("absent", sums)), 1, "another model"));
  EXPECT_TRUE(is_refused(run_with(dat("other", sums)), 1, "512 importances"));
  EXPECT_TRUE(is_refused(run_with(dat("other", std::vector<float>(256, NAN))), 1, "nan"));
  EXPECT_TRUE(is_refused(run_with(dat("experts", sums).substr(0, 99)), 1, "truncated"));
  EXPECT_TRUE(is_refused(run_with(model), 1, "not an importance file"));
  EXPECT_TRUE(is_refused(run_with("Once upon a time"), 1, "not an importance file"));
}

}  // namespace
}  // namespace llmcore::test
