#include "llmcore/io/gguf.hpp"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/random_matrix.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

constexpr std::uint32_t f32 = 0, q4_0 = 2, q8_1 = 9, i8 = 24;

Result<GgufFile> parse(const std::string& bytes) { return GgufFile::from_bytes(bytes_of(bytes)); }

std::string_view tensor_text(const GgufFile& file, std::string_view name) {
  return as_text(take(file.matrix(name)).bytes);
}

GgufBuilder with_every_kind_of_value() {
  GgufBuilder builder;
  builder.key("u8", std::uint8_t{200}).key("i16", std::int16_t{-3}).key("u64", UINT64_MAX).key("f32", 0.5F);
  builder.key("f64", 0.1).key("yes", true).key("text", "hi").key("none", std::vector<std::int32_t>{});
  builder.key("ids", std::vector<std::int16_t>{1, -2}).key("words", std::vector<std::string>{"a", "", "bc"});
  return builder.key("nested", std::vector<std::vector<std::uint8_t>>{{1}, {2, 3}});
}

TEST(Gguf, ConvertsMetadataWithoutLoss) {
  const std::string bytes = with_every_kind_of_value().bytes();
  const GgufFile file = take(parse(bytes));
  EXPECT_EQ(take(file.get<std::int32_t>("u8")), 200);
  EXPECT_EQ(take(file.get<std::int64_t>("i16")), -3);
  EXPECT_EQ(take(file.get<double>("i16")), -3);
  EXPECT_EQ(take(file.get<std::uint64_t>("u64")), UINT64_MAX);
  EXPECT_EQ(take(file.get<float>("f32")), 0.5F);
  EXPECT_EQ(take(file.get<double>("f64")), 0.1);
  EXPECT_TRUE(take(file.get<bool>("yes")));
  EXPECT_EQ(take(file.get<std::string>("text")), "hi");
  EXPECT_TRUE(take(file.get<std::vector<std::uint64_t>>("none")).empty());
  EXPECT_EQ(take(file.get<std::vector<std::int64_t>>("ids")), (std::vector<std::int64_t>{1, -2}));
  EXPECT_EQ(take(file.get<std::vector<std::string>>("words")), (std::vector<std::string>{"a", "", "bc"}));
  EXPECT_EQ(take(take(file.find("nested")->items())[1].as<std::vector<std::uint32_t>>()),
            (std::vector{2U, 3U}));
  EXPECT_EQ(take(file.find("words")->items(2)).size(), 2U);

  EXPECT_TRUE(fails_with(file.get<std::uint32_t>("i16"), ErrorCode::invalid_data, "key 'i16'"));
  EXPECT_TRUE(fails_with(file.get<std::int64_t>("u64"), ErrorCode::invalid_data, "18446744073709551615"));
  EXPECT_TRUE(fails_with(file.get<std::int32_t>("f32"), ErrorCode::invalid_data, "expected an integer"));
  EXPECT_TRUE(fails_with(file.get<std::vector<std::uint32_t>>("ids"), ErrorCode::invalid_data, "-2"));
  EXPECT_TRUE(fails_with(file.get<bool>("absent"), ErrorCode::not_found, "'absent'"));
}

TEST(Gguf, ReadsAHeaderLongerThanItsBuffer) {
  std::vector<std::string> tokens;
  for (int i = 0; i < 50000; ++i) tokens.push_back(std::to_string(i));
  tokens.emplace_back(600000, 'x');
  const TemporaryFolder folder;
  const std::string path =
      folder.write("m.gguf", GgufBuilder().key("tokens", tokens).tensor("t", {3}, i8, "abc").bytes());
  const GgufFile file = take(GgufFile::open(path));
  EXPECT_TRUE(take(file.get<std::vector<std::string>>("tokens")) == tokens);
  EXPECT_EQ(tensor_text(file, "t"), "abc");
}

TEST(Gguf, HonoursTheAlignmentAfterAHeaderOfAnyLength) {
  for (const std::uint32_t alignment : {1, 16, 24, 16384}) {
    for (std::size_t length = 0; length < 32; ++length) {
      GgufBuilder builder;
      builder.key("filler", std::string(length, '.')).align(alignment);
      for (const char name : {'a', 'b', 'c'}) builder.tensor({&name, 1}, {16}, i8, std::string(16, name));
      const std::string bytes = builder.bytes();
      const GgufFile file = take(parse(bytes));
      for (const char name : {'a', 'b', 'c'}) ASSERT_EQ(tensor_text(file, {&name, 1}), std::string(16, name));
    }
  }
}

