#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <vector>

#include "io/json.hpp"

namespace llmcore::test {

struct CliRun {
  /// The exit status, or 128 plus the signal that ended the program.
  int status = 0;
  std::string out{};
  std::string err{};

  /// Each line of the output, parsed. Throws unless the status is `expected_status`.
  std::vector<Json> json_lines(int expected_status = 0) const;
};

/// What standard input is. A pipe must be read to its end.
enum class Feed { file, pipe };

/// Runs the built `llmcore` with `input` on its standard input.
CliRun run_cli(const std::vector<std::string>& arguments, std::string_view input = "",
               Feed feed = Feed::file);

/// The same in `folder`, for arguments that spaces separate and double quotes join. `< FILE` gives the input.
CliRun run_cli_in(const std::string& folder, const std::string& arguments);

/// Runs a shell script in `folder`, with the built `llmcore` first on the path. Windows skips the test.
CliRun run_shell(const std::string& folder, const std::string& script);

/// Whether the run ended with `status` and one line on standard error that contains `part`.
testing::AssertionResult is_refused(const CliRun& run, int status, std::string_view part);

}  // namespace llmcore::test
