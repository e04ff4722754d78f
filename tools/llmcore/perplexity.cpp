#include <algorithm>

#include "base/error.hpp"
#include "divergence_chart.hpp"
#include "format_timing.hpp"
#include "io/json.hpp"
#include "io/system/output_file.hpp"
#include "io/system/path.hpp"
#include "llmcore/quant/encode.hpp"
#include "model_encoder.hpp"
#include "model_judge.hpp"
#include "sentence_models.hpp"
#include "support/console.hpp"
#include "support/ids.hpp"
#include "support/options.hpp"
#include "support/table.hpp"
#include "support/tensors.hpp"
#include "text_ids.hpp"
#include "tokenizer/model_tokenizer.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t default_window = 512;

/// A line of the results.
struct Contestant {
  std::string name{};
  double bits_per_weight = 0;
  /// These two are for a format.
  double share = 0;
  std::optional<double> product_seconds{};
  Verdict verdict{};
};

/// The reference, if there is one, comes first.
struct Contest {
  std::vector<SentenceModel> models{};
  std::vector<Contestant> contestants{};

  void add_stored(const TensorFile& file, const std::string& path, const SentenceModelOptions& options) {
    double values = 0, bytes = 0;
    for (const StoredTensor& tensor : file.tensors()) {
      if (tensor.shape.size() < 2) continue;
      values += static_cast<double>(tensor.rows * tensor.columns);
      bytes += static_cast<double>(tensor.size);
    }
    // A final dot drops to a final separator, whether or not the path had one.
    const std::string name = file_name_of(parent_of(normal_path(path_in(os::absolute_path(path), "."))));
    models.push_back(take(SentenceModel::load(file, options)));
    contestants.push_back({name, 8 * bytes / values});
  }
};

/// Every file that is read, of which only one can be standard input.
std::vector<std::string> perplexity_inputs(const Arguments& arguments) {
  std::vector<std::string> paths = model_paths(arguments.operands()[0]);
  if (const auto reference = arguments.text("--reference")) {
    for (const std::string& path : model_paths(*reference)) paths.push_back(path);
  }
  for (const char* option : {"--text", "--tokens", "--imatrix", "--format"}) {
    for (const std::string& path : arguments.all(option)) paths.push_back(path);
  }
  return paths;
}

void check_perplexity_usage(const Arguments& arguments) {
  if (arguments.has("--text") == arguments.has("--tokens")) wrong_usage("expected either --text or --tokens");
  arguments.forbid_together("--tokens", "--special");
  if (arguments.has("--imatrix") && !arguments.has("--format")) wrong_usage("--imatrix needs --format");
  if (arguments.has("--chart") && !arguments.has("--format") && !arguments.has("--reference"))
    wrong_usage("--chart needs --format or --reference");
  if (arguments.text("--chart") == "-")
    wrong_usage("--chart needs a file, since the results go to standard output");
  const std::vector<std::string> inputs = perplexity_inputs(arguments);
  if (std::count(inputs.begin(), inputs.end(), "-") > 1) wrong_usage("only one input can be standard input");
  for (const std::string& input : arguments.has("--chart") ? inputs : std::vector<std::string>()) {
    if (is_same_file(arguments.required("--chart"), input == "-" ? "/dev/stdin" : input))
      fail(ErrorCode::invalid_argument, "the chart would replace the input {}", quoted(input));
  }
}

/// Ids without a token are passed over, since the kinds of file pad a vocabulary differently.
void require_same_tokens(const TensorFile& model, const TensorFile& reference) {
  const auto ours = guarded("", [&] { return tokenizer_of(model); });
  const auto theirs = guarded("", [&] { return tokenizer_of(reference); });
  for (std::int32_t id = 0; ours && theirs && static_cast<std::size_t>(id) < ours->vocab_size(); ++id) {
    const std::string_view a = ours->text_of(id), b = theirs->text_of(id);
    if (a == b || a.empty() || b.empty()) continue;
    fail(ErrorCode::invalid_argument,
         "the reference has another vocabulary: id {} is {} in it, but {} in the model", id, quoted(b),
         quoted(a));
  }
}

std::size_t window_for(std::optional<std::size_t> asked, std::span<const SentenceModel> models) {
  std::size_t most = SIZE_MAX;
  for (const SentenceModel& model : models) most = std::min(most, model.context_length());
  if (asked > most)
    fail(ErrorCode::invalid_argument, "--window {} is more than the model's window of {}", *asked, most);
  if (!asked && most < default_window)
    note(formatted("llmcore: windows have {} ids, which is all that the model takes", most));
  return asked.value_or(std::min(most, default_window));
}