TEST(Gguf, AcceptsWhatTheSpecificationAllows) {
  GgufBuilder builder;
  builder.version = 2;
  builder.tensor(std::string(64, 'n'), {}, i8, "s")
      .tensor("empty", {32, 0}, q4_0, "")
      .record("alias", {1}, i8, 0);
  const std::string bytes = builder.tensor("last", {256}, q8_1, std::string(8 * 36, 'q')).bytes();
  const GgufFile file = take(parse(bytes));
  EXPECT_EQ(tensor_text(file, "alias"), "s");
  EXPECT_EQ(take(file.matrix("empty")).rows, 0U);
  EXPECT_EQ(file.find_tensor("last")->offset + 8 * 36, bytes.size());
  EXPECT_EQ(file.find_tensor("last")->size, 8U * 36);
}

TEST(Gguf, AnUnknownTypeSpoilsOnlyItsOwnTensor) {
  const std::string bytes = GgufBuilder().tensor("odd", {7}, 36, "???").tensor("good", {2}, i8, "ok").bytes();
  const GgufFile file = take(parse(bytes));
  EXPECT_EQ(tensor_text(file, "good"), "ok");
  EXPECT_FALSE(file.find_tensor("odd")->format);
  EXPECT_EQ(file.find_tensor("odd")->size, 32U);
  EXPECT_TRUE(fails_with(file.matrix("odd"), ErrorCode::unsupported, "'odd' has the unknown type 36"));
  EXPECT_TRUE(fails_with(file.matrix("god"), ErrorCode::not_found, "'good'"));
}

TEST(Gguf, AnExpertIsAMatrix) {
  const std::string bytes = GgufBuilder().tensor("experts", {2, 2, 3}, i8, "aaaabbbbcccc").bytes();
  const GgufFile file = take(parse(bytes));
  const MatrixView expert = take(file.matrix("experts", 2));
  EXPECT_EQ(expert.rows, 2U);
  EXPECT_EQ(as_text(expert.bytes), "cccc");
  EXPECT_EQ(take(file.matrix("experts")).rows, 6U);
  EXPECT_TRUE(fails_with(file.matrix("experts", 3), ErrorCode::invalid_argument, "3 experts"));
}

TEST(Gguf, AScaleMultipliesItsWeightFromAnyShard) {
  const std::string first = GgufBuilder()
                                .split(0, 2, 9)
                                .tensor("one.weight", {1, 2}, i8, "\1\2")
                                .tensor("each.weight", {1, 1, 2}, i8, "\1\2")
                                .tensor("odd.weight", {1, 2}, i8, "\1\2")
                                .tensor("blk.0.ffn_gate_inp.weight", {2, 1}, i8, "\1\2")
                                .bytes();
  GgufBuilder builder;
  builder.split(1, 2, 9).align(1).tensor("one.input_scale", {1}, i8, "\7");
  builder.tensor("one.scale", {1}, f32, raw_bytes<float>({3}));
  for (const char* name : {"each.scale", "odd.scale", "blk.0.ffn_gate_inp.scale"})
    builder.tensor(name, {2}, f32, raw_bytes<float>({10, 100}));
  const std::string second = builder.bytes();
  const std::span<const std::byte> shards[] = {bytes_of(first), bytes_of(second)};
  const GgufFile file = take(GgufFile::from_shards(shards));
  EXPECT_EQ(reference_values(take(file.matrix("one.weight"))), (std::vector<float>{3, 6}));
  EXPECT_EQ(reference_values(take(file.matrix("each.weight"))), (std::vector<float>{10, 200}));
  EXPECT_EQ(reference_values(take(file.matrix("each.weight", 1))), std::vector<float>{200});
  EXPECT_EQ(reference_values(take(file.matrix("blk.0.ffn_gate_inp.weight"))), (std::vector<float>{1, 2}));
  EXPECT_TRUE(fails_with(file.matrix("odd.weight"), ErrorCode::unsupported, "'odd.scale'"));
}

