#include <algorithm>
#include <chrono>
#include <optional>

#include "base/error.hpp"
#include "draft_support.hpp"
#include "io/json.hpp"
#include "sentence_models.hpp"
#include "support/console.hpp"
#include "support/ids.hpp"
#include "support/options.hpp"
#include "text_ids.hpp"
#include "token_generator.hpp"
#include "tokenizer/model_tokenizer.hpp"
#include "tokenizer/terminal_text.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t default_count = 64;
constexpr double max_temperature = 1000;

GeneratorOptions generator_options(const Arguments& arguments) {
  GeneratorOptions options{.count = arguments.integer("-n").value_or(default_count),
                           .temperature = arguments.number("--temperature", 0, max_temperature).value_or(0),
                           .seed = arguments.integer("--seed").value_or(std::random_device()()),
                           .sizes_drafts = !arguments.has("-k") && !arguments.has("--theta")};
  if (arguments.has("--draft") || arguments.has("--table"))
    options.drafter = drafter_options(arguments, true);
  for (const Option& option : {mode_option, k_option, theta_option}) {
    if (!options.drafter && arguments.has(option.names))
      wrong_usage("{} needs --draft or --table", option.names);
  }
  return options;
}

/// Ids need none, so for them one that cannot be used is only noted.
std::optional<Tokenizer> generation_tokenizer(const Arguments& arguments, const TensorFile& file) {
  if (arguments.has("--prompt")) return tokenizer_of(file);
  const auto tokenizer =
      guarded("", [&] { return has_tokenizer(file) ? std::optional(tokenizer_of(file)) : std::nullopt; });
  if (tokenizer) return *tokenizer;
  note(formatted("llmcore: printing ids instead of text: {}", tokenizer.error().message));
  return std::nullopt;
}

std::vector<std::int32_t> read_prompt(const Arguments& arguments, const std::optional<Tokenizer>& tokenizer) {
  if (const auto text = arguments.text("--prompt")) {
    auto ids = within("--prompt", [&] { return prompt_ids(*tokenizer, *text, arguments.has("--special")); });
    note_lost_bytes(*tokenizer);
    return ids;
  }
  return within("--ids", [&] {
    std::vector<std::int32_t> ids = parse_ids(arguments.required("--ids"));
    if (ids.empty()) fail(ErrorCode::invalid_argument, "expected at least one id");
    return ids;
  });
}

void require_fit(const SentenceModel& model, std::span<const std::int32_t> prompt,
                 const GeneratorOptions& options) {
  const std::size_t vocabulary = model.config().vocab_size;
  for (const std::int32_t id : prompt) {
    if (id >= 0 && static_cast<std::size_t>(id) < vocabulary) continue;
    fail(ErrorCode::invalid_argument, "the prompt's id {} is out of range: expected 0 to {}", id,
         vocabulary - 1);
  }
  if (prompt.size() > model.context_length()) {
    fail(ErrorCode::invalid_argument, "the prompt takes {} positions, but the model's window has {}",
         prompt.size(), model.context_length());
  }
  if (options.drafter && options.drafter->table && options.drafter->table->vocab_size() != vocabulary) {
    fail(ErrorCode::invalid_argument, "the table's vocabulary has {} ids, but the model's has {}",
         options.drafter->table->vocab_size(), vocabulary);
  }
}

struct GenerationTimes {
  double seconds = 0;
  /// Of the first pass, which reads the prompt.
  double prompt_seconds = 0;
  std::size_t later_tokens = 0;

  double tokens_per_second() const { return static_cast<double>(later_tokens) / (seconds - prompt_seconds); }
};

GenerationTimes run_to_end(TokenGenerator& generator,
                           const std::function<void(std::span<const std::int32_t>)>& use) {
  GenerationTimes times;
  const auto start = std::chrono::steady_clock::now();
  while (!generator.is_done()) {
    const std::span<const std::int32_t> ids = generator.step();
    use(ids);
    times.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (generator.passes() == 1) {
      times.prompt_seconds = times.seconds;
    } else {
      times.later_tokens += ids.size();
    }
  }
  return times;
}

