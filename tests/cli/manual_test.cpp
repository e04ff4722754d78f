#include <filesystem>
#include <sstream>

#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

/// A line that builds, installs, tests or benchmarks, or runs another project's program, is left to others.
bool is_left_to_others(std::string_view line) {
  const std::string_view program = line.substr(0, line.find(' '));
  if (program.starts_with("tools/") || program.starts_with("bench/")) {
    EXPECT_TRUE(std::filesystem::exists(source_path(program))) << line;
    return true;
  }
  return program == "cmake" || program == "ctest" || program == "pip" || program == "python" ||
         contains(program, "llama-") || contains(line, "tools/ggml/build");
}

bool needs_absent_gpu(std::string_view line) {
  static const std::string devices = run_cli({"devices", "--json"}).out;
  for (const std::string_view gpu : {"vulkan", "metal"}) {
    if (contains(line, formatted("--backend {}", gpu)) && !contains(devices, formatted("\"{}:", gpu)))
      return true;
  }
  return false;
}

/// The lines of a page's `sh` blocks that can run here, as one script.
std::string script_of(const std::string& page) {
  std::istringstream lines(contents_of(page));
  std::string script;
  bool in_block = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("```")) {
      in_block = line == "```sh";
    } else if (in_block && needs_absent_gpu(line)) {
      std::printf("Skipped, as there is no such GPU: %s\n", line.c_str());
    } else if (in_block && !is_left_to_others(line)) {
      script += line + '\n';
    }
  }
  return script;
}

TEST(Manual, EveryShellExampleRuns) {
  namespace fs = std::filesystem;
  std::vector<std::string> pages{source_path("README.md")};
  for (const auto& entry : fs::directory_iterator(source_path("docs"))) {
    if (entry.path().extension() == ".md") pages.push_back(entry.path().string());
  }
  ASSERT_TRUE(contains(script_of(pages[0]), "llmcore dequant"));
  for (const std::string& page : pages) {
    const TemporaryFolder folder;
    link_or_skip(source_path("tests"), folder.path("tests"));
    link_or_skip(build_path(""), folder.path("build"));
    const CliRun run = run_shell(folder.path(), "set -v\n" + script_of(page));
    EXPECT_EQ(run.status, 0) << page << '\n' << run.err;
  }
}

}  // namespace
}  // namespace llmcore::test