TEST(Gguf, TellsTheTwoKindsOfType43ByTheirRoom) {
  const auto format_of = [](const GgufBuilder& builder) {
    const std::string bytes = builder.bytes();
    const GgufFile file = take(parse(bytes));
    const GgufTensor& tensor = *file.find_tensor("t");
    return tensor.format ? std::string(tensor.format->name()) : tensor.problem;
  };
  for (const auto& [block, name] : {std::pair{32, "f8_e4m3"}, std::pair{33, "mxfp8"}}) {
    const std::string row(block, '\1');
    EXPECT_EQ(format_of(GgufBuilder().tensor("t", {32}, 43, row)), name);
    EXPECT_EQ(format_of(GgufBuilder().tensor("t", {32}, 43, row).tensor("u", {1}, i8, "u")), name);
    // Padding hides the difference, unless another tensor shows it.
    GgufBuilder padded;
    padded.align(64).tensor("t", {32}, 43, row);
    EXPECT_EQ(format_of(GgufBuilder(padded).tensor("u", {32}, 43, row)), name);
    EXPECT_TRUE(contains(format_of(padded.tensor("u", {1}, i8, "u")), "does not tell"));
  }
}

TEST(Gguf, ATensorThatRunsIntoTheNextSpoilsOnlyItself) {
  const std::string bytes = GgufBuilder()
                                .tensor("long", {33}, i8, "x")
                                .record("alias", {2}, i8, 32)
                                .record("empty", {0}, i8, 64)
                                .tensor("next", {40}, i8, std::string(40, 'n'))
                                .bytes();
  const GgufFile file = take(parse(bytes));
  EXPECT_TRUE(fails_with(file.matrix("long"), ErrorCode::unsupported, "'long' runs into 'alias'"));
  EXPECT_EQ(tensor_text(file, "alias"), "nn");
  EXPECT_EQ(tensor_text(file, "next").size(), 40U);
}

TEST(Gguf, ReadsTheEndOfAHugeSparseFile) {
  const TemporaryFolder folder;
  constexpr std::uint64_t size = std::uint64_t{200} << 30;
  const std::string header = GgufBuilder().record("table", {256, size / 256}, i8, 0).bytes();
  const std::string path = folder.write("huge.gguf", header);
  resize_file(path, header.size() + size);
  const GgufFile file = take(GgufFile::open(path));
  std::byte last[1] = {std::byte{1}};
  EXPECT_TRUE(succeeds(file.read("table", size - 1, last)));
  EXPECT_EQ(last[0], std::byte{0});
  EXPECT_TRUE(fails_with(file.read("table", size, last), ErrorCode::invalid_argument, "too few"));

  const std::string array = GgufBuilder::encoded(0U) + GgufBuilder::encoded(size / 2);
  resize_file(folder.write("array.gguf", GgufBuilder().raw_key("k", 9, array).bytes()), size);
  EXPECT_TRUE(fails_with(GgufFile::open(folder.path("array.gguf")), ErrorCode::limit_exceeded, "128 MiB"));
}

TEST(Gguf, RefusesAHeaderThatPassesTheLimitOnlyWithItsLastKey) {
  const TemporaryFolder folder;
  constexpr std::uint64_t length = GgufFile::max_header_bytes / 3;
  const std::string path =
      folder.write("long.gguf", GgufBuilder().bytes().substr(0, 16) + GgufBuilder::encoded(std::uint64_t{3}));
  for (const char* key : {"a", "b", "c"}) {
    std::ofstream(path, std::ios::app | std::ios::binary)
        << GgufBuilder::encoded(std::uint64_t{1}) << key << GgufBuilder::encoded(8U)
        << GgufBuilder::encoded(length);
    resize_file(path, std::filesystem::file_size(path) + length);
  }
  EXPECT_TRUE(fails_with(GgufFile::open(path), ErrorCode::limit_exceeded, "key 'c'"));
}

