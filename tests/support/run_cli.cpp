#include "support/run_cli.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "io/system/file.hpp"
#include "io/system/path.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/skip.hpp"
#include "support/system.hpp"

namespace llmcore::test {

std::vector<Json> CliRun::json_lines(int expected_status) const {
  if (status != expected_status) fail(ErrorCode::io, "llmcore ended with status {}: {}", status, err);
  std::vector<Json> lines;
  std::istringstream stream(out);
  for (std::string line; std::getline(stream, line);) lines.push_back(Json::parse(line));
  return lines;
}

namespace {

CliRun run_program(const std::vector<std::string>& words, const std::string& folder, std::string_view input,
                   Feed feed = Feed::file) {
  const TemporaryFolder streams;
  Pipe in = feed == Feed::pipe ? make_pipe() : Pipe{os::open_stream(streams.write("in", input)), {}};
  const Descriptor out = os::open_device(streams.write("out", "")),
                   err = os::open_device(streams.write("err", ""));
  const Process process(words, folder, {in.reader.get(), out.get(), err.get()});
  in.reader = {};
  if (in.writer) write_all(in.writer.get(), bytes_of(input));
  in.writer = {};
  const int status = process.wait();
  return {status, contents_of(streams.path("out")), contents_of(streams.path("err"))};
}

}  // namespace

CliRun run_cli(const std::vector<std::string>& arguments, std::string_view input, Feed feed) {
  std::vector<std::string> words{build_path("llmcore")};
  words.insert(words.end(), arguments.begin(), arguments.end());
  return run_program(words, "", input, feed);
}

CliRun run_cli_in(const std::string& folder, const std::string& arguments) {
  std::vector<std::string> words{build_path("llmcore")};
  std::string input;
  std::istringstream stream(arguments);
  for (std::string word; stream >> std::quoted(word, '"', '\0');) {
    if (words.back() != "<") {
      words.push_back(word);
      continue;
    }
    words.pop_back();
    input = contents_of(path_in(folder, word));
  }
  return run_program(words, folder, input);
}

CliRun run_shell(const std::string& folder, const std::string& script) {
  if (on_windows) skip_test("it needs a POSIX shell");
  return run_program(
      {"/bin/sh", "-ec", formatted("cd \"$1\"; PATH=$2:$PATH\n{}", script), "sh", folder, build_path("")}, "",
      "");
}

testing::AssertionResult is_refused(const CliRun& run, int status, std::string_view part) {
  if (run.status != status || std::count(run.err.begin(), run.err.end(), '\n') != 1) {
    return testing::AssertionFailure() << "status " << run.status << ", standard error: " << run.err;
  }
  return contains(run.err, part);
}

}  // namespace llmcore::test
