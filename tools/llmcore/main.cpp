#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "io/system/output_file.hpp"
#include "llmcore/base/version.hpp"
#include "support/command.hpp"
#include "support/console.hpp"
#include "support/table.hpp"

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

/// The commands whose names start with `prefix`.
std::vector<const Command*> commands_under(std::string_view prefix) {
  std::vector<const Command*> found;
  for (const Command& command : commands()) {
    if (command.name.starts_with(prefix)) found.push_back(&command);
  }
  return found;
}

void print_overview(std::string_view prefix) {
  print(formatted("Usage:\n  llmcore {0}COMMAND [options]\n  llmcore {0}COMMAND --help", prefix));
  if (prefix.empty()) print("  llmcore --version");
  print("\nCommands:");
  const auto listed = commands_under(prefix);
  Table table({{}, {}, {}});
  for (const Command* command : listed)
    table.add({"", std::string(command->name), std::string(command->summary)});
  table.print();
  print(formatted("\nExample:\n  {}", prefix.empty() ? "llmcore devices" : listed.front()->example));
}

/// `name` receives as much of the command's name as is recognised, followed by a space.
int dispatch(std::vector<std::string> words, std::string& name) {
  if (words.size() == 1 && words[0] == "--version") {
    print(formatted("llmcore {}", version));
    return 0;
  }
  while (!words.empty()) {
    const std::string word = words.front();
    words.erase(words.begin());
    if (word == "help" && !words.empty()) {
      words.emplace_back("--help");
      continue;
    }
    if (word == "--help" || word == "-h" || word == "help") {
      print_overview(name);
      return 0;
    }
    for (const Command& command : commands()) {
      if (command.name != name + word) continue;
      name += word + ' ';
      const auto arguments = parse(command, std::move(words));
      return arguments ? command.run(*arguments) : 0;
    }
    if (commands_under(name + word + ' ').empty()) {
      words = {word};
      break;
    }
    name += word + ' ';
  }
  std::vector<std::string_view> choices;
  for (const Command* command : commands_under(name)) choices.push_back(command->name.substr(name.size()));
  wrong_usage("{}; the commands are {}",
              words.empty() ? "a command is missing" : formatted("unknown command {}", quoted(words[0])),
              joined(choices));
}

}  // namespace
}  // namespace llmcore::cli

int main(int argc, char** argv) {
  using namespace llmcore;
  cli::occupy_closed_streams();
  cli::leave_no_partial_files();
  std::string name;
  int status = 0;
  std::string problem;
  try {
    status = cli::dispatch({argv + (argc > 0), argv + argc}, name);
  } catch (const cli::UsageError& error) {
    status = 2;
    problem = formatted("{} (see llmcore {}--help)", error.message, name);
  } catch (...) {
    status = 1;
    problem = current_error().message;
  }
  // Results that came before a failure are written too.
  if (const auto flushed = guarded({}, [] { cli::flush_output(); }); !flushed && problem.empty()) {
    status = 1;
    problem = flushed.error().message;
  }
  if (!problem.empty()) cli::note(formatted("llmcore: {}", problem));
  return status;
}