Contest load_contest(const Arguments& arguments, const TensorFile& file) {
  std::vector<Format> formats;
  for (const std::string& name : arguments.all("--format"))
    take(scale_range(formats.emplace_back(load_format(name))));
  std::optional<ImportanceFile> importances;
  if (const auto path = arguments.text("--imatrix")) importances.emplace(*path);
  const SentenceModelOptions options = model_options(arguments);

  Contest contest;
  if (const auto path = arguments.text("--reference")) {
    const TensorFile reference = take(TensorFile::open(*path));
    require_same_tokens(file, reference);
    contest.add_stored(reference, *path, options);
  }
  if (formats.empty() || contest.models.empty()) contest.add_stored(file, arguments.operands()[0], options);
  ModelEncoder encoder(file, formats, importances ? &*importances : nullptr, make_executor(arguments));
  for (const Format& format : formats) {
    if (importances && !format.layout())
      note(formatted("llmcore: {} is only rounded, so importances do not change it", format.name()));
    const ModelEncoder::Encoded encoded = encoder.load(format, options);
    contest.models.push_back(encoded.model);
    contest.contestants.push_back({std::string(format.name()), encoded.bits_per_weight, encoded.share,
                                   time_one_product(*options.backend, format, options.precision)});
  }
  for (const std::string& remark : encoder.remarks()) note(formatted("llmcore: {}", remark));
  const std::size_t theirs = contest.models.front().config().vocab_size,
                    ours = contest.models.back().config().vocab_size;
  if (theirs != ours)
    fail(ErrorCode::invalid_argument, "the reference has another vocabulary: {} ids, but the model has {}",
         theirs, ours);
  return contest;
}

/// `window` holds any ids that come before those of the reader.
void judge_all(auto& reader, std::vector<std::int32_t> window, std::size_t length, ModelJudge& judge) {
  Progress progress("Scoring");
  double ids_read = 0, ids_done = 0;
  const auto add_window = [&] {
    judge.add_window(window, [&](std::size_t count) {
      ids_done += static_cast<double>(count);
      const double bytes_done = static_cast<double>(reader.bytes_read()) * std::min(ids_done / ids_read, 1.0);
      progress.update(static_cast<std::uint64_t>(reader.total_bytes() ? bytes_done : ids_done),
                      reader.total_bytes());
    });
    window.clear();
  };
  for (auto piece = reader.next_piece(); !piece.empty(); piece = reader.next_piece()) {
    if (ids_read == 0 && !window.empty() && window[0] == piece[0])
      window.clear();  // The text has the start token.
    ids_read += static_cast<double>(piece.size());
    for (const std::int32_t id : piece) {
      window.push_back(id);
      if (window.size() >= length) add_window();
    }
  }
  if (window.size() > 1) add_window();
  if (judge.verdicts()[0].tokens() == 0)
    fail(ErrorCode::invalid_data, "{}: there is nothing to score: it takes at least two tokens",
         printable(reader.name()));
}

void print_verdicts_as_json(std::span<const Contestant> contestants) {
  for (const Contestant& contestant : contestants.subspan(contestants.size() > 1 ? 1 : 0)) {
    const Verdict& verdict = contestant.verdict;
    JsonValue object;
    if (contestant.product_seconds) {
      object = {{"format", contestant.name},
                {"bits_per_weight", contestant.bits_per_weight},
                {"share", contestant.share},
                {"product_seconds", *contestant.product_seconds}};
    }
    object.update({{"tokens", verdict.tokens()}, {"perplexity", verdict.perplexity()}});
    if (contestants.size() > 1) {
      object.update({{"kl", verdict.kl()},
                     {"kl_error", verdict.kl_error()},
                     {"same_top", verdict.same_top()},
                     {"reference_perplexity", contestants[0].verdict.perplexity()}});
    }
    print(json_text(object));
  }
}

void print_verdicts(std::span<const Contestant> contestants) {
  constexpr Align right = Align::right;
  const bool has_formats = contestants.back().product_seconds.has_value();
  std::vector<Column> columns{
      {has_formats ? "format" : "model"}, {"bits/weight", right}, {"perplexity", right}};
  if (contestants.size() > 1)
    columns.insert(columns.end(), {{"KL", right}, {"KL error", right}, {"same top", right}});
  if (has_formats) columns.push_back({"product ms", right});
  Table table(columns);
  for (const Contestant& contestant : contestants) {
    const Verdict& verdict = contestant.verdict;
    const bool is_first = &contestant == &contestants[0];
    std::vector<std::string> cells{
        is_first && contestants.size() > 1 ? contestant.name + " (reference)" : contestant.name,
        formatted("{:.3f}", contestant.bits_per_weight), formatted("{:.4f}", verdict.perplexity())};
    if (!is_first) {
      cells.insert(cells.end(), {formatted("{:.6f}", verdict.kl()), formatted("{:.6f}", verdict.kl_error()),
                                 formatted("{:.2f}%", 100 * verdict.same_top())});
    }
    if (contestant.product_seconds) cells.push_back(formatted("{:.3f}", 1e3 * *contestant.product_seconds));
    table.add(std::move(cells));
  }
  table.print();
}

