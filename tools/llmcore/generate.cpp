#include <algorithm>
#include <chrono>
#include <optional>

#include "base/error.hpp"
#include "draft_support.hpp"
#include "io/json.hpp"
#include "llmcore/scorer/scorer.hpp"
#include "sentence_models.hpp"
#include "support/console.hpp"
#include "support/ids.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t default_count = 64;

struct Generation {
  std::vector<std::int32_t> ids{};  ///< The new ones.
  std::size_t passes = 0;
};

std::vector<std::int32_t> read_prompt(const Arguments& arguments, const SentenceModel& model) {
  if (const auto text = arguments.text("--prompt")) {
    std::vector<std::int32_t> ids = within("--prompt", [&] { return take(model.encode(*text)); });
    ids.insert(ids.begin(), SentenceModel::bos_id);
    return ids;
  }
  return within("--ids", [&] {
    std::vector<std::int32_t> ids = parse_ids(arguments.required("--ids"));
    if (ids.empty()) fail(ErrorCode::invalid_argument, "expected at least one id");
    const std::size_t vocabulary = model.config().vocab_size;
    for (const std::int32_t id : ids) {
      if (id >= 0 && static_cast<std::size_t>(id) < vocabulary) continue;
      fail(ErrorCode::invalid_argument, "id {} is out of range: expected 0 to {}", id, vocabulary - 1);
    }
    return ids;
  });
}

std::optional<Drafter> make_drafter(const Arguments& arguments, const SentenceModel& model) {
  if (!arguments.has("--draft") && !arguments.has("--table")) {
    for (const Option& option : {mode_option, k_option, theta_option}) {
      if (arguments.has(option.names)) wrong_usage("{} needs --draft or --table", option.names);
    }
    return std::nullopt;
  }
  DrafterOptions options = drafter_options(arguments);
  const std::size_t vocabulary = model.config().vocab_size;
  if (options.table && options.table->vocab_size() != vocabulary) {
    fail(ErrorCode::invalid_argument, "{}: the table's vocabulary has {} ids, but the model's has {}",
         printable(arguments.required("--table")), options.table->vocab_size(), vocabulary);
  }
  return take(Drafter::create(std::move(options)));
}

/// Extends `ids` greedily until there are `length`. A pass verifies a whole draft: the model's choices count
/// up to and including the first that the draft missed, so they are those it would have made one at a time.
Generation generate(const SentenceModel& model, std::vector<std::int32_t> ids, std::size_t length,
                    std::optional<Drafter>& drafter) {
  Scorer scorer = take(Scorer::create(model));
  Progress progress("Generating");
  Generation generation;
  std::vector<std::int32_t> best;
  while (ids.size() < length) {
    const std::size_t known = ids.size();
    std::span<const std::int32_t> draft;
    if (drafter) {
      take(drafter->append(std::span(ids).subspan(drafter->history().size())));
      draft = take(drafter->draft(length - known - 1)).tokens;
    }
    ids.insert(ids.end(), draft.begin(), draft.end());
    best.resize(draft.size() + 1);
    take(scorer.best_next(ids, best));
    ++generation.passes;

    ids.resize(known);
    best.erase(std::mismatch(draft.begin(), draft.end(), best.begin()).second + 1, best.end());
    for (const std::int32_t id : best) {
      if (model.has_vocabulary() && id < SentenceModel::reserved_ids) return generation;
      ids.push_back(id);
      generation.ids.push_back(id);
    }
    progress.update(ids.size(), length);
  }
  return generation;
}

int run_generate(const Arguments& arguments) {
  if (arguments.has("--prompt") == arguments.has("--ids")) wrong_usage("expected either --prompt or --ids");
  const std::size_t count = arguments.integer("-n").value_or(default_count);
  const SentenceModel model = load_model(arguments);
  const std::vector<std::int32_t> prompt = read_prompt(arguments, model);
  if (prompt.size() > model.context_length()) {
    fail(ErrorCode::invalid_argument, "the prompt takes {} positions, but the model's window has {}",
         prompt.size(), model.context_length());
  }
  const std::size_t length = prompt.size() + std::min(count, model.context_length() - prompt.size());
  std::optional<Drafter> drafter = make_drafter(arguments, model);

  const auto start = std::chrono::steady_clock::now();
  const Generation generation = generate(model, prompt, length, drafter);
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  std::string text;
  for (const std::int32_t id : generation.ids) text += model.token(id);
  if (arguments.has("--json")) {
    JsonObject object;
    object.add("text", text).add("ids", generation.ids).add("passes", generation.passes);
    print(object.text());
  } else {
    print(model.has_vocabulary() ? printable(text) : json_text(generation.ids));
    note(formatted("{} tokens in {} passes, {:.3f} s", generation.ids.size(), generation.passes, seconds));
  }
  return 0;
}

const Registration generate_command({
    .name = "generate",
    .summary = "Continue a prompt greedily, with or without speculation",
    .usage = "[--model FILE] (--prompt TEXT | --ids LIST) [-n COUNT] [--draft | --table TABLE] [options]",
    .details =
        "It prints the new tokens only, and stops when they fill the model's window or, in a model with\n"
        "characters, before a reserved id. On the CPU, drafting changes the number of passes and nothing "
        "else.",
    .example = R"(llmcore generate --prompt "I would like " -n 30 --draft)",
    .options = {model_option,
                {"--prompt", "TEXT", "The text to continue, after <bos>"},
                {"--ids", "LIST", "The ids to continue, as given"},
                {"-n", "COUNT", "The most tokens to generate (default: 64)"},
                {"--draft", "", "Speculate from the text so far"},
                {"--table", "TABLE", "Speculate from a draft table as well"},
                mode_option,
                k_option,
                theta_option,
                backend_option,
                threads_option,
                precision_option,
                json_option},
    .run = run_generate,
});

}  // namespace
}  // namespace llmcore::cli
