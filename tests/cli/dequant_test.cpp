#include <cmath>

#include "llmcore/io/gguf.hpp"
#include "llmcore/io/safetensors.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/locations.hpp"
#include "support/random_matrix.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;

Floats floats_of(const CliRun& run) {
  EXPECT_EQ(run.status, 0) << run.err;
  return values_in<float>(run.out);
}

class Dequant : public testing::Test {
 protected:
  const TemporaryFolder folder;
  const std::string bytes = GgufBuilder()
                                .key("note\x1b[2J", std::string("a\x07z"))
                                .tensor("w", {2, 1, 3}, 0, raw_bytes(Floats{1, -2, 3, INFINITY, 5, -7}))
                                .tensor("odd\x1b", {4}, 999, "????")
                                .bytes();
  const std::string model = folder.write("a model.gguf", bytes);
};

TEST_F(Dequant, SummarisesTheFiniteValues) {
  const Json line = run_cli({"dequant", model, "w", "--json"}).json_lines().at(0);
  EXPECT_EQ(line["shape"].integers<int>(), (std::vector{3, 1, 2}));
  EXPECT_EQ(line["min"].number(), -7);
  EXPECT_EQ(line["max"].number(), 5);
  EXPECT_EQ(line["mean"].number(), 0);
  EXPECT_DOUBLE_EQ(line["rms"].number(), std::sqrt(88.0 / 5));
  EXPECT_EQ(line["non_finite"].integer<int>(), 1);
}

TEST_F(Dequant, WritesRowsAsRawFloatsOrNumPy) {
  EXPECT_EQ(floats_of(run_cli({"dequant", model, "w", "--rows", "2:3", "-o", "-"})), (Floats{5, -7}));
  EXPECT_EQ(floats_of(run_cli({"dequant", "-", "w", "--rows", ":1", "-o", "-"}, bytes)), (Floats{1, -2}));
  ASSERT_EQ(run_cli({"dequant", model, "w", "--rows", "2:3", "-o", folder.path("w.npy")}).status, 0);
  const std::string array = contents_of(folder.path("w.npy"));
  EXPECT_TRUE(array.starts_with(std::string_view("\x93NUMPY\1\0\x76\0{'descr': '<f4'", 25)));
  EXPECT_TRUE(contains(array, "'shape': (1, 2"));
  EXPECT_EQ(values_in<float>(array.substr(128)), (Floats{5, -7}));
}

TEST_F(Dequant, AnUnknownTypeSpoilsOnlyItself) {
  EXPECT_EQ(run_cli({"dequant", model, "--json"}).json_lines().size(), 2U);
  EXPECT_TRUE(is_refused(run_cli({"dequant", model, "odd\x1b"}), 1, "999"));
  EXPECT_TRUE(is_refused(run_cli({"dequant", model, "-o", folder.path("all.safetensors")}), 1, "999"));
}

TEST_F(Dequant, BadInputLeavesNoOutput) {
  const std::string cut = folder.write("cut", bytes.substr(0, bytes.size() - 30));
  const auto run = [&](Names words) {
    words.insert(words.begin(), {"dequant", "-o", folder.path("out")});
    return run_cli(words);
  };
  EXPECT_TRUE(is_refused(run({folder.path("absent"), "w"}), 1, "absent"));
  EXPECT_TRUE(is_refused(run({cut, "w"}), 1, "cut"));
  EXPECT_TRUE(is_refused(run({model, "v"}), 1, "no tensor 'v'; it has 'odd\\x1b', 'w'"));
  EXPECT_TRUE(is_refused(run({model, "w", "--rows", "2:4"}), 1, "out of range"));
  EXPECT_TRUE(is_refused(run({model, "w", "--backend", "abacus"}), 1, "cpu:portable"));
  EXPECT_TRUE(is_refused(run({model, "--format", "q9", "--shape", "1x32"}), 1, "q4_K"));
  const std::string raw = folder.write("cut", "bare");
  EXPECT_TRUE(is_refused(run({raw, "--format", "q4_0", "--shape", "1x33"}), 1, "multiple"));
  EXPECT_TRUE(is_refused(run({raw, "--format", "q4_0", "--shape", "99x32"}), 1, "1782 bytes"));
  EXPECT_EQ(folder.names(), (Names{"a model.gguf", "cut"}));
}