std::string conditions_of(const Contestant& last, std::size_t window) {
  return formatted(
      "{} tokens in windows of {}{}", last.verdict.tokens(), window,
      last.product_seconds ? formatted("; {:.1f}% of the weights are encoded", 100 * last.share) : "");
}

std::string chart_of(std::span<const Contestant> contestants, std::size_t window) {
  std::vector<ChartPoint> points;
  for (const Contestant& contestant : contestants.subspan(1))
    points.push_back({contestant.name, contestant.bits_per_weight, contestant.verdict.kl(),
                      contestant.verdict.kl_error()});
  return divergence_chart(points, formatted("Divergence from {}", contestants[0].name),
                          conditions_of(contestants.back(), window));
}

int run_perplexity(const Arguments& arguments) {
  const auto asked_window = arguments.integer("--window", 2, SentenceModelConfig::max_context_length);
  check_perplexity_usage(arguments);
  const TensorFile file = take(TensorFile::open(arguments.operands()[0]));
  // What can fail quickly comes before the models are loaded.
  std::optional<OutputFile> chart;
  if (const auto path = arguments.text("--chart")) chart.emplace(*path);
  std::optional<TextIdReader> text;
  std::vector<std::int32_t> start;
  if (const auto path = arguments.text("--text")) {
    const Tokenizer tokenizer = tokenizer_of(file);
    text.emplace(tokenizer, *path, arguments.has("--special"));
    if (tokenizer.wants_start()) start.push_back(*tokenizer.start_id());
  }

  Contest contest = load_contest(arguments, file);
  const std::size_t window = window_for(asked_window, contest.models);
  ModelJudge judge(contest.models, make_executor(arguments));
  if (text) {
    judge_all(*text, start, window, judge);
  } else {
    IdReader ids(arguments.required("--tokens"), {contest.models[0].config().vocab_size});
    judge_all(ids, {}, window, judge);
  }
  for (std::size_t i = 0; i < contest.models.size(); ++i)
    contest.contestants[i].verdict = judge.verdicts()[i];

  const auto print_results = [&] {
    if (arguments.has("--json")) return print_verdicts_as_json(contest.contestants);
    print_verdicts(contest.contestants);
    print(formatted("\n{}.", conditions_of(contest.contestants.back(), window)));
  };
  if (!chart) {
    print_results();
    return 0;
  }
  chart->write(chart_of(contest.contestants, window));
  chart->commit(before_commit(print_results));
  return 0;
}

const Registration perplexity_command({
    .name = "perplexity",
    .summary = "Judge a model, or formats for it, on a text",
    .usage = "MODEL (--text FILE | --tokens FILE) [--reference MODEL] [--format FORMAT]... [options]",
    .details = "The ids are cut into consecutive windows, and every id of a window but its first is scored.\n"
               "With a reference it adds the mean of KL(reference || model) in nats, its standard error, and "
               "how often\n"
               "the likeliest token is the same. Each --format encodes the matrices in memory: those whose "
               "rows fit every\n"
               "format. The reference is then the model as it is, and a product is 4096 x 4096 weights times "
               "one vector.",
    .example = "llmcore perplexity tests/fixtures/scorer/demo.safetensors --text tests/fixtures/README.md "
               "--format q4_0 --format q8_0",
    .least_operands = 1,
    .most_operands = 1,
    .options = {{"--text", "FILE", "The text; - is standard input"},
                special_option,
                {"--tokens", "FILE", "A file of ids instead"},
                {"--window", "N", "The ids in a window (default: 512)"},
                {"--reference", "MODEL", "Compare with another model of the same vocabulary"},
                {"--format", "FORMAT", "A name from `llmcore layout`, or a layout file", true},
                {"--imatrix", "FILE", "Weigh errors by an importance file from llama-imatrix"},
                {"--chart", "FILE", "Plot divergence against size, as SVG"},
                backend_option,
                threads_option,
                precision_option,
                json_option},
    .run = run_perplexity,
});

}  // namespace
}  // namespace llmcore::cli
