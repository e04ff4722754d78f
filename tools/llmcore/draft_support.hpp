#pragma once

// What the `draft` commands and `info` share.

#include <cstddef>
#include <string>
#include <vector>

#include "llmcore/draft/drafter.hpp"
#include "support/command.hpp"
#include "support/console.hpp"
#include "support/facts.hpp"

namespace llmcore::cli {

inline constexpr Option table_option{"--table", "TABLE", "A table from `llmcore draft build`"};
inline constexpr Option mode_option{"--mode", "MODE", "blend (the default), table, lookup or fill"};
inline constexpr Option k_option{"-k", "N", "The most tokens in a draft (default: 8)"};
inline constexpr Option theta_option{"--theta", "P",
                                     "End a draft before its probability falls below P (default: 0.03 for "
                                     "blend, otherwise 0.02)"};

/// `-` is standard input. That, or a pipe, is read into memory; a file is mapped.
DraftTable load_draft_table(const std::string& path);

/// The drafter that the four options above ask for.
DrafterOptions drafter_options(const Arguments& arguments);

/// For `info`, after `drafting::looks_like_draft_table` has said yes. Checks the whole table.
std::vector<Fact> describe_draft_table(const std::string& path);

/// Says what a command wrote to `path`.
void report_table(const Arguments& arguments, const std::string& path, std::string_view source);

/// Shows a fraction from the library on `progress`, and never cancels.
inline auto shown_on(Progress& progress) {
  return [&progress](double fraction) {
    constexpr std::uint64_t steps = 1000;
    progress.update(static_cast<std::uint64_t>(fraction * steps), steps);
    return true;
  };
}

}  // namespace llmcore::cli