TEST_F(Dequant, NeverReplacesItsInput) {
  link_or_skip(model, folder.path("link"));
  EXPECT_TRUE(is_refused(run_cli({"dequant", model, "w", "-o", folder.path("link")}), 1, "would replace"));
  EXPECT_EQ(contents_of(model), bytes);
}

TEST_F(Dequant, StreamsMatricesLargerThanAPiece) {
  for (const auto& [rows, columns] : {std::pair<std::size_t, std::size_t>{1100, 1001}, {2, 1100001}}) {
    const auto matrix = random_matrix(layouts::q8_2f, rows, columns, rows);
    const std::string raw = folder.write("raw", formatted("abc{}de", as_text(matrix.view().bytes)));
    const Floats values = floats_of(run_cli({"dequant", raw, "--format", "Q8_2F", "--shape",
                                             formatted("{}x{}", rows, columns), "--offset", "3", "-o", "-"}));
    EXPECT_TRUE(values == reference_values(matrix.view()));
  }
}

TEST_F(Dequant, WritesEveryTensorToSafetensors) {
  const std::string blocks = fixture_path("quant/blocks.gguf");
  ASSERT_EQ(run_cli({"dequant", blocks, "-o", folder.path("all.safetensors")}).status, 0);
  const auto written = take(SafetensorsFile::open(folder.path("all.safetensors")));
  const auto golden = take(GgufFile::open(blocks));
  EXPECT_EQ(written.tensors().size(), golden.tensors().size());
  EXPECT_TRUE(as_text(take(written.matrix("q4_K")).bytes) ==
              as_text(take(golden.matrix("q4_K.expected")).bytes));
}

TEST_F(Dequant, ReproducesTheDigestsOfRealModels) {
  if (!data_path("")) GTEST_SKIP() << needs_data;
  for (const Json& device : run_cli({"devices", "--json"}).json_lines()) {
    for (const char* name : {"stories260K", "stories260K-mixed"}) {
      const std::string stem = *data_path(formatted("quant/real/{}", name));
      const std::string all = folder.path("all.safetensors");
      ASSERT_EQ(run_cli({"dequant", stem + ".gguf", "--backend", device["name"].string(), "-o", all}).status,
                0);
      const auto decoded = take(SafetensorsFile::open(all));
      ASSERT_EQ(decoded.tensors().size(), 48U);
      for (const auto& tensor : decoded.tensors())
        folder.write(tensor.name, as_text(take(decoded.matrix(tensor.name)).bytes));
      folder.write("digests", contents_of(stem + ".tsv"));
      const CliRun check = run_shell(folder.path(), R"(
        awk 'NR > 1 { print $6 "  " $1 }' digests | $(command -v sha256sum || echo shasum -a 256) -c -)");
      EXPECT_EQ(check.status, 0) << device["name"].string() << check.out << check.err;
    }
  }
}

TEST_F(Dequant, ReadsALongPipeAndRefusesAnEndlessOne) {
  std::string stored(9 << 20, '\1');
  stored.back() = 7;
  folder.write("long", GgufBuilder().tensor("w", {1, stored.size()}, 24, stored).bytes());
  const std::string last = formatted("{}:", stored.size() - 2);
  EXPECT_EQ(
      floats_of(run_shell(folder.path(), formatted("cat long | llmcore dequant - w --rows {} -o -", last))),
      (Floats{1, 7}));
  EXPECT_TRUE(is_refused(run_shell(folder.path(), "llmcore dequant - < /dev/zero"), 1, "not a GGUF"));
}

TEST_F(Dequant, ReadsBlocksOfMostlyPaddingInPieces) {
  const std::string layout = folder.write("padded.json", R"({"elements": 1, "block_bytes": 1048576,
      "scale": {"layout": "UINT8", "byte_offset": 0},
      "element": {"code": "INT8", "low": {"bits": 8, "base_bits": 8, "digits": []}}})");
  std::string stored(20 << 20, '\1');
  Floats expected;
  for (char i = 0; i < 20; ++i) expected.push_back(stored[i << 20] = i);
  const std::string raw = folder.write("padded", stored);
  for (const char* shape : {"2x10", "10x2"})
    EXPECT_EQ(floats_of(run_cli({"dequant", raw, "--format", layout, "--shape", shape, "-o", "-"})),
              expected);
}

