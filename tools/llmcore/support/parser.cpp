// The one file that includes CLI11.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "support/command.hpp"
#include "support/console.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

/// Each line of `text`, after `prefix`.
void print_lines(std::string_view prefix, std::string_view text) {
  for (const std::string& line : CLI::detail::split(std::string(text), '\n')) {
    print(formatted("  {}", trimmed(formatted("{}{}", prefix, line))));
  }
}

void print_help(const Command& command) {
  print(formatted("{}.\n\nUsage:", command.summary));
  print_lines(formatted("llmcore {} ", command.name), command.usage);
  if (!command.details.empty()) print(formatted("\n{}", command.details));
  print("\nOptions:");
  Table table({{}, {}, {}});
  for (const Option& option : command.options) {
    table.add({"", formatted("{} {}", option.names, option.value), std::string(option.help)});
  }
  table.add({"", "-h,--help", "Show this help"});
  table.print();
  print("\nExample:");
  print_lines("", command.example);
}

/// CLI11 would give `--context=` the next word as its value, so that is rewritten as `--context ""`.
void spell_out_empty_values(const Command& command, std::vector<std::string>& words) {
  const auto takes_value = [&](const std::string& word) {
    return std::any_of(command.options.begin(), command.options.end(), [&](const Option& option) {
      const auto names = CLI::detail::split(std::string(option.names), ',');
      return !option.value.empty() && std::find(names.begin(), names.end(), word) != names.end();
    });
  };
  for (std::size_t i = 0; i < words.size() && words[i] != "--"; ++i) {
    if (words[i].ends_with('=') && takes_value(words[i].substr(0, words[i].size() - 1))) {
      words[i].pop_back();
      words.insert(words.begin() + static_cast<std::ptrdiff_t>(i) + 1, "");
    }
    if (takes_value(words[i])) ++i;
  }
}

/// Operands are taken from what CLI11 leaves over, because its own positionals split a text such as "[a,b]".
std::vector<std::string> operands_among(const std::vector<std::string>& words) {
  const auto mark = std::find(words.begin(), words.end(), "--");
  std::vector<std::string> operands(words.begin(), mark);
  for (const std::string& word : operands) {
    if (word.size() > 1 && word[0] == '-' && (word[1] < '0' || word[1] > '9')) {
      wrong_usage("unknown option {}; put -- before an operand that starts with a dash", quoted(word));
    }
  }
  if (mark != words.end()) operands.insert(operands.end(), mark + 1, words.end());
  return operands;
}

}  // namespace

std::optional<Arguments> parse(const Command& command, std::vector<std::string> words) {
  CLI::App app;
  app.allow_extras();
  std::vector<const CLI::Option*> parsed;
  for (const Option& option : command.options) {
    const std::string names(option.names);
    CLI::Option* added =
        option.value.empty() ? app.add_flag(names)->disable_flag_override() : app.add_option(names);
    parsed.push_back(added->take_all());
  }
  spell_out_empty_values(command, words);
  try {
    std::reverse(words.begin(), words.end());
    app.parse(words);
  } catch (const CLI::CallForHelp&) {
    print_help(command);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    wrong_usage("{}", printable(error.what()));
  }

  Arguments::Values values;
  for (std::size_t i = 0; i < parsed.size(); ++i) {
    const Option& option = command.options[i];
    const std::string name(option.names.substr(0, option.names.find(',')));
    if (parsed[i]->count() > 1 && !option.repeatable && !option.value.empty()) {
      wrong_usage("{} is given more than once", name);
    }
    values[name] = parsed[i]->results();
  }
  std::vector<std::string> operands = operands_among(app.remaining());
  if (operands.size() < command.least_operands) {
    wrong_usage("expected {}", command.usage.substr(0, command.usage.find('\n')));
  }
  if (operands.size() > command.most_operands) {
    wrong_usage("unexpected argument {}", quoted(operands[command.most_operands]));
  }
  return Arguments(std::move(values), std::move(operands));
}

}  // namespace llmcore::cli
