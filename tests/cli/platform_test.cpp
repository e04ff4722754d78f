// What a port to another system most easily gets wrong: names, binary streams and killed runs.

#include <chrono>
#include <thread>

#include "io/system/file.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

class Platform : public testing::Test {
 protected:
  /// A command that copies one float for every four of `bytes`.
  static std::vector<std::string> copying(const std::string& from, const std::string& to, std::size_t bytes) {
    return {"dequant", from, "--format", "f32", "--shape", formatted("1x{}", bytes / 4), "-o", to};
  }

  const TemporaryFolder folder;
  /// What a stream in text mode would change, or take for its end.
  const std::string awkward{"\n\r\n?\x1A\0\n?\r\x1A\r?", 12};
};

TEST_F(Platform, StandardStreamsAreBinary) {
  for (const auto feed : {Feed::file, Feed::pipe}) {
    const CliRun run = run_cli(copying("-", "-", awkward.size()), awkward, feed);
    EXPECT_EQ(run.out, awkward) << run.err;
  }
}

TEST_F(Platform, ALongPipeIsReadThroughATemporaryFile) {
  std::string bytes;
  while (bytes.size() < 9 << 20) bytes += awkward;
  const CliRun run = run_cli(copying("-", "-", bytes.size()), bytes, Feed::pipe);
  EXPECT_TRUE(run.out == bytes) << run.err;
}

TEST_F(Platform, EngramRowsAreReadFromAFileOnStandardInput) {
  const std::string model = fixture_path("engram/tiny.gguf");
  const CliRun named = run_cli({"hash", "--model", model, "1", "2", "--read", "-o", "-"});
  ASSERT_FALSE(named.out.empty()) << named.err;
  const CliRun redirected =
      run_cli({"hash", "--model", "-", "1", "2", "--read", "-o", "-"}, contents_of(model));
  EXPECT_TRUE(redirected.out == named.out) << redirected.err;
}

TEST_F(Platform, NamesAndMessagesAreUtf8) {
  const std::string input = folder.write("模型 é 😀", awkward), output = folder.path("出力 🦙");
  ASSERT_EQ(run_cli(copying(input, output, awkward.size())).status, 0);
  EXPECT_EQ(folder.names(), (std::vector<std::string>{"出力 🦙", "模型 é 😀"}));
  EXPECT_EQ(contents_of(output), awkward);
  EXPECT_TRUE(is_refused(run_cli({"info", folder.path("無 😀")}), 1, "無 😀"));
}

TEST_F(Platform, AnInputIsKnownUnderAnotherName) {
  const std::string input = folder.write("input", awkward);
  const std::string other = folder.path(on_windows ? ".\\INPUT" : "./input");
  EXPECT_TRUE(is_refused(run_cli(copying(input, other, awkward.size())), 1, "would replace the input"));
}

TEST_F(Platform, TheNullDeviceTakesOutput) {
  const std::string input = folder.write("input", awkward);
  for (const char* device : {"/dev/null", on_windows ? "nul" : "/dev/null"})
    EXPECT_EQ(run_cli(copying(input, device, awkward.size())).status, 0) << device;
}

#ifdef _WIN32  // Elsewhere Outputs.SurviveASignal does this.
TEST_F(Platform, AKilledRunLeavesOnlyTheEarlierFile) {
  const std::string input = folder.write("input", ""), output = folder.write("output", "earlier");
  resize_file(input, std::uint64_t{1} << 33);
  std::vector<std::string> words = copying(input, output, std::size_t{1} << 33);
  words.insert(words.begin(), build_path("llmcore"));
  const Pipe streams = make_pipe();
  const Process run(words, "", {streams.reader.get(), streams.writer.get(), streams.writer.get()});
  bool is_writing = false;
  for (int i = 0; i < 3000 && !is_writing; ++i) {
    is_writing = folder.names().size() == 3;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  run.kill();
  EXPECT_NE(run.wait(), 0);
  EXPECT_TRUE(is_writing);
  EXPECT_EQ(folder.names(), (std::vector<std::string>{"input", "output"}));
  EXPECT_EQ(contents_of(output), "earlier");
}
#endif

}  // namespace
}  // namespace llmcore::test
