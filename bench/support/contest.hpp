#pragma once

// A benchmark case is a contest: llmcore and its peers take turns at the same work, and each is given the
// median of its times. Google Benchmark shows llmcore's time; the rest are its counters, which bench/compare
// reads: `PEER/seconds`, `PEER/ratio` (above 1 if llmcore is faster), `error`, `PEER/error` and `figures`.

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace llmcore::bench {

struct Contender {
  /// A peer's name, such as "ggml".
  std::string name{};
  /// Does the work once. It is called many times, and should move on to other data each time.
  std::function<void()> run{};
  /// Optional: checks the result of the last run, as a relative error or 0 if it is exact.
  std::function<double()> error{};
  /// Optional: untimed work before each run, such as emptying a cache.
  std::function<void()> before_run{};
  /// How many times one run does the work. Times are divided by it.
  double repeats = 1;
  /// A peer may enter in several forms under one name, such as "plain" and "repacked". Its fastest counts,
  /// and the ratio to each is the figure `PEER_FORM`.
  std::string form{};
};

struct Contest {
  Contender llmcore{};
  /// Those that can run here.
  std::vector<Contender> peers{};
  /// Optional: values, rows or bytes in the work, for a rate.
  double items = 0;
  /// Optional: further measurements to report, such as the speed of `prepare`.
  std::map<std::string, double> figures{};
  /// A `--quick` run takes at least 3 turns each, a full one this many.
  int least_turns = 7;
  /// Whether the contenders have threads. Idle ones may spin for milliseconds and take a core from the next
  /// contender, so each then runs untimed for a while before its turn.
  bool threaded = false;
};

/// Adds the case `name`, such as "q4_K/1". `set_up` runs only if the case is selected; the contest's
/// functions own the data. If either throws, the program reports that and fails.
void add_case(const std::string& name, std::function<Contest()> set_up);

/// The program's own flags, beside Google Benchmark's.
struct Settings {
  /// `--quick`: fewer turns.
  bool quick = false;
  /// `--backend=NAME`, or else the suite's choice.
  std::optional<std::string> backend{};
  /// `--peers=FOLDER` or $LLMCORE_PEERS: where bench/compare has built the peers.
  std::optional<std::string> peers{};
};

const Settings& settings();

/// The root mean square of the differences, over that of `expected`.
double relative_error(std::span<const float> actual, std::span<const double> expected);

/// Seconds that one call of `work` takes.
double seconds_of(const std::function<void()>& work);

/// Each program defines this, and calls `add_case` from it. `main` is in the support library.
void add_cases();

}  // namespace llmcore::bench
