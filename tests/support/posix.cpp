#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "support/system.hpp"

extern char** environ;

namespace llmcore::test {

void resize_file(const std::string& path, std::uint64_t size) {
  if (::truncate(path.c_str(), static_cast<off_t>(size)) != 0) os::fail_on_file(errno, "resize", path);
}

bool try_to_link(const std::string& target, const std::string& path) {
  if (::symlink(target.c_str(), path.c_str()) != 0) os::fail_on_file(errno, "link", path);
  return true;
}

void forbid(std::span<std::byte> pages) {
  if (::mprotect(pages.data(), pages.size(), PROT_NONE) != 0) os::fail(errno, "cannot protect pages");
}

void set_environment_variable(const char* name, const std::string& value) {
  value.empty() ? ::unsetenv(name) : ::setenv(name, value.c_str(), 1);
}

Pipe make_pipe() {
  int ends[2];
  if (::pipe(ends) != 0) os::fail(errno, "cannot make a pipe");
  for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

Process::Process(const std::vector<std::string>& words, const std::string& folder,
                 std::array<int, 3> streams) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i) posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  std::vector<std::string> line;
  if (!folder.empty()) line = {"/bin/sh", "-c", R"(cd "$0" && exec "$@")", folder};
  line.insert(line.end(), words.begin(), words.end());
  std::vector<char*> argv;
  for (std::string& word : line) argv.push_back(word.data());
  argv.push_back(nullptr);
  const int error = posix_spawn(&id_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) os::fail(error, words[0]);
}

void Process::kill() const { ::kill(id_, SIGKILL); }

int Process::wait() const {
  int status = 0;
  ::waitpid(id_, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace llmcore::test
