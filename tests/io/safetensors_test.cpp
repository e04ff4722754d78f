#include "llmcore/io/safetensors.hpp"

#include <filesystem>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

std::string file_of(std::string_view header, std::string_view data = "") {
  return raw_bytes<std::uint64_t>({header.size()}).append(header).append(data);
}

std::string one_tensor(std::string_view dtype, std::string_view shape, std::string_view offsets) {
  return formatted(R"({{"t": {{"dtype": "{}", "shape": {}, "data_offsets": {}}}}})", dtype, shape, offsets);
}

Result<SafetensorsFile> parse(const std::string& bytes) {
  return SafetensorsFile::from_bytes(bytes_of(bytes));
}

std::vector<float> values_of(const SafetensorsFile& file, std::string_view name) {
  const MatrixView view = take(file.matrix(name));
  std::vector<float> values(view.rows * view.columns);
  take(decode(view, values));
  return values;
}

TEST(Safetensors, ReadsUnalignedTensorsInAnyOrder) {
  const std::string bytes =
      file_of(R"({"a":{"dtype":"F32","shape":[1,2,1],"data_offsets":[3,11]},"__metadata__":{"k":"v"},)"
              R"("b":{"dtype":"I8","shape":[3],"data_offsets":[0,3]}} )",
              "\x01\xff\x80" + raw_bytes<float>({1.5f, -2}));
  const TemporaryFolder folder;
  for (const auto& file : {take(parse(bytes)), take(SafetensorsFile::open(folder.write("f", bytes)))}) {
    EXPECT_EQ(file.tensors()[0].name, "b");
    EXPECT_EQ(file.find_tensor("a")->rows(), 2U);
    EXPECT_EQ(file.find("k"), "v");
    EXPECT_FALSE(file.find("j"));
    EXPECT_EQ(values_of(file, "a"), (std::vector<float>{1.5f, -2}));
    EXPECT_EQ(values_of(file, "b"), (std::vector<float>{1, -1, -128}));
    EXPECT_TRUE(fails_with(file.matrix("c"), ErrorCode::not_found, quoted("a")));

    float second = 0;
    const auto out = std::as_writable_bytes(std::span(&second, 1));
    take(file.read("a", 4, out));
    EXPECT_EQ(second, -2);
    EXPECT_TRUE(fails_with(file.read("a", 5, out), ErrorCode::invalid_argument, "has 8"));
  }
}

// The values are those of the OCP's and ONNX's tables: the least above zero, one, and the ends of the range.
TEST(Safetensors, DecodesEveryNarrowFloat) {
  const std::tuple<std::string_view, std::string, std::vector<float>> cases[] = {
      {"F8_E4M3", "\x01\x38\x7E\xFE", {0x1p-9F, 1, 448, -448}},
      {"F8_E5M2", "\x01\x3C\x7B\xFB", {0x1p-16F, 1, 57344, -57344}},
      {"F8_E4M3FNUZ", "\x01\x40\x7F\xFF", {0x1p-10F, 1, 240, -240}},
      {"F8_E5M2FNUZ", "\x01\x40\x7F\xFF", {0x1p-17F, 1, 57344, -57344}},
      {"F8_E8M0", "\x01\x7F\x80\xFE", {0x1p-126F, 1, 2, 0x1p127F}},
      {"F6_E2M3", "\x01\xF2\xFD", {0.125, 1, 7.5, -7.5}},
      {"F6_E3M2", "\x01\xF3\xFD", {0.0625, 1, 28, -28}},
      {"F4", "\x21\xF7", {0.5, 1, 6, -6}},
  };
  for (const auto& [dtype, data, expected] : cases) {
    const std::string bytes = file_of(one_tensor(dtype, "[4]", formatted("[0, {}]", data.size())), data);
    EXPECT_EQ(values_of(take(parse(bytes)), "t"), expected) << dtype;
  }
  const std::string ragged = file_of(one_tensor("F4", "[2, 1]", "[0, 1]"), "x");
  EXPECT_TRUE(fails_with(take(parse(ragged)).matrix("t"), ErrorCode::unsupported, "not whole bytes"));
}

