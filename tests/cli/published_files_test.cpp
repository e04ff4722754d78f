#include <cmath>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

/// Commands run in a folder in which `f` leads to the fixtures.
class PublishedFiles : public testing::Test {
 protected:
  PublishedFiles() { link_or_copy(fixture_path("files"), folder.path("f")); }

  CliRun run(std::string_view command) const { return run_cli_in(folder.path(), std::string(command)); }

  std::vector<float> output_of(std::string_view command) const {
    const CliRun done = run(formatted("{} -o -", command));
    EXPECT_EQ(done.status, 0) << command << done.err;
    return values_in<float>(done.out);
  }

  /// The fixtures' NumPy headers all have 128 bytes.
  void expect_values(std::string_view command, std::string_view npy, double bound = 1e-6) const {
    const std::string file = contents_of(fixture_path(formatted("files/{}", npy)));
    std::vector<double> expected = values_in<double>(file.substr(128));
    if (file.find("'<f4'") < 128) {
      const std::vector<float> narrow = values_in<float>(file.substr(128));
      expected.assign(narrow.begin(), narrow.end());
    }
    const std::vector<float> actual = output_of(command);
    ASSERT_EQ(actual.size(), expected.size()) << command;
    double errors = 0;
    double squares = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
      errors += std::pow(double{actual[i]} - expected[i], 2);
      squares += std::pow(expected[i], 2);
    }
    EXPECT_LE(std::sqrt(errors / squares), bound) << command;
  }

  const TemporaryFolder folder;
};

TEST_F(PublishedFiles, DecodeToTheirValues) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"dequant f/nvfp4-tensor-scale/in.gguf blk.0.ffn_up.weight", "nvfp4-tensor-scale/expected.npy"},
      {"dequant - blk.0.attn_q.weight < f/gguf-fp8/in.gguf", "gguf-fp8/expected.npy"},
      {"dequant f/gguf-rank5/in.gguf patch_embedding.weight", "gguf-rank5/expected.patch.npy"},
      {"dequant f/gguf-rank5/in.gguf proj.weight", "gguf-rank5/expected.proj.npy"},
      {"dequant f/safetensors-e5m2/in.safetensors w", "safetensors-e5m2/expected.npy"},
      {"hash --model f/engram-scale/in.gguf 5 --read", "engram-scale/expected.npy"},
      {"hash --model f/engram-mxfp8/in.gguf 5 --read", "engram-mxfp8/expected.npy"},
  };
  for (const auto& [command, npy] : cases) expect_values(command, npy);
}

TEST_F(PublishedFiles, AScaleIsAppliedOnceInProductsAndCopies) {
  folder.write("m.gguf", GgufBuilder()
                             .tensor("e.scale", {2}, 0, raw_bytes<float>({10, 100}))
                             .tensor("e.weight", {2, 1, 2}, 0, raw_bytes<float>({1, 2, 3, 4}))
                             .bytes());
  folder.write("x", "1 1\n");
  EXPECT_EQ(output_of("dequant m.gguf e.weight --rows 1:2"), (std::vector<float>{300, 400}));
  for (const std::string_view form : {"", "--in-place"})
    EXPECT_EQ(output_of(formatted("matmul m.gguf e.weight --input x {}", form)),
              (std::vector<float>{30, 700}));
  ASSERT_EQ(run("quantize m.gguf --format f16 -o copy.gguf").status, 0);
  EXPECT_EQ(output_of("dequant copy.gguf e.weight"), (std::vector<float>{10, 20, 300, 400}));
}

TEST_F(PublishedFiles, WhatIsNoPlainWeightIsNeverDecoded) {
  for (const std::string_view command :
       {"dequant {}", "quantize {} --format q8_0", "matmul {} --input f/gguf-hadamard/x.npy"}) {
    const auto on = [&](std::string_view tensor) {
      return run(format_arguments(command, fmt::make_format_args(tensor)));
    };
    EXPECT_TRUE(is_refused(on("f/gguf-hadamard/in.gguf blk.0.ffn_up.weight"), 1, "Hadamard"));
    EXPECT_EQ(on("f/gguf-hadamard/in.gguf output.weight").status, 0);
    EXPECT_TRUE(is_refused(on("f/gguf-overlap/in.gguf a.weight"), 1, "'a.weight' runs into 'norm.weight'"));
  }
  EXPECT_TRUE(contains(run("dequant f/gguf-hadamard/in.gguf").err, "Hadamard"));
  EXPECT_TRUE(is_refused(run("dequant f/gguf-hadamard/in.gguf -o all.safetensors"), 1, "Hadamard"));
  EXPECT_TRUE(is_refused(run("info f/gguf-overlap/last.gguf"), 1, "fork"));
}

