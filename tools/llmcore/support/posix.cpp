// The command's process on Linux and macOS.

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <csignal>

#include "io/system/output_file.hpp"
#include "support/process.hpp"

namespace llmcore::cli {
namespace {

void end_by_signal(int signal) {
  remove_unfinished_output();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void leave_no_partial_files() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGBUS}) {
    if (std::signal(signal, end_by_signal) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // so that the write fails instead, with a message
}

/// A file that took the number of a closed standard stream would receive what is printed. The stand-ins fail
/// as a closed stream does.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) == -1) ::open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

bool is_terminal(os::Stream stream) { return ::isatty(os::descriptor_of(stream)) != 0; }

std::string describe_system() {
  utsname system{};
  ::uname(&system);
  return formatted("{} {} {}", &system.sysname[0], &system.release[0], &system.machine[0]);
}

// The XDG specification takes only an absolute path.
std::optional<std::string> cache_folder() {
  for (const auto& [variable, below] : {std::pair{"XDG_CACHE_HOME", ""}, {"HOME", "/.cache"}}) {
    const std::optional<std::string> folder = os::environment_variable(variable);
    if (folder && folder->starts_with('/')) return *folder + below;
  }
  return std::nullopt;
}

std::string as_file_name(std::string_view backend) { return std::string(backend); }

bool matches_glob(const char* glob, const std::string& name) { return ::fnmatch(glob, name.c_str(), 0) == 0; }

}  // namespace llmcore::cli

int main(int argc, char** argv) {
  llmcore::cli::occupy_closed_streams();
  llmcore::cli::leave_no_partial_files();
  return llmcore::cli::run_command_line({argv + (argc > 0), argv + argc});
}
