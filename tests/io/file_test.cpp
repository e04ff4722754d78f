#include "io/system/file.hpp"

#include <sys/stat.h>

#include <filesystem>

#include "io/file_kind.hpp"
#include "io/system/output_file.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"

namespace llmcore::test {
namespace {

using Names = std::vector<std::string>;

TEST(InputFile, NamesWhatItCannotRead) {
  const TemporaryFolder folder;
  ASSERT_EQ(::mkfifo(folder.path("pipe").c_str(), 0600), 0);
  EXPECT_TRUE(throws([&] { return InputFile(folder.path("absent")); }, ErrorCode::not_found, "absent"));
  EXPECT_TRUE(throws([&] { return InputFile(folder.path()); }, ErrorCode::io, "directory"));
  EXPECT_TRUE(throws([&] { return InputFile(folder.path("pipe")); }, ErrorCode::invalid_argument, "pipe"));
}

TEST(InputFile, RefusesToReadPastTheEnd) {
  const TemporaryFolder folder;
  const InputFile file(folder.write("模型 a", "abcdef"));
  std::byte bytes[3];
  file.read_at(3, bytes);
  EXPECT_EQ(as_text(bytes), "def");
  EXPECT_TRUE(throws([&] { file.read_at(4, bytes); }, ErrorCode::invalid_data, "truncated"));
}

TEST(ReadFile, StopsAtItsLimit) {
  EXPECT_TRUE(throws([] { return read_file("/dev/zero", 100000); }, ErrorCode::limit_exceeded, "100000"));
}

TEST(Lookalikes, AreCalledWhatTheyAre) {
  const auto is_called = [](std::string_view start, std::string_view name) {
    return throws([&] { refuse_lookalike(bytes_of(start)); }, ErrorCode::invalid_data, name);
  };
  EXPECT_TRUE(is_called("", "empty"));
  EXPECT_TRUE(is_called("version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
  EXPECT_TRUE(is_called("\xEF\xBB\xBF\n <!DOCTYPE html>", "HTML"));
  EXPECT_NO_THROW(refuse_lookalike(bytes_of("GGUF"), FileKind::gguf));
}

TEST(OutputFile, LeavesTheEarlierFileUntilItCommits) {
  const TemporaryFolder folder;
  const std::string path = folder.write("out", "old");
  const std::string large(200000, 'x');
  OutputFile(path).write(large);
  EXPECT_EQ(contents_of(path), "old");
  EXPECT_EQ(folder.names(), Names{"out"});

  OutputFile file(path);
  for (const std::string& piece : Names{"a", large, "b"}) file.write(piece);
  file.commit();
  EXPECT_TRUE(contents_of(path) == formatted("a{}b", large));
  EXPECT_EQ(folder.names(), Names{"out"});
}

TEST(OutputFile, KeepsLinksAndPermissions) {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const auto owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder.write("target", "old"), owner_only);
  fs::create_symlink("target", folder.path("link"));
  OutputFile file(folder.path("link"));
  file.write("new");
  file.commit();
  EXPECT_TRUE(fs::is_symlink(folder.path("link")));
  EXPECT_EQ(contents_of(folder.path("target")), "new");
  EXPECT_EQ(fs::status(folder.path("target")).permissions(), owner_only);
}

TEST(OutputFile, LeavesNothingAfterASignalHandler) {
  const TemporaryFolder folder;
  const OutputFile file(folder.path("out"));
  remove_unfinished_output();
  EXPECT_EQ(folder.names(), Names{});
}

TEST(OutputFile, StaysUnnamedIfItsLastStepFails) {
  const TemporaryFolder folder;
  const auto commit = [&] {
    OutputFile(folder.path("out")).commit([] { fail(ErrorCode::io, "no report"); });
  };
  EXPECT_TRUE(throws(commit, ErrorCode::io, "no report"));
  EXPECT_EQ(folder.names(), Names{});
}

TEST(OutputFile, NamesAMissingFolder) {
  const TemporaryFolder folder;
  EXPECT_TRUE(throws([&] { OutputFile(folder.path("no/out")).commit(); }, ErrorCode::not_found, "no/out"));
}

}  // namespace
}  // namespace llmcore::test
