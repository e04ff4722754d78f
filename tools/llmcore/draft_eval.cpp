#include <algorithm>

#include "base/error.hpp"
#include "draft_support.hpp"
#include "llmcore/draft/replay.hpp"
#include "support/ids.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

ReplayCounts replay_all(DrafterOptions options, std::span<const ReplayExchange> exchanges) {
  Drafter drafter = take(Drafter::create(options));
  Progress progress("Replaying");
  ReplayCounts counts;
  for (std::size_t i = 0; i < exchanges.size(); ++i) {
    counts += take(replay(drafter, exchanges[i].prompt, exchanges[i].output));
    if (options.memory) take(options.memory->remember(exchanges[i].prompt, exchanges[i].output));
    progress.update(i + 1, exchanges.size());
  }
  return counts;
}

std::optional<DraftMemory> make_memory(const Arguments& arguments, const DrafterOptions& drafter) {
  if (!arguments.has("--remember")) {
    if (arguments.has("--memory")) wrong_usage("--memory needs --remember");
    return std::nullopt;
  }
  if (drafter.mode != DraftMode::blend) wrong_usage("--remember needs the mode blend");
  DraftMemoryOptions options{.vocab_size = drafter.table ? drafter.table->vocab_size() : INT32_MAX};
  options.memory_limit = arguments.size("--memory").value_or(options.memory_limit);
  return take(DraftMemory::create(options));
}

void print_json(const ReplayCounts& counts) {
  print(json_text({{"tokens", counts.tokens},
                   {"passes", counts.passes},
                   {"drafted", counts.drafted},
                   {"accepted", counts.accepted},
                   {"tokens_per_pass", counts.tokens_per_pass()},
                   {"waste", counts.waste()}}));
}

void print_table(const ReplayCounts& counts) {
  Table table({{"tokens", Align::right},
               {"passes", Align::right},
               {"drafted", Align::right},
               {"accepted", Align::right},
               {"tokens per pass", Align::right},
               {"waste", Align::right}});
  table.add({formatted("{}", counts.tokens), formatted("{}", counts.passes), formatted("{}", counts.drafted),
             formatted("{}", counts.accepted), formatted("{:.3f}", counts.tokens_per_pass()),
             formatted("{:.3f}", counts.waste())});
  table.print();
}

int run_draft_eval(const Arguments& arguments) {
  const auto given_separator = arguments.integer("--separator", 0, INT32_MAX);
  if (!given_separator) wrong_usage("--separator is required: the id that ends each document");
  const auto separator = static_cast<std::int32_t>(*given_separator);
  const std::string& path = arguments.operands().front();
  if (path == "-" && arguments.text("--table") == "-")
    wrong_usage("--table and STREAM cannot both read standard input");
  DrafterOptions options = drafter_options(arguments, arguments.has("--tree"));
  options.memory = make_memory(arguments, options);

  // An id beyond the table's vocabulary means another tokenizer, and figures without meaning.
  const auto& table = options.table;
  const IdRange range =
      table ? corpus_ids(table->vocab_size(), table->format()) : IdRange{std::size_t{1} << 31};
  const std::vector<std::int32_t> stream = read_ids(path, range);
  const std::string name = input_name(path);
  const auto exchanges = split_exchanges(stream, separator, arguments.has("--paired"));
  if (std::find(stream.begin(), stream.end(), separator) == stream.end()) {
    note(formatted("{}: the separator {} does not occur, so this is one document", printable(name),
                   separator));
  } else if (exchanges.back().output.empty()) {
    note(formatted("{}: the last prompt has no reply, and is not scored", printable(name)));
  }

  const ReplayCounts counts = replay_all(options, exchanges);
  arguments.has("--json") ? print_json(counts) : print_table(counts);
  return 0;
}

const Registration draft_eval_command({
    .name = "draft eval",
    .summary = "Measure what drafting would gain on a stream of documents",
    .usage = "STREAM --separator ID [options]",
    .details =
        "Each document is replayed as if a model had written it. Tokens per pass is 1 without a drafter.\n"
        "Waste is the number of rejected tokens for each token of output.",
    .example = "llmcore draft eval tests/fixtures/draft/replay.u16 --separator 50256 --table "
               "tests/fixtures/draft/o8.bin",
    .least_operands = 1,
    .most_operands = 1,
    .options = {{"--separator", "ID", "The id that ends each document"},
                {"--paired", "", "Documents are prompts and replies in turn; score only the replies"},
                table_option,
                mode_option,
                k_option,
                theta_option,
                tree_option,
                {"--remember", "", "Let each document draw on the ones before it"},
                {"--memory", "SIZE", "The size of that memory, at about 350 bytes a token (default: 64M)"},
                json_option},
    .run = run_draft_eval,
});

}  // namespace
}  // namespace llmcore::cli
