#include <gtest/gtest.h>

#include "llmcore/io/gguf.hpp"
#include "llmcore/quant/encode.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/locations.hpp"
#include "support/random_matrix.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

constexpr std::uint32_t f32 = 0, i32 = 26;

std::string encoded(const Format& format, std::size_t columns, const std::vector<float>& values) {
  std::vector<std::byte> bytes(*format.matrix_bytes(values.size() / columns, columns));
  take(encode(format, values.size() / columns, columns, values, bytes));
  return std::string(as_text(bytes));
}

double relative_error(const std::vector<float>& decoded, const std::vector<float>& values) {
  double lost = 0;
  double all = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    lost += std::pow(double{values[i]} - decoded[i], 2);
    all += std::pow(double{values[i]}, 2);
  }
  return std::sqrt(lost / all);
}

TEST(QuantizeCommand, WritesTheGoldenQ8_2fBytes) {
  const std::string path = fixture_path("quant/q8_2f.safetensors");
  const CliRun run = run_cli({"quantize", path, "q8_2f.tall.source", "--format", "q8_2f", "-o", "-"});
  EXPECT_EQ(run.out.size(), 300U * 16 + 2 * 300 + 2 * 16);
  EXPECT_NE(contents_of(path).find(run.out), std::string::npos);
  EXPECT_TRUE(contains(run.err, "q8_2f.tall.source"));
}

TEST(QuantizeCommand, TensorsOfSeveralBandsComeOutAsIfEncodedWhole) {
  const TemporaryFolder folder;
  const std::vector<float> values = gaussian_values(1100 * 1000, 1);
  for (const std::uint64_t columns : {1000, 1100 * 1000}) {
    const std::string model = folder.write(
        "m.gguf",
        GgufBuilder().tensor("w", {columns, values.size() / columns}, f32, raw_bytes(values)).bytes());
    ASSERT_EQ(run_cli({"quantize", model, "w", "--format", "q8_2f", "-o", folder.path("w")}).status, 0);
    EXPECT_TRUE(contents_of(folder.path("w")) == encoded(layouts::q8_2f, columns, values)) << columns;
  }
}

TEST(QuantizeCommand, ReportsTheErrorOfTheBlocksItWrites) {
  const TemporaryFolder folder;
  const std::string model = fixture_path("quant/blocks.gguf");
  const std::string layout = fixture_path("quant/nf4.json");
  const Json line =
      run_cli({"quantize", model, "nvfp4", "--format", layout, "--json", "-o", folder.path("w")})
          .json_lines()
          .at(0);
  const CliRun decoded =
      run_cli({"dequant", folder.path("w"), "--format", layout, "--shape", "7x768", "-o", "-"});
  const GgufFile file = take(GgufFile::open(model));
  const std::vector<float> values = reference_values(take(file.matrix("nvfp4")));
  EXPECT_EQ(line["name"].string(), "nvfp4");
  EXPECT_EQ(line["bits_per_weight"].number(), 4.25);
  EXPECT_NEAR(line["error"].number(), relative_error(values_in<float>(decoded.out), values), 1e-9);
}