TEST_F(PublishedFiles, VectorsMayBeText) {
  expect_values(
      "matmul f/floats-text-input/w.f32 --format f32 --shape 5x32 --input f/floats-text-input/x.txt",
      "floats-text-input/expected.npy", 1e-3);
  folder.write("w", raw_bytes<float>({1, 0, 0, 1}));
  const std::string_view command = "matmul w --format f32 --shape 2x2 --precision exact --input x";
  for (const std::string_view text :
       {"1 2\n3 -4\n", "# x\r\n1.0e+00,2\r\n\r\n+3, -4,", "[[1, 2], [3, -4]]", "[[ 1.\n 2.]\n [ 3. -4.]]",
        "1\n2\n3\n-4", "1,2\n,,\n3,-4 # last", "[[1,2], [3,-4]]",
        "\xEF\xBB\xBF"
        "1\t2\n3\t-4"}) {
    folder.write("x", text);
    EXPECT_EQ(output_of(command), (std::vector<float>{1, 2, 3, -4})) << text;
  }
  folder.write("x", std::string_view("\xFF\xFE"
                                     "5\0 \0"
                                     "6\0",
                                     8));
  EXPECT_EQ(output_of(command), (std::vector<float>{5, 6}));
  folder.write("x", raw_bytes<float>({0.7F, 0.9F}));  // "333?fff?"
  EXPECT_EQ(output_of(command), (std::vector<float>{0.7F, 0.9F}));

  const std::pair<std::string_view, std::string_view> refused[] = {
      {"1 2\n3\n\n\n", "line 2: expected 2 numbers"},
      {"a,b\n1,2\n", "line 1: expected a number"},
      {"1,,2\n", "missing"},
      {"0,5 1,5\n", "commas seem to mark decimals"},
      {"1 2\n0,5;1,5\n", "line 2: commas seem to mark decimals"},
      {"1,2\n#N/A,#N/A\n3,4\n", "line 2: expected a number, got '#N/A'"},
      {"[[1, 2], [3, 4", "closing bracket"},
      {"PK\3\4abcd", "npz"}};
  for (const auto& [text, cause] : refused) {
    folder.write("x", text);
    EXPECT_TRUE(is_refused(run(command), 1, cause));
  }
  EXPECT_TRUE(
      is_refused(run("matmul w --format f32 --shape 2x2 --input f/npy-bfloat16/x.npy"), 1, "bfloat16"));
}

TEST_F(PublishedFiles, AContainerIsNoRawMatrix) {
  for (const std::string_view options : {"--shape 8x32", "--shape 8x32 --offset 0", "--shape 9x32"})
    EXPECT_TRUE(is_refused(run(formatted("dequant f/safetensors-e5m2/expected.npy --format f32 {}", options)),
                           1, "NumPy"));
  EXPECT_TRUE(
      is_refused(run("dequant f/gguf-fp8/in.gguf --format f32 --shape 1x1 --offset 0"), 1, "is GGUF"));
  EXPECT_TRUE(is_refused(run("dequant f/safetensors-e5m2/in.safetensors --format f32 --shape 1x1"), 1,
                         "is safetensors"));
  expect_values("dequant f/safetensors-e5m2/expected.npy --format f32 --shape 8x32 --offset 128",
                "safetensors-e5m2/expected.npy");
}

TEST_F(PublishedFiles, APieceOfAFileIsToBeJoined) {
  const std::string whole = contents_of(fixture_path("files/gguf-rank5/in.gguf"));
  for (const std::string_view name : {"m.gguf.part1of2", "m.gguf-split-b"}) {
    for (const std::string& piece : {whole.substr(0, 600), whole.substr(600)}) {
      folder.write(name, piece);
      for (const std::string_view command : {"info", "dequant", "hash 1 --model"})
        EXPECT_TRUE(is_refused(run(formatted("{} {}", command, name)), 1, "join"));
    }
    folder.write(name, whole);
    EXPECT_EQ(run(formatted("info {}", name)).status, 0);
  }
}

TEST_F(PublishedFiles, ANeighbourIsCalledByItsName) {
  const std::pair<std::string_view, std::string_view> neighbours[] = {
      {"tjgg\3 and more", "before GGUF"}, {"lmgg\1 and more", "before GGUF"}, {"\x28\xB5\x2F\xFD\1", "zstd"}};
  for (const auto& [start, name] : neighbours) {
    folder.write("m.bin", start);
    for (const std::string_view command : {"info", "dequant", "hash 1 --model", "score a --model",
                                           "draft next 1 --table", "hash --tokens", "layout"})
      EXPECT_TRUE(is_refused(run(formatted("{} m.bin", command)), 1, name)) << command;
  }
  folder.write("index", R"({"metadata": {"total_size": 1}})");
  EXPECT_TRUE(is_refused(run("draft next 1 --table index"), 1, "index of safetensors shards"));
  folder.write("fork.gguf", GgufBuilder().tensor("w", {256}, 139, "?").bytes());
  EXPECT_TRUE(contains(run("info fork.gguf").out, "ik_llama.cpp's IQ4_K"));
  EXPECT_TRUE(is_refused(run("dequant fork.gguf w"), 1, "ik_llama.cpp's IQ4_K"));
}

}  // namespace
}  // namespace llmcore::test
