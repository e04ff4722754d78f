// Quantized folders: the forms that no golden one has, and what is refused.

#include <gtest/gtest.h>

#include <filesystem>

#include "llmcore/io/tensor_file.hpp"
#include "quant/composite_stack.hpp"
#include "support/checkpoint_builder.hpp"
#include "support/expect.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

namespace fs = std::filesystem;
using Builder = CheckpointBuilder;

constexpr const char* weight = "model.layers.3.mlp.down_proj.weight";

std::vector<float> values_of(const std::string& path, Range rows = {}, const std::string& name = weight) {
  std::vector<float> values;
  take(take(TensorFile::open(path)).for_each_piece(name, rows, [&](const MatrixView& piece) {
    for (const float value : reference_values(piece)) values.push_back(value);
  }));
  return values;
}

std::vector<float> golden(const std::string& name, Range rows = {}, const std::string& tensor = weight) {
  return values_of(fixture_path("checkpoints/" + name + "/expected.safetensors"), rows, tensor);
}

std::vector<float> decoded(const Builder& builder) {
  const TemporaryFolder folder;
  return values_of(builder.save(folder));
}

testing::AssertionResult refuses(const Builder& builder, ErrorCode code, std::string_view part) {
  return throws([&] { return decoded(builder); }, code, part);
}

TEST(Checkpoints, AWeightReplacesItsTensorsAndPlainOnesStay) {
  const TensorFile file = take(TensorFile::open(fixture_path("checkpoints/ct-fp8-tensor")));
  EXPECT_EQ(file.quantization(), "compressed-tensors");
  ASSERT_EQ(file.tensors().size(), 2);
  EXPECT_EQ(file.find(weight)->type, "compressed-tensors-fp8");
  EXPECT_TRUE(fails_with(file.matrix(weight), ErrorCode::unsupported, "composite"));
  EXPECT_TRUE(succeeds(file.matrix("model.layers.3.input_layernorm.weight")));
  EXPECT_FALSE(file.composite("model.layers.3.input_layernorm.weight"));
}

TEST(Checkpoints, SomeRowsAreReadAlone) {
  for (const char* name :
       {"gptq-v1-3bit", "awq-gemm-g32", "bnb-nf4-straddle", "mlx-affine5", "fp8-block-ragged"})
    EXPECT_EQ(values_of(fixture_path("checkpoints/") + name, {5, 31}), golden(name, {5, 31})) << name;
  const std::string experts = "model.layers.3.mlp.experts.down_proj";
  EXPECT_EQ(values_of(fixture_path("checkpoints/gptoss-mxfp4"), {9, 30}, experts),
            golden("gptoss-mxfp4", {9, 30}, experts));
}

TEST(Checkpoints, PartsMayLieInDifferentShardsBehindLinks) {
  const Builder builder("gptq-v2-4bit-actorder");
  const TemporaryFolder blobs;
  const TemporaryFolder folder;
  folder.write("config.json", builder.config);
  folder.write("stray.safetensors", "not opened");
  JsonValue shards;
  for (const auto& [name, tensor] : builder.tensors) {
    link_or_skip(blobs.write(name, Builder::file_of({{name, tensor}})), folder.path(name + ".safetensors"));
    shards[name] = name + ".safetensors";
  }
  folder.write("model.safetensors.index.json", json_text({{"weight_map", shards}}));
  EXPECT_EQ(values_of(folder.path()), golden("gptq-v2-4bit-actorder"));

  fs::remove(blobs.path(std::string(Builder::module) + "scales"));
  EXPECT_TRUE(fails_with(TensorFile::open(folder.path()), ErrorCode::not_found, "scales.safetensors"));
  folder.write("model.safetensors.index.json", R"({"weight_map": {"a": "../b.safetensors"}})");
  EXPECT_TRUE(fails_with(TensorFile::open(folder.path()), ErrorCode::invalid_data, "outside"));
}

TEST(Checkpoints, OldFoldersKeepTheirSettingsInAFileOfTheirOwn) {
  for (const auto& [name, file, settings] :
       {std::tuple("gptq-v1-4bit-sym", "quantize_config.json", R"({"bits": 4, "group_size": 128})"),
        std::tuple("modelopt-fp8", "hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})")}) {
    Builder builder(name);
    builder.config = "{}";
    const TemporaryFolder folder;
    folder.write(file, settings);
    EXPECT_EQ(values_of(builder.save(folder)), golden(name));
  }
}

TEST(Checkpoints, GptqNeedsNoGroupIndicesAndItsShapesOverrideDynamicSettings) {
  Builder builder("gptq-v2-3bit");
  builder.tensors.erase(std::string(Builder::module) + "g_idx");
  EXPECT_EQ(decoded(builder), golden("gptq-v2-3bit"));
  builder.replace(R"("bits":3)", R"("bits":4)").replace(R"("group_size":64)", R"("group_size":128)");
  EXPECT_TRUE(refuses(builder, ErrorCode::invalid_data, "the config implies"));
  builder.add_setting(R"("dynamic":{"+:.*down_proj":{"bits":3,"group_size":64}})");
  EXPECT_EQ(decoded(builder), golden("gptq-v2-3bit"));
}

