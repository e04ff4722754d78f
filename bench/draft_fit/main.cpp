// Fits the constants of the blend drafter, on the training streams alone.
//
//   bench_draft_fit weights CORPUS_FOLDER > src/draft/blend/mixer_weights.hpp
//   bench_draft_fit thetas CORPUS_FOLDER    after rebuilding: what each threshold gives on text that fitting
//   left out

#include <cmath>
#include <cstdio>
#include <string_view>

#include "base/error.hpp"
#include "descent.hpp"
#include "llmcore/draft/replay.hpp"
#include "training_text.hpp"

namespace llmcore::fit {
namespace {

using Format = std::optional<DraftTableFormat>;
using Texts = std::vector<TrainingText>;

constexpr std::size_t fitted_folds = 6;
constexpr std::array kinds{chat, prose, code, edit};
constexpr std::size_t examples_per_kind = 200'000;
constexpr std::size_t most_positions = 100'000;  // Of one kind in one fold.

void print(const std::string& text) { std::fputs(text.c_str(), stdout); }

/// Adds about `count` examples, from positions spread over `requests`. Half of them see a memory of the
/// requests before. Some prompts of edits are only in that memory, like an earlier reply that is now
/// repeated.
void sample(std::span<const Request> requests, const std::optional<DraftTable>& table, std::size_t vocab_size,
            std::size_t count, std::mt19937& random, Examples& examples) {
  std::size_t positions = 0;
  std::size_t used = 0;
  while (used < requests.size() && positions < most_positions) positions += requests[used++].output.size();
  DraftMemory memory = take(DraftMemory::create({.vocab_size = vocab_size, .memory_limit = 32 << 20}));
  drafting::History history;
  drafting::Candidates candidates;
  for (const Request& request : requests.first(used)) {
    history.truncate(0);
    history.reserve_more(request.prompt.size() + request.output.size());
    const bool repeats_reply = !request.prompt.empty() && random() % 5 == 0;
    if (repeats_reply) {
      take(memory.remember({}, request.prompt));
    } else {
      for (const std::int32_t token : request.prompt) history.push(token);
    }
    const std::size_t start = history.size();
    for (const std::int32_t token : request.output) {
      if (history.size() > start && random() % positions < count) {
        const drafting::Sources sources{
            table ? &drafting::Table::behind(*table) : nullptr,
            repeats_reply || random() % 2 ? &drafting::Memory::behind(memory) : nullptr};
        gather_candidates(history, sources,
                          random() % 2 ? drafting::Breadth::wide : drafting::Breadth::narrow, candidates);
        examples.add(candidates, token);
      }
      history.push(token);
    }
    take(memory.remember(request.prompt, request.output));
  }
}

/// A table never holds the text that it is sampled on. In fold 0 it has not even seen that kind of text. In
/// fold 1 a native one has a single follower, and in fold 2 it is small and complete, like a saved memory.
DraftTable table_for(const TrainingText& text, std::size_t fold, DraftTableFormat format, Kind kind) {
  if (fold == 2 && format == DraftTableFormat::native) return text.table_of(3, {.min_count = 1});
  return text.table_without(fold, {.format = format, .one_follower = fold == 1},
                            fold == 0 ? std::optional(kind) : std::nullopt);
}

Examples collect_examples(const Texts& texts, Format format, std::mt19937& random) {
  std::vector<const TrainingText*> usable;
  for (const TrainingText& text : texts) {
    if (!format || text.fits(*format)) usable.push_back(&text);
  }
  const std::size_t count = examples_per_kind / fitted_folds / usable.size();
  Examples examples;
  for (const TrainingText* text : usable) {
    for (std::size_t fold = 0; fold < fitted_folds; ++fold) {
      std::optional<DraftTable> table;
      for (const Kind kind : kinds) {
        if (format && (!table || (fold == 0 && kind != edit))) table = table_for(*text, fold, *format, kind);
        sample(text->requests(fold, kind, random), table, text->vocab_size(), count, random, examples);
      }
    }
  }
  return examples;
}

void print_weights(std::string_view name, const drafting::MixerWeights& weights) {
  const auto values = std::bit_cast<std::array<float, drafting::mixer_weight_count>>(weights);
  print(formatted("inline constexpr MixerWeights {} = from_thousandths({{\n", name));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const bool last = (i + 1) % drafting::mixer_width == 0;
    print(formatted("{},{}", std::lround(values[i] * 1000), last ? "\n" : ""));
  }
  print("});\n\n");
}

void print_weights_header(const Texts& texts) {
  print(
      "#pragma once\n\n// Written by `bench_draft_fit weights`: a line for each row of `MixerWeights`.\n\n"
      "#include \"draft/blend/mixer.hpp\"\n\nnamespace llmcore::drafting {\n\n// clang-format off\n");
  const std::pair<std::string_view, Format> sets[] = {{"weights_without_table", std::nullopt},
                                                      {"weights_with_native_table", DraftTableFormat::native},
                                                      {"weights_with_ember_table", DraftTableFormat::ember}};
  for (const auto& [name, format] : sets) {
    std::mt19937 random(1);
    print_weights(name, fit_mixer(collect_examples(texts, format, random), random));
  }
  print("// clang-format on\n\n}  // namespace llmcore::drafting\n");
}

ReplayCounts replay_some(Drafter& drafter, const std::vector<Request>& requests) {
  ReplayCounts counts;
  for (const Request& request : requests) {
    if (counts.tokens < 40'000) counts += take(replay(drafter, request.prompt, request.output));
  }
  return counts;
}

void print_thetas(const TrainingText& text) {
  Drafter drafter = take(Drafter::create({.table = text.table_without(fitted_folds, {})}));
  print("theta  tokens per pass, waste: chat, prose, code, edit, all\n");
  for (const double theta : {0.02, 0.03, 0.04, 0.05, 0.08, 0.1, 0.12, 0.2}) {
    take(drafter.set_theta(theta));
    std::mt19937 random(1);
    double product = 1;
    double waste = 0;
    print(formatted("{:5.2f}", theta));
    for (const Kind kind : kinds) {
      const ReplayCounts counts = replay_some(drafter, text.requests(fitted_folds, kind, random));
      print(formatted("  {:.3f} {:.2f}", counts.tokens_per_pass(), counts.waste()));
      product *= counts.tokens_per_pass();
      waste += counts.waste();
    }
    print(formatted("  {:.3f} {:.2f}\n", std::pow(product, 1.0 / kinds.size()), waste / kinds.size()));
  }
}

void run(std::span<char*> arguments) {
  const std::string_view task = arguments.size() == 3 ? arguments[1] : "";
  if (task != "weights" && task != "thetas") {
    fail(ErrorCode::invalid_argument, "usage: bench_draft_fit weights|thetas CORPUS_FOLDER");
  }
  const Texts texts = TrainingText::read_all(arguments[2]);
  task == "weights" ? print_weights_header(texts) : print_thetas(texts.front());
}

}  // namespace
}  // namespace llmcore::fit

int main(int argc, char** argv) {
  const auto result = llmcore::guarded({}, [&] { llmcore::fit::run({argv, argv + argc}); });
  if (!result) std::fprintf(stderr, "%s\n", result.error().message.c_str());
  return result ? 0 : 1;
}
