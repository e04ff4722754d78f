#include "support/command.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace llmcore::cli {
namespace {

std::vector<Command>& registry() {
  static std::vector<Command> registered;
  return registered;
}

}  // namespace

Registration::Registration(Command command) {
  const auto later = std::find_if(registry().begin(), registry().end(),
                                  [&](const Command& other) { return other.name > command.name; });
  registry().insert(later, std::move(command));
}

const std::vector<Command>& commands() { return registry(); }

std::optional<std::uint64_t> parse_unsigned(std::string_view text) {
  text = trimmed(text);
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

const std::vector<std::string>& Arguments::all(std::string_view option) const {
  static const std::vector<std::string> none;
  const auto found = values_.find(option);
  return found == values_.end() ? none : found->second;
}

std::optional<std::string> Arguments::text(std::string_view option) const {
  if (!has(option)) return std::nullopt;
  return all(option).back();
}

std::string Arguments::required(std::string_view option) const {
  if (!has(option)) wrong_usage("{} is required", option);
  return all(option).back();
}

std::optional<std::uint64_t> Arguments::integer(std::string_view option, std::uint64_t least,
                                                std::uint64_t most) const {
  const auto given = text(option);
  if (!given) return std::nullopt;
  const auto value = parse_unsigned(*given);
  if (value && *value >= least && *value <= most) return value;
  wrong_usage("{}: expected a whole number from {}{}, got {}", option, least,
              most == UINT64_MAX ? " up" : formatted(" to {}", most), quoted(*given));
}

std::optional<double> Arguments::number(std::string_view option, double least, double most) const {
  const auto given = text(option);
  if (!given) return std::nullopt;
  char* end = nullptr;
  const double value = std::strtod(given->c_str(), &end);
  if (end != given->c_str() && trimmed(end).empty() && value >= least && value <= most) return value;
  wrong_usage("{}: expected a number from {} to {}, got {}", option, least, most, quoted(*given));
}

std::optional<std::uint64_t> Arguments::size(std::string_view option) const {
  const auto given = text(option);
  if (!given) return std::nullopt;
  char* end = nullptr;
  double bytes = std::strtod(given->c_str(), &end);
  const std::string_view unit = trimmed(end);
  for (const std::string_view prefix : {"", "K", "M", "G", "T"}) {
    for (const std::string_view suffix : {"", "B", "iB"}) {
      const bool valid = end != given->c_str() && bytes >= 0 && bytes < 0x1p63;
      if (valid && equal_ignoring_case(unit, formatted("{}{}", prefix, suffix))) {
        return static_cast<std::uint64_t>(bytes);
      }
    }
    bytes *= 1024;
  }
  wrong_usage("{}: expected a size such as 64M or 2G, got {}", option, quoted(*given));
}

void Arguments::forbid_together(std::string_view first, std::string_view second) const {
  if (has(first) && has(second)) wrong_usage("{} and {} cannot be used together", first, second);
}

}  // namespace llmcore::cli
