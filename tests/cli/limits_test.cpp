// Memory is held to its bounds by the shell's `ulimit`: a run that passes one ends in "out of memory".

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/skip.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

class Limits : public testing::Test {
 protected:
  void SetUp() override {
#if !defined(__linux__)
    GTEST_SKIP() << "only Linux can limit a process's memory";
#endif
    if (is_sanitized) GTEST_SKIP() << "a sanitizer needs more memory";
  }

  CliRun within_megabytes(int limit, std::string_view script) const {
    return run_shell(folder.path(), formatted("ulimit -d {}; {}", limit * 1000, script));
  }

  testing::AssertionResult refuses(std::string_view script, std::string_view cause) const {
    return is_refused(within_megabytes(100, script), 1, cause);
  }

  void write_sparse(std::string_view name, std::string_view start, std::uint64_t more) const {
    resize_file(folder.write(name, start), start.size() + more);
  }

  static std::string times(std::size_t count, std::string_view text) {
    std::string all;
    for (std::size_t i = 0; i < count; ++i) all += text;
    return all;
  }

  static std::string safetensors(const std::string& header) {
    return raw_bytes<std::uint64_t>({header.size()}) + header;
  }

  const TemporaryFolder folder;
};

TEST_F(Limits, ALateFaultInGgufIsFoundInBoundedMemory) {
  GgufBuilder many;
  for (int i = 0; i < 200'000; ++i) many.record(std::to_string(i), {}, 0, 0);
  folder.write("repeat", GgufBuilder(many).tensor("7", {}, 0, "1234").bytes());
  EXPECT_TRUE(refuses("llmcore info repeat", "duplicate tensor '7'"));
  folder.write("outside", GgufBuilder(many).tensor("last", {2}, 0, "1234").bytes());
  EXPECT_TRUE(refuses("llmcore info outside", "tensor 'last': truncated"));

  folder.write("m-00001-of-00002.gguf", many.split(0, 2, 0).tensor("last", {}, 0, "1234").bytes());
  folder.write("m-00002-of-00002.gguf",
               GgufBuilder().bytes().replace(8, 8, raw_bytes<std::uint64_t>({900'000})) +
                   times(900'000, std::string(24, '\0')));
  EXPECT_TRUE(refuses("llmcore info m-00001-of-00002.gguf", "past the limit of 1048576"));
}

TEST_F(Limits, ALateFaultInSafetensorsCostsLittleForWhatPrecedesIt) {
  std::string header = "{";
  for (int i = 0; i < 100'000; ++i)
    header += formatted(R"("{}":{{"dtype":"U8","shape":[0],"data_offsets":[0,0]}},)", i);
  folder.write("repeat", safetensors(header + R"("7":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}})"));
  EXPECT_TRUE(refuses("llmcore info repeat", "duplicate tensor '7'"));
  folder.write("long", safetensors(header + R"("t":{"shape":[)" + times(1000, times(9000, "1,")) + "1]}}"));
  EXPECT_TRUE(refuses("llmcore info long", "131072 values"));
}

TEST_F(Limits, JsonIsRefusedAtItsLimits) {
  const std::string lists = times(1000, times(2500, "[],"));
  folder.write("config.json", formatted("[{}0]", lists));
  EXPECT_TRUE(refuses("llmcore convert . -o out --threads 1", "131072 strings, lists and objects"));
  folder.write("numbers", formatted("[{}0]", times(1000, times(7000, "0,"))));
  EXPECT_TRUE(refuses("llmcore hash --layout numbers 1", "2097152 values"));
  folder.write("parsed", formatted(R"({{"token_map": [{}0]}})", times(1000, times(2090, "0,"))));
  EXPECT_TRUE(
      is_refused(within_megabytes(150, "llmcore hash --layout parsed 1"), 1, "'vocab_size' is missing"));
  folder.write("deep", std::string(65, '['));
  EXPECT_TRUE(refuses("llmcore draft next --batch deep", "nested"));
}

TEST_F(Limits, AnOverlongBatchLineIsRefusedAndTheNextIsServed) {
  write_sparse("batch", "", 140'000'000);
  const auto lines =
      within_megabytes(100, R"(printf '\n{"history": []}' >> batch; llmcore draft next --batch batch --json)")
          .json_lines(1);
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_TRUE(contains(lines[0]["error"].string(), "line 1: over the limit"));
  EXPECT_EQ(lines[1]["draft"].size(), 0U);
}

TEST_F(Limits, AnEndlessStreamOfSomethingElseIsRefusedByItsStart) {
  EXPECT_TRUE(refuses("llmcore info - < /dev/zero", "standard input: not a GGUF"));
  EXPECT_TRUE(refuses("llmcore score --threads 1 --model - a < /dev/zero", "not a GGUF or safetensors"));
  EXPECT_TRUE(refuses("llmcore draft next --table - 1 < /dev/zero", "wrong magic"));
  EXPECT_TRUE(refuses("llmcore hash --tokens - < /dev/zero", "binary ids"));
  EXPECT_TRUE(refuses("llmcore hash --layout - 1 < /dev/zero", "over the limit"));
  EXPECT_TRUE(refuses("llmcore layout - < /dev/zero", "over the limit"));
}

TEST_F(Limits, CountsAreCheckedBeforeWhatTheyCount) {
  GgufBuilder model;
  model.key("general.architecture", "m");
  for (const char* key : {"max_ngram_size", "head_count", "key_length", "multipliers", "primes", "offsets",
                          "token_map", "pad_id"})
    model.key(formatted("m.engram.{}", key), 1);
  const std::string array = GgufBuilder::encoded(0U) + GgufBuilder::encoded(std::uint64_t{30'000'000});
  write_sparse("model", model.raw_key("m.engram.layer_ids", 9, array).bytes(), 30'000'000);
  EXPECT_TRUE(refuses("llmcore hash --model model 1", "expected 1 to 256 layers"));

  std::string header = contents_of(fixture_path("draft/native-v1.bin")).substr(0, 96);
  write_sparse("table", header.replace(32, 8, raw_bytes<std::uint64_t>({1ULL << 32})), 1ULL << 37);
  EXPECT_TRUE(refuses("llmcore info table", "at most 4294967295 entries"));
}

TEST_F(Limits, AnArrayIsComparedWithItsFileBeforeItIsRead) {
  folder.write("w", "1234");
  ASSERT_EQ(run_shell(folder.path(), "llmcore dequant w --format f32 --shape 1x1 -o x.npy").status, 0);
  write_sparse("x.npy", contents_of(folder.path("x.npy")), 1 << 30);
  EXPECT_TRUE(refuses("llmcore matmul w --format f32 --shape 1x1 --input x.npy", "expected 1 values"));
}

TEST_F(Limits, DequantStreamsLongRowsAndManyRows) {
  write_sparse("raw", "", 1 << 27);
  for (const std::string_view shape : {"1x33554432", "33554432x1"}) {
    for (const std::string_view format : {"f32", "q8_2f"}) {
      const CliRun run = within_megabytes(
          64, formatted("llmcore dequant raw --offset 0 --format {} --shape {} --threads 1 -o /dev/null",
                        format, shape));
      EXPECT_EQ(run.status, 0) << format << shape << run.err;
    }
  }
}

TEST_F(Limits, QuantizeWritesBlocksOfMostlyPaddingInSlices) {
  folder.write("padded.json",
               R"({"elements": 1, "block_bytes": 1048576, "scale": {"layout": "F32", "byte_offset": 0},
      "element": {"code": "INT8", "low": {"bits": 8, "base_bits": 32, "digits": []}}})");
  std::vector<float> values(90);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = 1 + static_cast<float>(i);
  for (const std::uint64_t columns : {3, 45}) {
    folder.write("m", GgufBuilder().tensor("w", {columns, 90 / columns}, 0, raw_bytes(values)).bytes());
    const CliRun run = within_megabytes(64, R"(llmcore quantize m w --format padded.json --threads 1 -o - |
        llmcore dequant - --format padded.json --shape 1x90 --threads 1 -o -)");
    const std::vector<float> decoded = values_in<float>(run.out);
    ASSERT_EQ(decoded.size(), values.size()) << run.err;
    for (std::size_t i = 0; i < values.size(); ++i) EXPECT_NEAR(decoded[i], values[i], 1e-4);
  }
}

}  // namespace
}  // namespace llmcore::test
