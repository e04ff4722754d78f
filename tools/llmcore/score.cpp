#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/scorer/scorer.hpp"
#include "sentence_models.hpp"
#include "support/batch.hpp"
#include "support/console.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "text_ids.hpp"
#include "tokenizer/model_tokenizer.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::cli {
namespace {

ScorerOptions scorer_options(const Arguments& arguments) {
  ScorerOptions options;
  if (arguments.has("--typing")) options.rules = ScoreRules::typing();
  options.rules.mean |= arguments.has("--mean");
  options.rules.keep_bos |= arguments.has("--keep-bos");
  options.rules.keep_text_start |= arguments.has("--keep-start");
  options.rules.empty_ranks_last |= arguments.has("--empty-last");
  options.memory_limit = arguments.size("--memory").value_or(options.memory_limit);
  return options;
}

using Ids = std::vector<std::int32_t>;

/// Scores requests and prints the replies.
class Service {
 public:
  Service(const Arguments& arguments, const ScorerOptions& options)
      : json_(arguments.has("--json")),
        per_character_(arguments.has("--per-character")),
        special_(arguments.has("--special")),
        empty_ranks_last_(options.rules.empty_ranks_last),
        kept_part_(options.rules.keep_text_start ? "first" : "last"),
        file_(open_model(arguments)),
        model_(take(SentenceModel::load(file_, model_options(arguments)))),
        scorer_(take(Scorer::create(model_, options))) {}

  void answer(std::string_view context, const std::vector<std::string>& texts) {
    if (!model_.has_vocabulary()) return answer_in_tokens(context, texts);
    const std::vector<double> scores = take(scorer_.score(context, texts));
    std::vector<Ids> ids;
    for (const std::string& text : texts) ids.push_back(take(model_.encode(text)));
    note_cuts(ids, "texts", "characters");
    reply(scores, count_unknown(ids), [&](std::size_t i) { return texts[i]; });
  }

  void answer(const Json& request) {
    if (!request.find("ids")) return answer_texts(request);
    if (request.find("texts")) request.refuse("expected either texts or ids, got both");
    const auto context = request["context_ids"].integers<std::int32_t>();
    std::vector<Ids> texts;
    for (const Json& text : request["ids"].items()) texts.push_back(text.integers<std::int32_t>());
    std::vector<double> scores(texts.size());
    take(scorer_.score_ids(context, texts, scores));
    note_cuts(texts, "ids", "ids");
    reply(scores, count_unknown(texts), [&](std::size_t i) { return json_text(texts[i]); });
  }

 private:
  void answer_texts(const Json& request) {
    if (request.find("context_ids")) request.refuse("context_ids goes with ids, which is missing");
    std::vector<std::string> texts;
    for (const Json& text : request["texts"].items()) texts.push_back(text.string());
    const auto context = request.find("context");
    answer(context ? context->string() : "", texts);
  }

  void answer_in_tokens(std::string_view context, const std::vector<std::string>& texts) {
    if (!tokenizer_) tokenizer_ = tokenizer_of(file_);
    const std::uint64_t lost = tokenizer_->lost_bytes();
    // A space belongs to the token of the word after it.
    const std::string_view words = find_invalid_utf8(context) ? context : without_trailing_space(context);
    const std::string space(context.substr(words.size()));
    Ids lead_in = within("context", [&] { return prompt_ids(*tokenizer_, words, special_); });
    std::vector<Ids> ids;
    std::size_t room = model_.context_length();
    for (const std::string& text : texts) {
      within(formatted("texts[{}]", ids.size()), [&] {
        const std::string whole = text.empty() && empty_ranks_last_ ? text : space + text;
        ids.push_back(tokenizer_->encode(whole, {.special = special_, .continues = !words.empty()}));
        if (ids.back().size() >= model_.context_length()) {
          fail(ErrorCode::invalid_argument,
               "its {} tokens do not fit the model's window, which has room for {}", ids.back().size(),
               model_.context_length() - 1);
        }
      });
      room = std::min(room, model_.context_length() - ids.back().size());
    }
    if (tokenizer_->wants_start() && lead_in.size() > room)
      lead_in.erase(lead_in.begin() + 1, lead_in.end() - static_cast<std::ptrdiff_t>(room - 1));
    std::vector<double> scores(texts.size());
    take(scorer_.score_ids(lead_in, ids, scores));
    note_lost_bytes(*tokenizer_, lost);
    reply(scores, {}, [&](std::size_t i) { return texts[i]; });
  }

  void note_cuts(const std::vector<Ids>& texts, std::string_view list, std::string_view units) const {
    const std::size_t room = model_.context_length() - 1;
    const auto is_cut = [&](const Ids& text) { return text.size() > room; };
    const auto first = std::find_if(texts.begin(), texts.end(), is_cut);
    if (first == texts.end()) return;
    const auto others = std::count_if(first + 1, texts.end(), is_cut);
    note(formatted("llmcore: {}[{}] {} cut to the model's window: only the {} {} {} count", list,
                   first - texts.begin(), others > 0 ? formatted("and {} more were", others) : "was",
                   kept_part_, room, units));
  }

