#include "llmcore/io/tensor_file.hpp"

#include <filesystem>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

// [example tensor-file]
Result<std::vector<float>> values_of_tensor(const std::string& path, std::string_view name) {
  const auto file = TensorFile::open(path);
  if (!file) return file.error();
  const auto view = file->matrix(name);
  if (!view) return view.error();
  std::vector<float> values(view->rows * view->columns);
  if (auto done = decode(*view, values); !done) return done.error();
  return values;
}
// [end]

/// A safetensors file with a byte for each of the one-letter `names`.
std::string shard_of(std::string_view names, char value) {
  std::vector<std::string> entries;
  for (std::size_t i = 0; i < names.size(); ++i)
    entries.push_back(
        formatted(R"("{}":{{"dtype":"I8","shape":[1],"data_offsets":[{},{}]}})", names[i], i, i + 1));
  const std::string header = formatted("{{{}}}", joined(entries));
  return raw_bytes<std::uint64_t>({header.size()}) + header + std::string(names.size(), value);
}

TEST(TensorFile, OpensShardsByTheirIndexOrFolder) {
  const TemporaryFolder folder;
  EXPECT_TRUE(fails_with(TensorFile::open(folder.path()), ErrorCode::not_found, "without model.safetensors"));
  folder.write("one", shard_of("ab", 1));
  folder.write("two", shard_of("bc", 2));
  const auto write_index = [&](std::string_view map) {
    return folder.write("model.safetensors.index.json", formatted(R"({{"weight_map": {{{}}}}})", map));
  };
  for (const std::string& path : {write_index(R"("a": "one", "b": "two", "c": "two")"), folder.path()}) {
    EXPECT_EQ(take(values_of_tensor(path, "a")), std::vector<float>{1});
    EXPECT_EQ(take(values_of_tensor(path, "b")), std::vector<float>{2});
    const TensorFile file = take(TensorFile::open(path));
    EXPECT_EQ(file.tensors().size(), 3U);
    EXPECT_TRUE(file.paths().at(file.find("c")->shard).ends_with("two"));
    EXPECT_TRUE(fails_with(file.tensor("d"), ErrorCode::not_found, "it has 'a', 'b', 'c'"));
  }
  EXPECT_TRUE(
      fails_with(TensorFile::open(write_index(R"("c": "one")")), ErrorCode::invalid_data, "'c' is missing"));
  EXPECT_TRUE(
      fails_with(TensorFile::open(write_index(R"("a": "x/../../one")")), ErrorCode::invalid_data, "outside"));
  EXPECT_TRUE(fails_with(TensorFile::open(write_index(R"("a": "three")")), ErrorCode::not_found, "three"));
  folder.write("model.safetensors", shard_of("a", 3));
  EXPECT_EQ(take(values_of_tensor(folder.path(), "a")), std::vector<float>{3});
}

TEST(TensorFile, PiecesHaveTheFactorsOfTheirRows) {
  const std::string bytes = GgufBuilder()
                                .tensor("e.weight", {1, 2, 3}, 24, "\1\2\3\4\5\6")
                                .tensor("e.scale", {3}, 0, raw_bytes<float>({1, 10, 100}))
                                .bytes();
  const TensorFile file = take(TensorFile::from_bytes(bytes_of(bytes)));
  std::vector<float> values;
  const auto collect = [&](const MatrixView& piece) {
    for (const float value : reference_values(piece)) values.push_back(value);
  };
  take(file.for_each_piece("e.weight", {1, 5}, collect));
  EXPECT_EQ(values, (std::vector<float>{2, 30, 40, 500}));
  EXPECT_TRUE(
      fails_with(file.for_each_piece("e.weight", {0, 7}, collect), ErrorCode::invalid_argument, "has 6"));
}

}  // namespace
}  // namespace llmcore::test
