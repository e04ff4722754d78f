#include "support/contest.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "base/error.hpp"

namespace llmcore::bench {
namespace {

/// A turn repeats short work until it is this long, far above the clock's resolution.
constexpr double shortest_turn = 0.002;
constexpr double lead_in_seconds = 0.025;
constexpr double quick_seconds_each = 0.05;
constexpr double full_seconds_each = 0.4;

Settings the_settings;
bool any_case_failed = false;

class Entrant {
 public:
  /// Warms the contender up, and finds how many runs make a turn.
  explicit Entrant(const Contender& contender) : contender_(&contender) {
    double seconds = time_runs();
    while (seconds < shortest_turn) {
      runs_ *= 2;
      seconds = time_runs();
    }
  }

  /// Returns how long the turn took, with its lead-in.
  double take_turn(double least_lead_in) {
    double lead_in = 0;
    while (lead_in < least_lead_in) lead_in += time_runs();
    const double seconds = time_runs();
    times_.push_back(seconds / runs_ / contender_->repeats);
    return lead_in + seconds;
  }

  double median() {
    std::sort(times_.begin(), times_.end());
    return (times_[(times_.size() - 1) / 2] + times_[times_.size() / 2]) / 2;
  }

 private:
  double time_runs() const {
    if (!contender_->before_run) {
      return seconds_of([&] {
        for (int i = 0; i < runs_; ++i) contender_->run();
      });
    }
    double seconds = 0;
    for (int i = 0; i < runs_; ++i) {
      contender_->before_run();
      seconds += seconds_of(contender_->run);
    }
    return seconds;
  }

  const Contender* contender_;
  int runs_ = 1;
  std::vector<double> times_;
};

void hold(const Contest& contest, benchmark::State& state) {
  std::vector<const Contender*> contenders{&contest.llmcore};
  for (const Contender& peer : contest.peers) contenders.push_back(&peer);

  std::vector<Entrant> entrants;
  std::vector<std::optional<double>> errors;
  for (const Contender* contender : contenders) {
    entrants.emplace_back(*contender);
    // Before the next contender runs, in case they share an output.
    errors.push_back(contender->error ? std::optional(contender->error()) : std::nullopt);
  }
  const int least_turns = settings().quick ? std::min(3, contest.least_turns) : contest.least_turns;
  double seconds_left = (settings().quick ? quick_seconds_each : full_seconds_each) * entrants.size();
  for (int turn = 0; turn < least_turns || seconds_left > 0; ++turn) {
    for (Entrant& entrant : entrants)
      seconds_left -= entrant.take_turn(contest.threaded ? lead_in_seconds : 0);
  }

  const double seconds = entrants[0].median();
  state.SetIterationTime(seconds);
  if (errors[0]) state.counters["error"] = *errors[0];
  for (std::size_t i = 1; i < entrants.size(); ++i) {
    const std::string& peer = contenders[i]->name;
    const double ratio = entrants[i].median() / seconds;
    if (!contenders[i]->form.empty()) state.counters[peer + "_" + contenders[i]->form] = ratio;
    if (state.counters.contains(peer + "/ratio") && state.counters[peer + "/ratio"] < ratio) continue;
    state.counters[peer + "/seconds"] = entrants[i].median();
    state.counters[peer + "/ratio"] = ratio;
    if (errors[i]) state.counters[peer + "/error"] = *errors[i];
  }
  if (contest.items > 0) state.counters["per_second"] = contest.items / seconds;
  for (const auto& [name, value] : contest.figures) state.counters[name] = value;
}

/// Returns false for an argument that is not one of ours.
bool read_setting(std::string_view argument) {
  const std::string value(argument.substr(argument.find('=') + 1));
  if (argument == "--quick") {
    the_settings.quick = true;
  } else if (argument.starts_with("--backend=")) {
    the_settings.backend = value;
  } else if (argument.starts_with("--peers=")) {
    the_settings.peers = value;
  } else {
    return false;
  }
  return true;
}

}  // namespace

void add_case(const std::string& name, std::function<Contest()> set_up) {
  const auto body = [set_up = std::move(set_up)](benchmark::State& state) {
    for ([[maybe_unused]] const auto iteration : state) {
      const auto held = guarded("", [&] { hold(set_up(), state); });
      if (held) continue;
      any_case_failed = true;
      state.SkipWithError(held.error().message.c_str());
      break;
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->Iterations(1)
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond);
}

const Settings& settings() { return the_settings; }

double relative_error(std::span<const float> actual, std::span<const double> expected) {
  if (actual.size() != expected.size()) fail(ErrorCode::invalid_argument, "the results differ in length");
  double differences = 0;
  double squares = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    differences += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    squares += expected[i] * expected[i];
  }
  return std::sqrt(differences / squares);
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  benchmark::ClobberMemory();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace llmcore::bench

int main(int argc, char** argv) {
  using namespace llmcore;
  if (const char* peers = std::getenv("LLMCORE_PEERS")) bench::the_settings.peers = peers;
  argc = static_cast<int>(std::remove_if(argv + 1, argv + argc, bench::read_setting) - argv);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  if (const auto added = guarded("", [] { bench::add_cases(); }); !added) {
    std::fprintf(stderr, "%s\n", added.error().message.c_str());
    return 1;
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return bench::any_case_failed ? 1 : 0;
}
