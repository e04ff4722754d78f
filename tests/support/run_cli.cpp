#include "support/run_cli.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <sstream>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"

extern char** environ;

namespace llmcore::test {

std::vector<Json> CliRun::json_lines(int expected_status) const {
  if (status != expected_status) fail(ErrorCode::io, "llmcore ended with status {}: {}", status, err);
  std::vector<Json> lines;
  std::istringstream stream(out);
  for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
  return lines;
}

namespace {

CliRun run_program(std::string program, const std::vector<std::string>& arguments, std::string_view input) {
  const TemporaryFolder folder;
  const std::string streams[] = {folder.write("in", input), folder.write("out", ""), folder.write("err", "")};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i) posix_spawn_file_actions_addopen(&actions, i, streams[i].c_str(), O_RDWR, 0);

  std::vector<char*> argv{program.data()};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);

  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_system(error, program);
  int status = 0;
  ::waitpid(child, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(streams[1]),
          contents_of(streams[2])};
}

}  // namespace

CliRun run_cli(const std::vector<std::string>& arguments, std::string_view input) {
  return run_program(build_path("llmcore"), arguments, input);
}

CliRun run_shell(const std::string& folder, const std::string& script) {
  return run_program("/bin/sh",
                     {"-ec", formatted("cd \"$1\"; PATH=$2:$PATH\n{}", script), "sh", folder, build_path("")},
                     "");
}

testing::AssertionResult is_refused(const CliRun& run, int status, std::string_view part) {
  if (run.status != status || std::count(run.err.begin(), run.err.end(), '\n') != 1) {
    return testing::AssertionFailure() << "status " << run.status << ", standard error: " << run.err;
  }
  return contains(run.err, part);
}

}  // namespace llmcore::test