TEST(Checkpoints, ATargetByNameBeatsAPatternAndThatAClass) {
  const auto with = [](std::string_view right, std::string_view wrong) {
    const auto group = [](int bits, std::string_view target) {
      return formatted(
          R"({{"targets":["{}"],"weights":{{"num_bits":{},"strategy":"group","group_size":128}}}})", target,
          bits);
    };
    Builder builder("ct-int4");
    builder.config = formatted(R"({{"quantization_config":{{"quant_method":"compressed-tensors",)"
                               R"("format":"pack-quantized","config_groups":{{"a":{},"b":{}}}}}}})",
                               group(8, wrong), group(4, right));
    return builder;
  };
  EXPECT_EQ(decoded(with("model.layers.3.mlp.down_proj", "re:.*")), golden("ct-int4"));
  EXPECT_EQ(decoded(with(R"(re:.*\\.\\d+\\.mlp)", "Linear")), golden("ct-int4"));
  EXPECT_EQ(decoded(with("Linear", "re:mlp")), golden("ct-int4"));
  EXPECT_EQ(decoded(with("Linear", "re:((.*)*)*x")), golden("ct-int4"));
  EXPECT_TRUE(refuses(with("Linear", "re:("), ErrorCode::invalid_data, "cannot be read"));
}

TEST(Checkpoints, CompressedTensorsMayHavePlainZerosAndUnsetGroupIndices) {
  Builder builder("ct-int4");
  builder.part("weight_g_idx") = {"I32", {384}, raw_bytes(std::vector<std::int32_t>(384, -1))};
  builder.part("weight_zero_point") = {"I8", {32, 3}, std::string(96, '\xFD')};
  const auto scales = values_in<std::uint16_t>(builder.part("weight_scale").bytes);
  std::vector<float> expected = golden("ct-int4");
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += 3 * bf16_to_float(scales[i / 128]);
  EXPECT_EQ(decoded(builder), expected);
}

TEST(Checkpoints, ExpertsAddALeadingExtent) {
  for (const std::string name : {"mlx-affine3", "ct-fp8-channel"}) {
    Builder builder(name);
    for (auto& [key, tensor] : builder.tensors) {
      if (key.starts_with(Builder::module)) tensor.shape = {4, 8, tensor.shape[1]};
    }
    EXPECT_EQ(decoded(builder), golden(name));
  }
}

TEST(Checkpoints, ExpertsThatAreStoredApartStackUnlessTheirGroupsDiffer) {
  const TemporaryFolder folder;
  Builder other("bnb-nf4-nested");
  std::string& state = other.part("weight.quant_state.bitsandbytes__nf4").bytes;
  state[state.find("0.", state.find("nested_offset"))] = '1';
  const TensorFile files[] = {take(TensorFile::open(fixture_path("checkpoints/bnb-nf4-nested"))),
                              take(TensorFile::open(other.save(folder)))};
  const CompositeView views[] = {take(files[0].composite(weight)), take(files[1].composite(weight))};
  std::vector<float> expected = golden("bnb-nf4-nested");
  for (const float value : values_of(folder.path())) expected.push_back(value);
  std::vector<float> values(expected.size());
  take(decode_composite(CompositeStack(views).view(), values));
  EXPECT_EQ(values, expected);

  const TensorFile gptq = take(TensorFile::open(fixture_path("checkpoints/gptq-v2-4bit-actorder")));
  std::vector sorted(2, take(gptq.composite(weight)));
  sorted[1].group_of_column->bytes = sorted[1].codes.bytes;
  EXPECT_TRUE(
      throws([&] { return CompositeStack(sorted).view().rows; }, ErrorCode::unsupported, "group indices"));
}

TEST(Checkpoints, WhatWouldDecodeToNoiseIsRefusedByName) {
  const auto named = [](const Builder& builder, std::string_view words) {
    EXPECT_TRUE(refuses(builder, ErrorCode::unsupported, words));
  };
  for (const char* method :
       {"exl2", "exl3", "aqlm", "hqq", "quanto", "torchao", "bitnet", "quark", "auto-round"})
    named(Builder("awq-gemm-g32").replace(R"("awq")", json_text(method)), "quant_method " + quoted(method));
  for (const char* format : {"marlin", "bitblas", "gptq_p"}) {
    for (const char* key : {"format", "checkpoint_format"})
      named(Builder("gptq-v1-3bit").add_setting(formatted(R"("{}":"{}")", key, format)),
            formatted("{} {}", key, quoted(format)));
  }
  named(Builder("gptq-v1-3bit").add_setting(R"("is_marlin_format":true)"), "is_marlin_format true");
  named(Builder("gptq-v1-3bit").add_setting(R"("pack_dtype":"int16")"), "pack_dtype " + quoted("int16"));
  named(Builder("gptq-v1-3bit").replace(R"("bits":3)", R"("bits":5)"), "bits 5");
  for (const char* version : {"gemv", "gemv_fast", "marlin", "llm-awq"})
    named(Builder("awq-gemm-g32").replace(R"("gemm")", json_text(version)), "version " + quoted(version));
  EXPECT_EQ(decoded(Builder("awq-gemm-g32").replace("gemm", "GEMM")), golden("awq-gemm-g32"));
  named(Builder("ct-old-int3").replace("pack-quantized", "marlin-24"), "format " + quoted("marlin-24"));
  named(Builder("ct-int4").replace(R"("transform_config":{})", R"("transform_config":{"a":1})"),
        "transform_config {");
  named(Builder("ct-int4").replace(R"("sparsity_config":{})",
                                   R"("sparsity_config":{"format":"sparse-bitmask"})"),
        "sparse-bitmask");
  named(Builder("fp8-block").replace(R"("expert_dtype":"fp8")", R"("expert_dtype":"fp4")"),
        "expert_dtype " + quoted("fp4"));
  named(Builder("modelopt-fp8").replace(R"("FP8")", R"("W4A8_AWQ")"), "quant_algo " + quoted("W4A8_AWQ"));
  for (const auto& [name, suffix, words] :
       {std::tuple("bnb-int8", "weight_format", "weight_format 2"),
        std::tuple("modelopt-nvfp4", "pre_quant_scale", "pre_quant_scale"),
        std::tuple("mlx-nvfp4", "global_scale", "global_scale")}) {
    Builder builder(name);
    builder.part(suffix) = {"U8", {}, "\2"};
    named(builder, words);
  }
}

