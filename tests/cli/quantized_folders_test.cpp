// info, dequant, matmul and quantize on quantized folders.

#include <gtest/gtest.h>

#include "llmcore/io/tensor_file.hpp"
#include "support/checkpoint_builder.hpp"
#include "support/expect.hpp"
#include "support/random_matrix.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

constexpr const char* down_weight = "model.layers.3.mlp.down_proj.weight";

std::vector<float> saved_values(const std::string& path) {
  const TensorFile file = take(TensorFile::open(path));
  return reference_values(take(file.matrix(down_weight)));
}

TEST(QuantizedFolders, InfoNamesTheFamilyAndItsBits) {
  const std::string folder = fixture_path("checkpoints/awq-gemm-g128");
  const Json info = run_cli({"info", folder, "--json"}).json_lines().at(0);
  EXPECT_EQ(info["family"].string(), "awq");
  EXPECT_EQ(info["bits_per_weight"].number(), 4 + (16 + 4) / 128.0);
  EXPECT_TRUE(contains(run_cli({"info", folder}).out, "awq-int4"));
}

TEST(QuantizedFolders, DequantWritesTheWholeModelInAnyOfThreeTypes) {
  const std::string folder = fixture_path("checkpoints/gptq-v1-4bit-actorder");
  const TemporaryFolder scratch;
  const std::string out = scratch.path("plain.safetensors");
  for (const std::string type : {"f32", "bf16", "f16"}) {
    ASSERT_EQ(run_cli({"dequant", folder, "--dtype", type, "-o", out}).status, 0);
    const TensorFile file = take(TensorFile::open(out));
    EXPECT_EQ(file.tensors().size(), 2);
    EXPECT_EQ(file.find(down_weight)->type, type);
    std::vector<float> expected = saved_values(folder + "/expected.safetensors");
    for (float& value : expected) {
      if (type != "f32")
        value = type == "f16" ? f16_to_float(float_to_f16(value)) : bf16_to_float(float_to_bf16(value));
    }
    EXPECT_EQ(saved_values(out), expected);
  }
  EXPECT_TRUE(is_refused(run_cli({"dequant", folder, "--dtype", "f16"}), 2, "--dtype"));
}

TEST(QuantizedFolders, DequantLosesNeitherValuesNorItsInputs) {
  CheckpointBuilder builder("modelopt-fp8");
  builder.part("weight_scale").bytes = raw_bytes(std::vector{1e4F});
  const TemporaryFolder folder;
  const std::string path = builder.save(folder);
  EXPECT_TRUE(is_refused(run_cli({"dequant", path, "--dtype", "f16", "-o", folder.path("x.safetensors")}), 1,
                         "too large for f16"));
  EXPECT_NE(run_cli({"dequant", path, down_weight, "-o", folder.path("config.json")}).status, 0);
  EXPECT_EQ(contents_of(folder.path("config.json")), builder.config);
  EXPECT_EQ(folder.names().size(), 2);
}

TEST(QuantizedFolders, DequantNarrowsNoIntegers) {
  CheckpointBuilder builder("fp8-block");
  builder.tensors["position_ids"] = {"I32", {1, 2}, raw_bytes(std::vector<std::int32_t>{1001, 70001})};
  const TemporaryFolder folder, scratch;
  const std::string out = scratch.path("plain.safetensors");
  ASSERT_EQ(run_cli({"dequant", builder.save(folder), "--dtype", "bf16", "-o", out}).status, 0);
  const TensorFile file = take(TensorFile::open(out));
  EXPECT_EQ(reference_values(take(file.matrix("position_ids"))), (std::vector<float>{1001, 70001}));
}

TEST(QuantizedFolders, MatmulOfAUnitVectorGivesAColumn) {
  const std::string folder = fixture_path("checkpoints/ct-old-int4-gidx");
  std::vector<float> unit(384);
  unit[200] = 1;
  const TemporaryFolder scratch;
  const Json output = run_cli({"matmul", folder, down_weight, "--input",
                               scratch.write("x.f32", raw_bytes(unit)), "--precision", "exact", "--json"})
                          .json_lines()
                          .at(0)["output"];
  const std::vector<float> expected = saved_values(folder + "/expected.safetensors");
  for (std::size_t row = 0; row < 32; ++row)
    EXPECT_FLOAT_EQ(output.at(row).number(), expected[row * 384 + 200]);
}

TEST(QuantizedFolders, QuantizeWritesTheWeightsThatItSkipsAsTheyDecode) {
  const std::string folder = fixture_path("checkpoints/mlx-mixed");
  const TemporaryFolder scratch;
  const std::string out = scratch.path("copy.safetensors");
  ASSERT_EQ(run_cli({"quantize", folder, "--format", "nf4", "--skip", "*down*", "-o", out}).status, 0);
  EXPECT_EQ(saved_values(out), saved_values(folder + "/expected.safetensors"));
}

TEST(QuantizedFolders, AnUnknownMethodEndsEveryCommand) {
  const TemporaryFolder folder;
  const std::string path = CheckpointBuilder("awq-gemm-g32").replace(R"("awq")", R"("hqq")").save(folder);
  for (const char* command : {"info", "dequant"}) EXPECT_TRUE(is_refused(run_cli({command, path}), 1, "hqq"));
}

}  // namespace
}  // namespace llmcore::test
