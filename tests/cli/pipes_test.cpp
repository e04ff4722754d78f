// Node.js, among others, gives its children pipes that do not block.

#ifndef _WIN32
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>
#endif

#include <future>

#include "io/system/file.hpp"
#include "support/expect.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

#ifdef _WIN32

TEST(NonBlockingPipes, AreWaitedFor) { GTEST_SKIP() << "it needs a POSIX shell"; }

#else

/// Runs `command` in the fixtures' folder with one end of a non-blocking pipe, redirected by `arrow`.
class NonBlockingPipe {
 public:
  NonBlockingPipe(std::string_view command, char arrow) {
    int ends[2];
    EXPECT_EQ(::pipe(ends), 0);
    theirs_ = Descriptor(ends[arrow == '>']);
    ours_ = Descriptor(ends[arrow == '<']);
    ::fcntl(theirs_.get(), F_SETFL, O_NONBLOCK);
    ::fcntl(ours_.get(), F_SETFD, FD_CLOEXEC);
    run_ = std::async(std::launch::async, run_shell, fixture_path(""),
                      formatted("llmcore {} {}&{}", command, arrow, theirs_.get()));
  }

  /// Sends the second part only once the command has found the pipe empty.
  CliRun feed(std::string_view first, std::string_view second) {
    write_all(ours_.get(), bytes_of(first));
    pause_once_not_ready(POLLIN);
    write_all(ours_.get(), bytes_of(second));
    ours_ = {};
    return run_.get();
  }

  /// Reads only once the command has found the pipe full.
  CliRun drain() {
    pause_once_not_ready(POLLOUT);
    theirs_ = {};
    std::string out;
    char piece[4096];
    for (ssize_t count = 0; (count = ::read(ours_.get(), piece, sizeof piece)) > 0;) out.append(piece, count);
    CliRun run = run_.get();
    run.out = out;
    return run;
  }

 private:
  void pause_once_not_ready(short event) {
    const auto has_ended = [&] {
      return run_.wait_for(std::chrono::milliseconds(20)) == std::future_status::ready;
    };
    pollfd state{.fd = theirs_.get(), .events = event, .revents = 0};
    while (::poll(&state, 1, 0) > 0 && !has_ended()) continue;
    has_ended();
  }

  Descriptor ours_;
  Descriptor theirs_;
  std::future<CliRun> run_;
};

TEST(NonBlockingPipes, InputIsWaitedFor) {
  const CliRun run = NonBlockingPipe("draft next --mode lookup -k 1 --batch -", '<')
                         .feed("{\"history\": [1, 2, 3, 1, 2]}\n", "{\"history\": [1, 2, 4, 1, 2]}\n");
  EXPECT_EQ(run.err, "");
  EXPECT_EQ(run.out, "[3]\n[4]\n");
}

TEST(NonBlockingPipes, OutputWaitsForRoom) {
  for (const std::string command :
       {"draft build draft/stream.u16 --vocab 50257 --min-count 1 -o -", "hash --json $(seq 1000)"}) {
    const CliRun plain = run_shell(fixture_path(""), "llmcore " + command);
    ASSERT_GT(plain.out.size(), 1U << 16) << command;
    const CliRun run = NonBlockingPipe(command, '>').drain();
    EXPECT_TRUE(run.status == 0 && run.out == plain.out) << command << run.err;
  }
}

#endif

}  // namespace
}  // namespace llmcore::test
