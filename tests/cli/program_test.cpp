#include <filesystem>
#include <sstream>

#include "llmcore/base/version.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

/// The names in the table of commands.
std::vector<std::string> command_names() {
  const std::string help = run_cli({"--help"}).out;
  std::istringstream lines(help.substr(help.find("Commands:\n") + 10));
  std::vector<std::string> names;
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    names.push_back(line.substr(2, line.find("  ", 2) - 2));
  }
  return names;
}

TEST(Program, PrintsItsVersion) { EXPECT_EQ(run_cli({"--version"}).out, formatted("llmcore {}\n", version)); }

TEST(Program, EveryHelpEndsWithAnExampleThatRuns) {
  const std::vector<std::string> names = command_names();
  ASSERT_GE(names.size(), 10U);
  for (const std::string& name : names) {
    const TemporaryFolder folder;
    link_or_skip(source_path("tests"), folder.path("tests"));
    const std::string help = run_shell(folder.path(), formatted("llmcore {} --help", name)).out;
    const std::string example = help.substr(help.rfind("Example:\n") + 9);
    ASSERT_TRUE(contains(example, formatted("llmcore {}", name)));
    const CliRun run = run_shell(folder.path(), example);
    EXPECT_EQ(run.status, 0) << example << run.err;
  }
}

TEST(Program, HelpMayComeBeforeACommand) {
  EXPECT_EQ(run_cli({"help", "draft", "next"}).out, run_cli({"draft", "next", "--help"}).out);
}

TEST(Program, WrongUsageGivesStatus2) {
  EXPECT_TRUE(is_refused(run_cli({}), 2, "dequant"));
  EXPECT_TRUE(is_refused(run_cli({"frobnicate"}), 2, "unknown command 'frobnicate'"));
  EXPECT_TRUE(is_refused(run_cli({"draft"}), 2, "build"));
  EXPECT_TRUE(is_refused(run_cli({"devices", "--jsn"}), 2, "--jsn"));
  EXPECT_TRUE(is_refused(run_cli({"devices", "--js"}), 2, "--js"));
  EXPECT_TRUE(is_refused(run_cli({"devices", "--json=no"}), 2, "--json=no"));
  EXPECT_TRUE(is_refused(run_cli({"devices", "-12"}), 2, "unexpected argument '-12'"));
  EXPECT_TRUE(is_refused(run_cli({"devices", "extra"}), 2, "extra"));
  EXPECT_TRUE(is_refused(run_cli({"info"}), 2, "FILE"));
  EXPECT_TRUE(is_refused(run_cli({"dequant", "x", "--rows"}), 2, "--rows"));
  EXPECT_TRUE(is_refused(run_cli({"dequant", "x", "--rows", "1:2", "--rows", "2:3"}), 2, "more than once"));
}

TEST(Program, AnEmptyValueDoesNotSwallowTheNextWord) {
  const CliRun run = run_cli({"score", "--json", "--context=", "[a,b]", "c"});
  EXPECT_EQ(run.json_lines().at(0)["scores"].size(), 2U);
  EXPECT_EQ(run.out, run_cli({"score", "--json", "[a,b]", "c"}).out);
}

TEST(Program, ListsThePortableDevice) {
  std::vector<std::string> names;
  for (const Json& device : run_cli({"devices", "--json"}).json_lines()) {
    names.push_back(device["name"].string());
    EXPECT_FALSE(device["description"].string().empty());
  }
  EXPECT_TRUE(contains(joined(names), "cpu:portable"));
}

TEST(Program, SelftestChecksABackend) {
  std::vector<std::string> checks;
  for (const Json& line : run_cli({"selftest", "--backend", "CPU:portable", "--json"}).json_lines()) {
    EXPECT_EQ(line["backend"].string(), "cpu:portable");
    checks.push_back(line["check"].string());
  }
  EXPECT_EQ(joined(checks), "decoding, products, encoding, scorer");
  EXPECT_TRUE(is_refused(run_cli({"selftest", "--backend", "abacus"}), 1, "cpu:portable"));
}

TEST(Program, ReportsAFullStandardOutput) {
  if (!std::filesystem::exists("/dev/full")) GTEST_SKIP() << "there is no /dev/full";
  EXPECT_TRUE(is_refused(run_shell("/", "llmcore --version > /dev/full"), 1, "No space left"));
}

}  // namespace
}  // namespace llmcore::test