TEST_F(Dequant, AppendsThroughADescriptorOfTheShell) {
  folder.write("raw", "abcd");
  const CliRun run = run_shell(folder.path(), R"(
      copy() { llmcore dequant raw --format f32 --shape 1x1 -o "$1"; }
      printf old > log; copy /dev/stdout >> log; copy /dev/fd/3 3>> log; cat log)");
  EXPECT_EQ(run.out, "oldabcdabcd");
}

using Info = Dequant;

TEST_F(Info, ListsTensorsWithoutRawControlCharacters) {
  const CliRun run = run_cli({"info", model});
  EXPECT_TRUE(contains(run.out, "odd\\x1b"));
  EXPECT_TRUE(contains(run.out, "3x1x2"));
  EXPECT_EQ(run.out.find_first_of("\x1b\x07"), std::string::npos);
  EXPECT_EQ(run_cli({"info", model, "--json"}).json_lines().at(0)["metadata"]["note\x1b[2J"].string(),
            "a\x07z");
}

TEST_F(Info, ReadsOnlyTheHeaderOfAHugeFile) {
  const std::string path = folder.write("huge", GgufBuilder().record("w", {1 << 16, 800000}, 0, 0).bytes());
  resize_file(path, std::uint64_t{210} << 30);
  const Json line = run_cli({"info", path, "--json"}).json_lines().at(0);
  EXPECT_EQ(line["tensor_bytes"].integer<std::uint64_t>(), 209715200000U);
  EXPECT_EQ(floats_of(run_cli({"dequant", path, "w", "--rows", "799999:", "-o", "-"})), Floats(1 << 16));
}

TEST_F(Info, GivesNoSizeToATensorOfUnknownType) {
  const Json line = run_cli({"info", model, "--json"}).json_lines().at(0);
  EXPECT_EQ(line["tensor_bytes"].integer<int>(), 24);
  EXPECT_TRUE(line["tensors"].at(1)["bytes"].node->is_null());
  EXPECT_TRUE(contains(run_cli({"info", model}).out, "24 B, without the 1 of unknown type"));
}

TEST_F(Info, TellsKindsApartByContentInFilesAndPipes) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"quant/blocks.gguf", "GGUF"},
      {"quant/q8_2f.safetensors", "safetensors"},
      {"scorer/tiny-int8.safetensors", "sentence model"},
      {"draft/native-v1.bin", "draft table"},
      {"draft/o8.bin", "draft table"},
  };
  for (const auto& [name, kind] : cases) {
    const std::string contents = contents_of(fixture_path(name));
    const CliRun named = run_cli({"info", fixture_path(name), "--json"});
    EXPECT_EQ(named.json_lines().at(0)["kind"].string(), kind);
    for (const Feed feed : {Feed::file, Feed::pipe})
      EXPECT_EQ(run_cli({"info", "-", "--json"}, contents, feed).out, named.out);
  }
}

TEST_F(Info, DescribesAnEngramModel) {
  const Json layout = Json::parse(contents_of(fixture_path("engram/tiny.json")))["layout"];
  const Json line = run_cli({"info", fixture_path("engram/tiny.gguf"), "--json"}).json_lines().at(0);
  EXPECT_EQ(line["engram_convention"].string(), "ds4");
  EXPECT_EQ(line["engram_bytes"].integer<int>(), (294 + 309) * 264);
  for (const std::string key : {"rows", "vocab_size", "compressed_vocab_size", "pad_id"})
    EXPECT_EQ(line["engram_" + key].text(), layout[key].text());

  const std::string broken = GgufBuilder().key("general.architecture", "m").key("m.engram.pad_id", 2).bytes();
  EXPECT_TRUE(contains(run_cli({"info", "-", "--json"}, broken).json_lines().at(0)["engram_error"].string(),
                       "m.engram.layer_ids"));
}

}  // namespace
}  // namespace llmcore::test