std::string text_of_ids(const std::optional<Tokenizer>& tokenizer, std::span<const std::int32_t> ids) {
  std::string text;
  for (const std::int32_t id : ids) text += tokenizer ? tokenizer->text_of(id) : "";
  return text;
}

int run_generate(const Arguments& arguments) {
  if (arguments.has("--prompt") == arguments.has("--ids")) wrong_usage("expected either --prompt or --ids");
  arguments.forbid_together("--ids", "--special");
  const TensorFile file = open_model(arguments);
  GeneratorOptions options = generator_options(arguments);
  const std::optional<Tokenizer> tokenizer = generation_tokenizer(arguments, file);
  const std::vector<std::int32_t> prompt = read_prompt(arguments, tokenizer);
  options.end_ids =
      tokenizer ? std::vector(tokenizer->end_ids().begin(), tokenizer->end_ids().end()) : end_ids_of(file);
  const SentenceModel model = take(SentenceModel::load(file, model_options(arguments)));
  require_fit(model, prompt, options);
  const std::size_t room = model.context_length() - prompt.size();
  const std::string_view limit = options.count > room ? "window" : "count";
  options.count = std::min(options.count, room);

  const bool json = arguments.has("--json");
  TokenGenerator generator(model, prompt, options);
  TerminalText terminal;
  Progress progress("Generating");
  const GenerationTimes times = run_to_end(generator, [&](std::span<const std::int32_t> ids) {
    if (json || !tokenizer) return progress.update(generator.generated().size(), options.count);
    print_part(terminal.feed(text_of_ids(tokenizer, ids)));
    flush_output();
  });

  const std::span<const std::int32_t> ids = generator.generated();
  if (json) {
    JsonValue object{{"text", text_of_ids(tokenizer, ids)},
                     {"ids", ids},
                     {"passes", generator.passes()},
                     {"drafted", generator.drafted()},
                     {"stop", generator.met_end() ? "end" : limit},
                     {"prompt_tokens", prompt.size()},
                     {"seconds", times.seconds},
                     {"tokens_per_second", times.tokens_per_second()}};
    if (options.temperature > 0) object["seed"] = options.seed;
    print(json_text(object));
    return 0;
  }
  print(tokenizer ? "" : json_text(ids));
  flush_output();
  std::string summary =
      formatted("{} tokens in {} passes, {:.3f} s", ids.size(), generator.passes(), times.seconds);
  if (times.later_tokens > 0) {
    summary += formatted(": {:.1f} tokens a second, after {:.3f} s for the prompt's {}",
                         times.tokens_per_second(), times.prompt_seconds, prompt.size());
  }
  if (options.temperature > 0) summary += formatted("; seed {}", options.seed);
  if (!generator.met_end() && limit == "window") summary += "; the model's window is full";
  note(summary);
  return 0;
}

const Registration generate_command({
    .name = "generate",
    .summary = "Continue a prompt, with or without speculation",
    .usage = "[--model MODEL] (--prompt TEXT | --ids LIST) [-n COUNT] [--draft | --table TABLE] [options]",
    .details =
        "It prints the new text as it comes, and stops at the model's end token or when its window is full.\n"
        "Drafts are sized to what a pass costs on this machine, unless -k or --theta is given. On the CPU\n"
        "they change the speed and nothing else.",
    .example = R"(llmcore generate --prompt "I would like " -n 30 --draft)",
    .options = {model_option,
                {"--prompt", "TEXT", "The text to continue, after the start token if the model has one"},
                special_option,
                {"--ids", "LIST", "The ids to continue, as given"},
                {"-n", "COUNT", "The most tokens to generate (default: 64)"},
                {"--temperature", "T", "Sample at this temperature (default: 0, the likeliest token)"},
                {"--seed", "N", "For sampling (default: a new one, which is reported)"},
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