  /// For each text. Empty if the model has no characters.
  std::vector<std::ptrdiff_t> count_unknown(const std::vector<Ids>& texts) const {
    if (!model_.has_vocabulary()) return {};
    std::vector<std::ptrdiff_t> counts;
    for (const Ids& text : texts)
      counts.push_back(std::count(text.begin(), text.end(), SentenceModel::unknown_id));
    return counts;
  }

  template <typename Label>
  void reply(const std::vector<double>& scores, const std::vector<std::ptrdiff_t>& unknown,
             const Label& label_of) {
    if (json_) return print_json(scores, unknown);
    std::vector<std::size_t> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return scores[a] > scores[b]; });

    std::vector<Column> columns{{"rank", Align::right}, {"score", Align::right}, {"text"}};
    const bool any_unknown =
        std::any_of(unknown.begin(), unknown.end(), [](auto count) { return count > 0; });
    if (any_unknown) columns.push_back({"unknown", Align::right});
    if (per_character_) columns.push_back({model_.has_vocabulary() ? "per character" : "per token"});
    Table table(columns);
    for (std::size_t rank = 0; rank < order.size(); ++rank) {
      const std::size_t i = order[rank];
      std::vector<std::string> cells{formatted("{}", rank + 1), formatted("{:.2f}", scores[i]), label_of(i)};
      if (any_unknown) cells.push_back(formatted("{}", unknown[i]));
      if (per_character_) cells.push_back(terms_text(i));
      table.add(std::move(cells));
    }
    if (std::exchange(has_replied_, true)) print("");
    table.print();
  }

  void print_json(const std::vector<double>& scores, const std::vector<std::ptrdiff_t>& unknown) const {
    JsonValue object{{"scores", scores}};
    if (model_.has_vocabulary()) object["unknown"] = unknown;
    if (per_character_) {
      std::vector<std::span<const float>> terms;
      for (std::size_t i = 0; i < scores.size(); ++i) terms.push_back(scorer_.log_probabilities(i));
      object["log_probabilities"] = terms;
    }
    print(json_text(object));
  }

  std::string terms_text(std::size_t text) const {
    std::vector<std::string> terms;
    for (const float term : scorer_.log_probabilities(text)) terms.push_back(formatted("{:.2f}", term));
    return joined(terms, " ");
  }

  bool json_;
  bool per_character_;
  bool special_;
  bool empty_ranks_last_;
  bool has_replied_ = false;
  std::string_view kept_part_;
  TensorFile file_;
  SentenceModel model_;
  Scorer scorer_;
  /// Read for the first text, so that ids work whatever kind it is.
  std::optional<Tokenizer> tokenizer_;
};

int run_score(const Arguments& arguments) {
  const bool batch = arguments.has("--batch");
  arguments.forbid_together("--batch", "--context");
  if (batch != arguments.operands().empty()) wrong_usage("expected either texts to score or --batch FILE");

  Service service(arguments, scorer_options(arguments));
  if (batch)
    return serve_batch(arguments, {"context", "texts", "context_ids", "ids"},
                       [&](const Json& request) { service.answer(request); });
  service.answer(arguments.text("--context").value_or(""), arguments.operands());
  return 0;
}

const Registration score_command({
    .name = "score",
    .summary = "Rank texts by their log-probability after a context",
    .usage = "[--model MODEL] [--context TEXT] TEXT... [options]\n"
             "[--model MODEL] --batch FILE [options]",
    .details =
        "A score is a sum of natural logarithms, one for each token or character: higher is likelier.\n"
        R"(A line of --batch is {"context": "...", "texts": [...]} or {"context_ids": [...], "ids": [[...], ...]}.)"
        "\nEach is answered at once, and reuses the work of the lines before it.",
    .example = R"(llmcore score --context "It is hard to " "recognize speech" "wreck a nice beach")",
    .most_operands = any_number,
    .options = {model_option,
                {"--context", "TEXT", "What comes before each text"},
                {"--batch", "FILE", "Requests, one JSON object a line; - is standard input"},
                {"--typing", "", "Trim a long context in steps, for reuse, and mark down unknown characters"},
                {"--mean", "", "Give the mean per token or character instead of the sum"},
                {"--keep-bos", "", "Keep <bos> before a context that has to be cut"},
                {"--keep-start", "", "Cut an overlong text to its start instead of its end"},
                {"--empty-last", "", "Score an empty text as -inf (null in JSON) instead of 0"},
                {"--per-character,--per-token", "", "Also give each term of the sum"},
                special_option,
                {"--memory", "SIZE", "Memory for cached positions (default: 5M, or what a call needs)"},
                backend_option,
                threads_option,
                precision_option,
                json_option},
    .run = run_score,
});

}  // namespace
}  // namespace llmcore::cli
