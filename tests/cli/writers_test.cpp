#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/gguf_builder.hpp"
#include "support/gguf_writer.hpp"
#include "support/safetensors_writer.hpp"

namespace llmcore::test {
namespace {

TEST(GgufWriter, WritesWhatTheSpecificationSaysAndPadsTheLastTensor) {
  constexpr std::uint32_t i8 = 24;
  GgufBuilder keys;
  keys.key("text", "hi").key("nested", std::vector<std::vector<std::uint8_t>>{{1}, {2, 3}});
  const std::string source = GgufBuilder(keys).bytes();
  const GgufFile original = take(GgufFile::from_bytes(bytes_of(source)));
  const TemporaryFolder folder;
  cli::GgufWriter writer(folder.path("out.gguf"), 64);
  for (const GgufValue& value : original.metadata()) writer.add_key(value);
  writer.add_key("general.alignment", 64);
  GgufBuilder expected = GgufBuilder(keys).align(64);
  for (const std::string_view text : {"abc", "", "de"}) {
    const std::vector<std::uint64_t> extents{text.size()};
    writer.add_tensor(text, extents, i8, text.size());
    expected.tensor(text, extents, i8, text);
  }
  writer.write(bytes_of("ab"));
  writer.write(bytes_of("cd"));
  EXPECT_TRUE(throws([&] { writer.commit(); }, ErrorCode::invalid_argument, "1 of its 2 bytes"));
  writer.write(bytes_of("e"));
  writer.commit();
  EXPECT_EQ(contents_of(folder.path("out.gguf")), expected.bytes() + std::string(62, '\0'));
}

TEST(SafetensorsWriter, WritesWholeFilesOnly) {
  const TemporaryFolder folder;
  const SafetensorsTensor tensors[] = {{.name = "a\"b", .dtype = "F32", .shape = {2}, .size = 8}};
  const SafetensorsFile::Entry metadata[] = {{"note", "line\n"}};
  cli::SafetensorsWriter writer(folder.path("out"), tensors, metadata);
  writer.write(bytes_of(raw_bytes<float>({3})));
  EXPECT_TRUE(throws([&] { writer.commit(); }, ErrorCode::invalid_argument, "expected 8 bytes"));
  writer.write(bytes_of(raw_bytes<float>({4})));
  writer.commit();

  const SafetensorsFile file = take(SafetensorsFile::open(folder.path("out")));
  EXPECT_EQ(values_in<float>(as_text(take(file.matrix("a\"b")).bytes)), (std::vector<float>{3, 4}));
  EXPECT_EQ(file.find("note"), "line\n");
  EXPECT_EQ(file.tensors()[0].offset % 8, 0U);
}

}  // namespace
}  // namespace llmcore::test
