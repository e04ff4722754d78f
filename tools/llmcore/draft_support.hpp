#pragma once

// What the `draft` commands and `info` share.

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "io/system/file.hpp"
#include "io/system/output_file.hpp"
#include "llmcore/draft/drafter.hpp"
#include "support/command.hpp"
#include "support/console.hpp"
#include "support/facts.hpp"
#include "support/ids.hpp"

namespace llmcore::cli {

inline constexpr Option table_option{"--table", "TABLE", "A table from `llmcore draft build`"};
inline constexpr Option mode_option{"--mode", "MODE", "blend (the default), table, lookup or fill"};
inline constexpr Option k_option{"-k", "N",
                                 "The most tokens in a draft (default: 32 for blend, otherwise 8)"};
inline constexpr Option theta_option{"--theta", "P",
                                     "End a draft before its probability falls below P (default: 0.03 for "
                                     "blend, otherwise 0.02)"};
inline constexpr Option tree_option{"--tree", "",
                                    "Let drafts branch; -k then counts the tokens of all branches"};

/// Checks the whole table.
DraftTable load_draft_table(const std::string& path);
DraftTable load_draft_table(const std::shared_ptr<InputBytes>& input);

/// The drafter that the options above ask for.
DrafterOptions drafter_options(const Arguments& arguments, bool tree = false);

/// The ids that a corpus for such a table may hold.
inline IdRange corpus_ids(std::size_t vocab_size, DraftTableFormat format) {
  return {vocab_size, format == DraftTableFormat::ember ? std::optional(ember_break_id) : std::nullopt};
}

std::vector<Fact> describe_draft_table(const DraftTable& table);

/// The file of `-o`, which takes its name only after the command has reported.
class TableOutput {
 public:
  explicit TableOutput(const std::string& path) : path_(path), file_(path) {}

  DraftSink sink();
  /// Says that the table was made from `count` of `sources`, such as "tokens".
  void commit(const Arguments& arguments, std::uint64_t count, std::string_view sources);

 private:
  std::string path_;
  OutputFile file_;
  std::uint64_t size_ = 0;
};

/// Shows a fraction from the library on `progress`, and never cancels.
inline auto shown_on(Progress& progress) {
  return [&progress](double fraction) {
    constexpr std::uint64_t steps = 1000;
    progress.update(static_cast<std::uint64_t>(fraction * steps), steps);
    return true;
  };
}

}  // namespace llmcore::cli