TEST(Safetensors, AnUnknownDtypeSpoilsNothingElse) {
  const std::string bytes = file_of(R"({"new":{"dtype":"Q3","shape":[9],"data_offsets":[0,2]},)"
                                    R"("scalar":{"dtype":"U8","shape":[],"data_offsets":[2,3]},)"
                                    R"("empty":{"dtype":"F32","shape":[0,4],"data_offsets":[1,1]}})",
                                    "ab\x07");
  const SafetensorsFile file = take(parse(bytes));
  EXPECT_TRUE(fails_with(file.matrix("new"), ErrorCode::unsupported, "Q3"));
  EXPECT_EQ(values_of(file, "scalar"), std::vector<float>{7});
  EXPECT_TRUE(values_of(file, "empty").empty());
}

TEST(Safetensors, RefusesInconsistentHeaders) {
  const std::pair<std::string, std::string_view> cases[] = {
      {one_tensor("F32", "[32, 8]", "[0, 65536]"), "takes 1024 bytes"},
      {one_tensor("F32", "[32768]", "[0, 131072]"), "truncated"},
      {one_tensor("F32", "[2]", "[8, 0]"), "reversed"},
      {one_tensor("U8", "[5]", "[-1, 4]"), "got -1"},
      {one_tensor("U8", "[-4]", "[0, 4]"), "got -4"},
      {one_tensor("U8", "[4]", "[0, 4, 8]"), "2 data offsets"},
      {R"({"t": {"shape": [], "data_offsets": [0, 1]}})", "dtype"},
      {R"({"__metadata__": {"version": 1}})", "version"},
      {R"({"__metadata__": {}, "__metadata__": null})", "twice"},
      {R"({"t": {"dtype": "U8", "dtype": "I8"}})", "twice"},
      {R"({"t": 1})", "expected an object"},
      {R"({"t": )", "invalid JSON"},
      {R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},)"
       R"("b":{"dtype":"U8","shape":[2],"data_offsets":[1,3]}})",
       "overlap"},
  };
  for (const auto& [header, cause] : cases) {
    EXPECT_TRUE(fails_with(parse(file_of(header, std::string(65536, 'x'))), ErrorCode::invalid_data, cause));
  }
  EXPECT_TRUE(fails_with(parse(file_of(one_tensor("F32", "[4294967296, 4294967296]", "[0, 0]"))),
                         ErrorCode::limit_exceeded, "shape"));
  EXPECT_TRUE(
      fails_with(parse(std::string(8, '\xff') + "{}"), ErrorCode::invalid_data, "18446744073709551615"));
  EXPECT_TRUE(
      fails_with(parse("version https://git-lfs.github.com/spec/v1\n"), ErrorCode::invalid_data, "LFS"));
}

TEST(Safetensors, RefusesEveryTruncation) {
  const std::string bytes = file_of(one_tensor("F16", "[2]", "[0, 4]"), "abcd");
  for (std::size_t size = 0; size < bytes.size(); ++size) EXPECT_FALSE(parse(bytes.substr(0, size))) << size;
  EXPECT_TRUE(succeeds(parse(bytes)));
}

TEST(Safetensors, OpensAHugeFileByItsHeaderAndLimitsThat) {
  const TemporaryFolder folder;
  const std::string huge =
      folder.write("huge", file_of(one_tensor("U8", "[68719476736]", "[0, 68719476736]")));
  resize_file(huge, std::filesystem::file_size(huge) + (1ULL << 36));
  EXPECT_EQ(take(SafetensorsFile::open(huge)).tensors()[0].size, 1ULL << 36);

  const std::string wordy = folder.write("wordy", raw_bytes<std::uint64_t>({1ULL << 30}) + "{");
  resize_file(wordy, 1ULL << 31);
  EXPECT_TRUE(fails_with(SafetensorsFile::open(wordy), ErrorCode::limit_exceeded, "wordy"));
}

TEST(Safetensors, RefusesAnOverlongListWithoutParsingItsRest) {
  std::string shape = "[";
  for (int i = 0; i < 140'000; ++i) shape += "1,";
  EXPECT_TRUE(fails_with(parse(file_of(one_tensor("F32", shape + "not JSON", "[0, 0]"))),
                         ErrorCode::limit_exceeded, "131072 values"));
}

}  // namespace
}  // namespace llmcore::test
