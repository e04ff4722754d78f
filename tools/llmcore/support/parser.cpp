#include <getopt.h>

#include <algorithm>

#include "support/command.hpp"
#include "support/console.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

/// What `getopt_long` returns for an operand, and for the long name of a command's first option.
constexpr int operand_code = 1;
constexpr int first_long_code = 256;

constexpr Option help_option{"-h,--help", "", "Show this help"};

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) c == separator ? void(parts.emplace_back()) : parts.back().push_back(c);
  return parts;
}

void print_help(const Command& command, const std::vector<Option>& options) {
  print(formatted("{}.\n\nUsage:", command.summary));
  for (const std::string& form : split(command.usage, '\n'))
    print(formatted("  {}", trimmed(formatted("llmcore {} {}", command.name, form))));
  if (!command.details.empty()) print(formatted("\n{}", command.details));
  print("\nOptions:");
  Table table({{}, {}, {}});
  for (const Option& option : options)
    table.add({"", formatted("{} {}", option.names, option.value), std::string(option.help)});
  table.print();
  print(formatted("\nExample:\n  {}", joined(split(command.example, '\n'), "\n  ")));
}

/// A command's options as `getopt_long` takes them.
struct OptionTable {
  explicit OptionTable(const std::vector<Option>& options) {
    for (const Option& option : options) {
      const int has_value = option.value.empty() ? no_argument : required_argument;
      for (const std::string& name : split(option.names, ',')) {
        const int code = name.starts_with("--") ? first_long_code + static_cast<int>(longs.size()) : name[1];
        const std::string& kept = by_code.try_emplace(code, name, &option).first->second.first;
        if (code >= first_long_code) longs.push_back({kept.c_str() + 2, has_value, nullptr, code});
        if (code < first_long_code) shorts.append(1, name[1]).append(has_value ? ":" : "");
      }
    }
    longs.emplace_back();
  }

  /// Operands come in order, errors are silent, and a negative number is taken whole, as if an option.
  std::string shorts = "-:0::1::2::3::4::5::6::7::8::9::";
  std::vector<::option> longs;
  std::map<int, std::pair<std::string, const Option*>> by_code;
};

}  // namespace

std::optional<Arguments> parse(const Command& command, std::vector<std::string> words) {
  std::vector<Option> options = command.options;
  options.push_back(help_option);
  const OptionTable table(options);
  words.insert(words.begin(), "llmcore");
  std::vector<char*> pointers(words.size() + 1);
  std::transform(words.begin(), words.end(), pointers.begin(), [](std::string& word) { return word.data(); });

  Arguments::Values values;
  std::vector<std::string> operands;
  while (true) {
    const std::size_t position = optind;
    const int code = ::getopt_long(static_cast<int>(words.size()), pointers.data(), table.shorts.c_str(),
                                   table.longs.data(), nullptr);
    if (code == -1) break;
    const std::string& word = words[position];
    if (code == operand_code || (code >= '0' && code <= '9')) {
      operands.push_back(word);
      continue;
    }
    if (code == ':') wrong_usage("{} needs a value", printable(word));
    // An abbreviation would stop working when a later release adds an option.
    const auto found = table.by_code.find(code);
    if (found == table.by_code.end() || !word.starts_with(found->second.first))
      wrong_usage("unknown option {}; put -- before an operand that starts with a dash", quoted(word));
    const Option& option = *found->second.second;
    const std::string name = split(option.names, ',')[0];
    if (values.contains(name) && !option.repeatable && !option.value.empty())
      wrong_usage("{} is given more than once", name);
    values[name].emplace_back(option.value.empty() ? "" : optarg);
    if (name != "-h") continue;
    print_help(command, options);
    return std::nullopt;
  }
  operands.insert(operands.end(), words.begin() + optind, words.end());
  if (operands.size() < command.least_operands) wrong_usage("expected {}", split(command.usage, '\n')[0]);
  if (operands.size() > command.most_operands)
    wrong_usage("unexpected argument {}", quoted(operands[command.most_operands]));
  return Arguments(std::move(values), std::move(operands));
}

}  // namespace llmcore::cli
