#include "io/system/file.hpp"

#ifndef _WIN32
#include <sys/stat.h>
#endif

#include <filesystem>

#include "io/file_kind.hpp"
#include "io/system/output_file.hpp"
#include "io/system/path.hpp"
#include "io/system/scratch_space.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

using Names = std::vector<std::string>;

TEST(InputFile, NamesWhatItCannotRead) {
  const TemporaryFolder folder;
  EXPECT_TRUE(throws([&] { return InputFile(folder.path("absent")); }, ErrorCode::not_found, "absent"));
  EXPECT_TRUE(throws([&] { return InputFile(folder.path()); }, ErrorCode::io, "directory"));
  EXPECT_TRUE(throws([&] { return InputFile("/dev/null"); }, ErrorCode::invalid_argument, "device"));
#ifndef _WIN32
  ASSERT_EQ(::mkfifo(folder.path("pipe").c_str(), 0600), 0);
  EXPECT_TRUE(throws([&] { return InputFile(folder.path("pipe")); }, ErrorCode::invalid_argument, "pipe"));
#endif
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
  const TemporaryFolder folder;
  const std::string path = on_windows ? folder.write("long", std::string(100001, 0)) : "/dev/zero";
  EXPECT_TRUE(throws([&] { return read_file(path, 100000); }, ErrorCode::limit_exceeded, "100000"));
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
  if (on_windows) GTEST_SKIP() << "these are POSIX's permissions";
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

TEST(OutputFile, ReplacesAFileThatIsOpenAndMapped) {
  const TemporaryFolder folder;
  const std::string path = folder.write("模型 😀", "old");
  {
    const InputFile earlier(path);
    const MappedFile mapping(earlier);
    OutputFile file(path);
    file.write("new");
    file.commit();
    EXPECT_EQ(as_text(mapping.bytes()), "old");
    EXPECT_EQ(contents_of(path), "new");
  }
  EXPECT_EQ(folder.names(), Names{"模型 😀"});
}

TEST(OutputFile, SeveralShareAFolder) {
  const TemporaryFolder folder;
  const std::string large(200000, 'x');
  OutputFile first(folder.path("a")), second(folder.path("b"));
  first.write(large);
  second.write(large + "y");
  second.commit();
  first.commit();
  EXPECT_TRUE(contents_of(folder.path("a")) == large && contents_of(folder.path("b")) == large + "y");
}

TEST(ScratchFile, VanishesWhenItIsClosed) {
  const TemporaryFolder folder;
  EXPECT_EQ(write_all_at(create_scratch_file(folder.path()).get(), 5, bytes_of("bytes")), 0);
  EXPECT_EQ(folder.names(), Names{});
}

TEST(Paths, MayBeLongerThan260Characters) {
  const TemporaryFolder folder;
  const std::string part(100, 'p'), deep = folder.path(formatted("{0}/{0}/../{0}/{0}/模型", part));
  create_folders(deep);
  OutputFile file(path_in(deep, "out"));
  file.write("new");
  file.commit();
  EXPECT_EQ(read_file(path_in(deep, "out"), 3), "new");
  EXPECT_TRUE(create_scratch_file(deep));
  // Until the folder has a short name again, the standard library cannot remove it on Windows.
  std::filesystem::rename(folder.path(formatted("{0}/{0}", part)), folder.path("a"));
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
