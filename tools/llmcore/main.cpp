#include <string>
#include <vector>

#include "base/error.hpp"
#include "llmcore/base/version.hpp"
#include "support/command.hpp"
#include "support/console.hpp"
#include "support/process.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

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

int run_command_line(std::vector<std::string> words) {
  std::string name;
  int status = 0;
  std::string problem;
  try {
    status = dispatch(std::move(words), name);
  } catch (const UsageError& error) {
    status = 2;
    problem = formatted("{} (see llmcore {}--help)", error.message, name);
  } catch (...) {
    status = 1;
    problem = current_error().message;
  }
  // Results that came before a failure are written too.
  if (const auto flushed = guarded({}, [] { flush_output(); }); !flushed && problem.empty()) {
    status = 1;
    problem = flushed.error().message;
  }
  if (!problem.empty()) note(formatted("llmcore: {}", problem));
  return status;
}

}  // namespace llmcore::cli