TEST(Gguf, OpensASplitModelFromAnyShard) {
  const TemporaryFolder folder;
  const std::string first = GgufBuilder().split(0, 2, 2).key("name", "m").tensor("a", {1}, i8, "A").bytes();
  const std::string second = GgufBuilder().split(1, 2, 2).tensor("b", {1}, i8, "B").bytes();
  const std::string paths[] = {folder.write("m-00001-of-00002.gguf", first),
                               folder.path("m-00002-of-00002.gguf")};
  EXPECT_TRUE(fails_with(GgufFile::open(paths[0]), ErrorCode::not_found, "m-00002-of-00002.gguf"));
  folder.write("m-00002-of-00002.gguf", second);
  for (const std::string& path : paths) {
    const GgufFile file = take(GgufFile::open(path));
    const GgufTensor& tensor = *file.find_tensor("b");
    EXPECT_EQ(take(file.get<std::string>("name")), "m");
    EXPECT_EQ(contents_of(file.shard_paths()[tensor.shard]).substr(tensor.offset, tensor.size), "B");
    EXPECT_EQ(tensor_text(file, "a"), "A");
    EXPECT_EQ(tensor_text(file, "b"), "B");
  }
  const std::span<const std::byte> shards[] = {bytes_of(first), bytes_of(second)};
  EXPECT_EQ(tensor_text(take(GgufFile::from_shards(shards)), "b"), "B");

  EXPECT_TRUE(fails_with(parse(first), ErrorCode::invalid_data, "say 1 of 2"));
  EXPECT_TRUE(fails_with(GgufFile::open(folder.write("renamed.gguf", first)), ErrorCode::invalid_data,
                         "must end in"));
  const std::pair<std::string, const char*> wrong_seconds[] = {
      {first, "expected shard 2 of 2"},
      {GgufBuilder().split(1, 2, 2).bytes(), "says 2 tensors"},
      {GgufBuilder().split(1, 2, 2).tensor("a", {1}, i8, "A").bytes(), "duplicate tensor 'a'"}};
  for (const auto& [bytes, message] : wrong_seconds) {
    folder.write("m-00002-of-00002.gguf", bytes);
    EXPECT_TRUE(fails_with(GgufFile::open(paths[0]), ErrorCode::invalid_data, message));
  }
}

TEST(Gguf, RefusesInconsistentFiles) {
  const std::pair<std::string, const char*> cases[] = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS"},
      {"GGML and more", "not a GGUF file"},
      {GgufBuilder().bytes().replace(8, 8, 8, '\xFF'), "the list of tensors"},
      {GgufBuilder().key("", 1).key("long enough", 1).bytes(), "is empty"},
      {GgufBuilder().key("k", 1).key("k", 2).bytes(), "duplicate key 'k'"},
      {GgufBuilder().raw_key("k", 13, "x").bytes(), "key 'k': expected a value type"},
      {GgufBuilder().raw_key("k", 8, std::string(8, '\xFF')).bytes(), "key 'k': truncated"},
      {GgufBuilder().key("general.alignment", 0U).bytes(), "general.alignment"},
      {GgufBuilder().key("general.alignment", 12U).bytes(), "found 12"},
      {GgufBuilder().key("general.alignment", "32").bytes(), "general.alignment"},
      {GgufBuilder().tensor("t", std::vector<std::uint64_t>(33, 1), i8, "x").bytes(),
       "tensor 't': expected a rank"},
      {GgufBuilder().tensor("t", {16, 2}, q4_0, std::string(18, 'x')).bytes(), "row length 16"},
      {GgufBuilder().record("t", {0, 1ULL << 32, 1ULL << 32}, f32, 0).bytes(), "overflow"},
      {GgufBuilder().tensor("a", {9}, i8, "123456789").record("t", {1}, i8, 8).bytes(), "alignment 32"},
      {GgufBuilder().record("t", {64}, i8, UINT64_MAX - 31).bytes(), "tensor 't': truncated"},
  };
  for (const auto& [bytes, message] : cases)
    EXPECT_TRUE(fails_with(parse(bytes), ErrorCode::invalid_data, message));

  GgufBuilder builder;
  builder.version = 1;
  EXPECT_TRUE(fails_with(parse(builder.bytes()), ErrorCode::unsupported, "version 2 or 3, found 1"));
  builder.version = 0x03000000;
  EXPECT_TRUE(fails_with(parse(builder.bytes()), ErrorCode::unsupported, "big-endian"));

  std::string nested;
  for (int i = 0; i < 100; ++i) nested += GgufBuilder::encoded(9U) + GgufBuilder::encoded(std::uint64_t{1});
  EXPECT_TRUE(
      fails_with(parse(GgufBuilder().raw_key("k", 9, nested).bytes()), ErrorCode::limit_exceeded, "nested"));
}

TEST(Gguf, RefusesEveryTruncationAndSurvivesEveryChangedByte) {
  const std::string bytes =
      with_every_kind_of_value().tensor("t", {32, 2}, q4_0, std::string(36, 'x')).bytes();
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    ASSERT_FALSE(parse(bytes.substr(0, i))) << i;
    for (const char replacement : {'\x00', '\x09', '\xFF'}) {
      const std::string changed = std::string(bytes).replace(i, 1, 1, replacement);
      const Result<GgufFile> file = parse(changed);
      if (!file || file->tensors().empty() || !file->tensors()[0].format) continue;
      ASSERT_TRUE(succeeds(validate(take(file->matrix(file->tensors()[0].name))))) << i;
    }
  }
}

}  // namespace
}  // namespace llmcore::test
