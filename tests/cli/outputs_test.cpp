#include <fcntl.h>

#include <csignal>

#include "io/system/file.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

#ifdef _WIN32

TEST(Outputs, SurviveLimitsAndSignals) { GTEST_SKIP() << "it needs a POSIX shell and signals"; }

#else

bool has_nameless_files([[maybe_unused]] const std::string& folder) {
#ifdef O_TMPFILE
  return bool{Descriptor(::open(folder.c_str(), O_TMPFILE | O_WRONLY, 0600))};
#else
  return false;
#endif
}

/// Every way to write a file, in a folder that has an earlier one.
class Outputs : public testing::Test {
 protected:
  Outputs() {
    link_or_skip(fixture_path(""), folder.path("f"));
    folder.write("x", std::string(4 * 768 * 200, '\0'));
    folder.write("out.gguf", "earlier");
    // A test that was started in the background would pass on that it ignores these.
    for (const int signal : {SIGINT, SIGHUP, SIGPIPE}) std::signal(signal, SIG_DFL);
  }

  CliRun run(std::string_view script) const {
    const CliRun result = run_shell(folder.path(), std::string(script));
    EXPECT_EQ(contents_of(folder.path("out.gguf")).substr(0, 20), "earlier") << script;
    EXPECT_EQ(folder.names(), (std::vector<std::string>{"f", "out.gguf", "x"})) << script;
    return result;
  }

  const TemporaryFolder folder;
  const std::vector<std::string_view> reporting{
      "quantize f/quant/random.gguf --format q4_0",
      "quantize f/quant/random.gguf output.weight --format q4_0",
      "hash --model f/engram/tiny.gguf 1 2 --read",
      "draft build f/draft/stream.u16 --vocab 50257 --format ember",
      "draft merge f/draft/o8.bin",
      "convert f/scorer/tiny-gpt2",
  };
};

TEST_F(Outputs, SurviveAFullDisk) {
  std::vector<std::string_view> commands = reporting;
  commands.insert(commands.end(),
                  {"dequant f/quant/blocks.gguf f32", "matmul f/quant/blocks.gguf f32 --input x"});
  for (const std::string_view command : commands) {
    const CliRun refused = run(formatted("ulimit -f 1; llmcore {} -o out.gguf", command));
    EXPECT_TRUE(is_refused(refused, 1, "cannot write 'out.gguf'")) << command;
    EXPECT_EQ(refused.out, "") << command;
  }
}

TEST_F(Outputs, SurviveAReportThatCannotBePrinted) {
  for (const std::string_view command : reporting) {
    EXPECT_TRUE(is_refused(run(formatted("llmcore {} -o out.gguf >&-", command)), 1, "standard output"))
        << command;
    // The command starts only once the pipe's reader has gone.
    const CliRun piped = run(formatted(
        R"(set +e; {{ (while echo; do :; done); llmcore {} -o out.gguf; echo $? >&2; }} | true)", command));
    EXPECT_EQ(piped.err, formatted("{}\n", 128 + SIGPIPE)) << command;
  }
}

TEST_F(Outputs, SurviveASignal) {
  resize_file(folder.path("x"), std::uint64_t{1} << 36);
  std::vector signals{SIGINT, SIGTERM, SIGHUP};
  if (has_nameless_files(folder.path())) signals.push_back(SIGKILL);
  for (const int signal : signals) {
    const CliRun ended = run(formatted(R"(
      (until ls -Al . /proc/$$/fd 2> /dev/null | grep -Eq 'partial|#.*deleted'; do kill -0 $$; done; kill -{} $$) &
      ulimit -f 8000000; exec llmcore dequant x --format f32 --shape 1048576x16384 -o out.gguf)",
                                       signal));
    EXPECT_EQ(ended.status, 128 + signal) << ended.err;
  }
}

#endif

}  // namespace
}  // namespace llmcore::test