TEST(Checkpoints, EveryMissingOrShortPartIsNamed) {
  for (const char* name : {"awq-gemm-g32", "bnb-int8", "bnb-nf4-nested", "ct-int4", "ct-nvfp4", "fp8-block",
                           "gptoss-mxfp4", "gptq-v1-3bit", "mlx-affine4", "modelopt-nvfp4"}) {
    const Builder whole(name);
    for (const auto& [key, tensor] : whole.tensors) {
      if (key.find("down_proj") == key.npos || key.find("input_") != key.npos || key.ends_with("format"))
        continue;
      const TemporaryFolder folder;
      Builder builder = whole;
      builder.tensors.erase(key);
      if (!key.ends_with("g_idx")) {
        EXPECT_TRUE(fails_with(TensorFile::open(builder.save(folder)), ErrorCode::invalid_data, key)) << name;
      }
      if (tensor.shape.empty() || tensor.shape[0] == 1) continue;
      Builder::Tensor& cut = builder.tensors[key] = tensor;
      cut.shape[0] /= 2;
      cut.bytes.resize(cut.bytes.size() / tensor.shape[0] * cut.shape[0]);
      EXPECT_TRUE(fails_with(TensorFile::open(builder.save(folder)), ErrorCode::invalid_data, "down_proj"))
          << key;
    }
  }
}

TEST(Checkpoints, PartsThatTheSettingsPromiseMustBeThere) {
  for (const auto& [name, suffix] :
       {std::pair("gptq-v1-4bit-actorder", "g_idx"), std::pair("ct-old-int4-gidx", "weight_g_idx"),
        std::pair("ct-int4-asym", "weight_zero_point")}) {
    Builder builder(name);
    ASSERT_EQ(builder.tensors.erase(std::string(Builder::module) + suffix), 1);
    EXPECT_TRUE(refuses(builder, ErrorCode::invalid_data, suffix));
  }
}

TEST(Checkpoints, CodesDoNotPassForWeightsWhereNoSettingsAreFound) {
  for (const char* name : {"fp8-block", "ct-int4", "awq-gemm-g32", "bnb-int8"})
    EXPECT_TRUE(refuses(Builder(name).replace("quantization_config", "other"), ErrorCode::unsupported,
                        "does not explain"));
  EXPECT_EQ(decoded(Builder("ct-int4").replace("quantization_config", "compression_config")),
            golden("ct-int4"));
}

TEST(Checkpoints, AGroupIndexOutOfRangeIsRefused) {
  for (const std::int32_t index : {-1, 3}) {
    Builder builder("gptq-v2-4bit-actorder");
    builder.part("g_idx").bytes.replace(4 * 383, 4, raw_bytes(std::vector{index}));
    EXPECT_TRUE(refuses(builder, ErrorCode::invalid_data, formatted("group index {} of column 383", index)));
  }
}

TEST(Checkpoints, AHostsOwnDescriptionIsChecked) {
  const TensorFile file = take(TensorFile::open(fixture_path("checkpoints/gptq-v1-3bit")));
  const CompositeView whole = take(file.composite(weight));
  CompositeView view = whole;
  view.codes.bytes = view.codes.bytes.first(view.codes.bytes.size() - 1);
  EXPECT_TRUE(fails_with(validate_composite(view), ErrorCode::invalid_argument, "its codes need more bytes"));
  view = whole;
  view.zeros->stream_stride = SIZE_MAX / 2 + 1;
  EXPECT_TRUE(fails_with(validate_composite(view), ErrorCode::invalid_argument, "its zeros need more bytes"));
  view = whole;
  view.minimums = view.scales;
  EXPECT_TRUE(fails_with(validate_composite(view), ErrorCode::invalid_argument, "both zeros and minimums"));
}

}  // namespace
}  // namespace llmcore::test