TEST(QuantizeCommand, CopiesASplitModelWithOnlyItsMatricesChanged) {
  const TemporaryFolder folder;
  const std::vector<float> values = gaussian_values(128, 2);
  const std::string raw = raw_bytes(values);
  GgufBuilder first;
  first.split(0, 2, 6)
      .align(64)
      .key("general.file_type", 7U)
      .key("tokens", std::vector<std::string>{"a", "b"});
  first.tensor("norm", {128}, f32, raw).tensor("foreign", {32, 4}, 36, raw).tensor("ids", {32, 4}, i32, raw);
  GgufBuilder second;
  second.split(1, 2, 6).tensor("experts", {32, 2, 2}, f32, raw).tensor("narrow", {16, 8}, f32, raw);
  second.tensor("zeros", {32, 2}, 8, std::string(68, '\0'));
  folder.write("m-00002-of-00002.gguf", second.bytes());
  const std::string model = folder.write("m-00001-of-00002.gguf", first.bytes());

  const CliRun run =
      run_cli({"quantize", model, "--format", "q4_0", "--decoded", "--json", "-o", folder.path("copy.gguf")});
  ASSERT_EQ(run.json_lines().size(), 3U);
  EXPECT_EQ(run.json_lines()[2]["error"].number(), 0);
  EXPECT_TRUE(contains(run.err, "'narrow'") && contains(run.err, "'ids'") && contains(run.err, "'foreign'"));

  const GgufFile copy = take(GgufFile::open(folder.path("copy.gguf")));
  EXPECT_EQ(copy.alignment(), 64U);
  EXPECT_EQ(take(copy.get<std::uint32_t>("general.file_type")), 0U);
  EXPECT_EQ(take(copy.get<std::vector<std::string>>("tokens")), (std::vector<std::string>{"a", "b"}));
  for (const char* name : {"norm", "foreign", "ids"}) {
    const GgufTensor& tensor = *copy.find_tensor(name);
    EXPECT_TRUE(contents_of(folder.path("copy.gguf")).substr(tensor.offset, tensor.size) == raw) << name;
  }
  EXPECT_EQ(copy.find_tensor("foreign")->ggml_id, 36U);
  EXPECT_EQ(copy.find_tensor("zeros")->ggml_id, f32);
  EXPECT_EQ(copy.find_tensor("experts")->extents, (std::vector<std::uint64_t>{32, 2, 2}));
  const std::string blocks = encoded(layouts::q4_0, 32, values);
  EXPECT_EQ(reference_values(take(copy.matrix("experts"))),
            reference_values({layouts::q4_0, 4, 32, bytes_of(blocks)}));
}

TEST(QuantizeCommand, EncodesATrainedModel) {
  const auto model = data_path("quant/real/stories260K.gguf");
  if (!model) GTEST_SKIP() << needs_data;
  const auto lines =
      run_cli({"quantize", *model, "--format", fixture_path("quant/nf4.json"), "--json"}).json_lines();
  EXPECT_EQ(lines.size(), 37U);
  for (const Json& line : lines) EXPECT_LT(line["error"].number(), 0.12) << line.text();
}

TEST(QuantizeCommand, RefusesBadInputAndLeavesNoFile) {
  const TemporaryFolder folder;
  std::vector<float> values(64, 1);
  GgufBuilder builder;
  builder.tensor("good", {32, 2}, f32, raw_bytes(values));
  values[40] = NAN;
  builder.tensor("nan", {32, 2}, f32, raw_bytes(values));
  values[40] = 1e9;
  const std::string model =
      folder.write("m.gguf", builder.tensor("large", {32, 2}, f32, raw_bytes(values)).bytes());
  const auto run = [&](std::vector<std::string> words, std::string_view output = "out.gguf") {
    words.insert(words.begin(), {"quantize", model, "-o", folder.path(output)});
    return run_cli(words);
  };
  EXPECT_TRUE(is_refused(run({"--format", "q4_0"}), 1, "tensor 'nan': row 1, column 8"));
  EXPECT_TRUE(is_refused(run({"large", "--format", "q4_0"}), 1, "does not fit F16"));
  EXPECT_TRUE(is_refused(run({"good", "--format", "q4_K"}), 1, "row length 32"));
  EXPECT_TRUE(is_refused(run({"--format", "q4_K", "--skip", "*"}), 1, "no matrix of weights"));
  EXPECT_TRUE(is_refused(run({"--format", "iq2_s"}), 1, "not encoded"));
  EXPECT_TRUE(is_refused(run({"absent", "--format", "q4_0"}), 1, "good"));
  EXPECT_TRUE(is_refused(run({"good", "--format", "q4_0"}, "m.gguf"), 1, "m.gguf"));
  EXPECT_TRUE(is_refused(run({"--format", "q4_0"}, "out.npy"), 2, ".gguf"));
  EXPECT_TRUE(is_refused(run({"good"}), 2, "--format"));
  EXPECT_EQ(folder.names(), std::vector<std::string>{"m.gguf"});
}

}  // namespace
}  // namespace llmcore::test
