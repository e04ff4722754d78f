#include <algorithm>

#include "base/error.hpp"
#include "draft_support.hpp"
#include "support/batch.hpp"
#include "support/ids.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

void print_draft_json(const Draft& draft, bool tree) {
  JsonValue object{{"draft", draft.tokens}, {"probabilities", draft.probabilities}};
  if (tree) object["parents"] = draft.parents;
  print(json_text(object));
}

void print_draft_table(const Draft& draft, bool tree) {
  if (draft.tokens.empty()) return print("No draft.");
  Table table =
      tree ? Table({{"index", Align::right},
                    {"parent", Align::right},
                    {"token", Align::right},
                    {"probability", Align::right},
                    {"cumulative", Align::right}})
           : Table({{"token", Align::right}, {"probability", Align::right}, {"cumulative", Align::right}});
  std::vector<double> products{1};  // Of the history, and then of each path.
  for (std::size_t i = 0; i < draft.tokens.size(); ++i) {
    products.push_back(products[static_cast<std::size_t>(draft.parents[i]) + 1] * draft.probabilities[i]);
    std::vector<std::string> cells{formatted("{}", draft.tokens[i]),
                                   formatted("{:.3f}", draft.probabilities[i]),
                                   formatted("{:.3f}", products.back())};
    if (tree) cells.insert(cells.begin(), {formatted("{}", i), formatted("{}", draft.parents[i])});
    table.add(std::move(cells));
  }
  table.print();
}

/// Ids alone do not describe a tree.
void print_ids(const Draft& draft, bool tree) {
  tree ? print_draft_json(draft, tree) : print(json_text(draft.tokens));
}

/// Answers one history after another. A program that drives `--batch -` sends ever longer histories of one
/// request, so the drafter keeps what a history shares with the one before.
class Server {
 public:
  explicit Server(DrafterOptions options)
      : largest_limit_(options.tree ? max_draft_tree_tokens : max_draft_tokens),
        default_limit_(
            std::exchange(options.max_tokens, largest_limit_).value_or(default_draft_tokens(options.mode))),
        drafter_(take(Drafter::create(std::move(options)))),
        default_theta_(drafter_.theta()) {}

  Draft answer(std::span<const std::int32_t> history) {
    return answer(history, default_limit_, default_theta_);
  }

  Draft answer(const Json& request) {
    const auto k = request.find("k");
    const auto theta = request.find("theta");
    const auto limit_in = [this](const Json& value) {
      return static_cast<std::size_t>(std::max<std::int64_t>(
          value.integer<std::int64_t>(INT64_MIN, static_cast<std::int64_t>(largest_limit_)), 0));
    };
    return answer(request["history"].integers<std::int32_t>(), k ? limit_in(*k) : default_limit_,
                  theta ? theta->number() : default_theta_);
  }

 private:
  Draft answer(std::span<const std::int32_t> history, std::size_t limit, double theta) {
    const std::span known = drafter_.history();
    const auto fresh = std::mismatch(history.begin(), history.end(), known.begin(), known.end()).first;
    drafter_.truncate(static_cast<std::size_t>(fresh - history.begin()));
    take(drafter_.append({fresh, history.end()}));
    take(drafter_.set_theta(theta));
    return take(drafter_.draft(limit));
  }

  std::size_t largest_limit_;
  std::size_t default_limit_;
  Drafter drafter_;
  double default_theta_;
};

std::vector<std::int32_t> stop_tokens(const Arguments& arguments) {
  const auto ids = guarded("--stop", [&] { return parse_ids(arguments.all("--stop")); });
  if (!ids) wrong_usage("{}", ids.error().message);
  return *ids;
}

/// A server runs for long, and someone may copy a new table over the file meanwhile.
DraftTable detached_from_file(const DraftTable& table) {
  const auto copy =
      std::make_shared<const std::vector<std::byte>>(table.bytes().begin(), table.bytes().end());
  return take(DraftTable::from_bytes(*copy, 0, copy));
}

int run_draft_next(const Arguments& arguments) {
  const bool batch = arguments.has("--batch");
  if (batch == !arguments.operands().empty()) wrong_usage("give either the ids of a history or --batch FILE");
  if (arguments.text("--batch") == "-" && arguments.text("--table") == "-") {
    wrong_usage("--table and --batch cannot both read standard input");
  }
  const bool tree = arguments.has("--tree");
  DrafterOptions options = drafter_options(arguments, tree);
  if (batch && options.table) options.table = detached_from_file(*options.table);
  options.stop_tokens = stop_tokens(arguments);
  Server server(std::move(options));
  const auto show = arguments.has("--json") ? print_draft_json : batch ? print_ids : print_draft_table;
  if (batch) {
    return serve_batch(arguments, {"history", "k", "theta"},
                       [&](const Json& request) { show(server.answer(request), tree); });
  }
  show(server.answer(parse_ids(arguments.operands())), tree);
  return 0;
}

const Registration draft_next_command({
    .name = "draft next",
    .summary = "Guess the tokens that follow a history",
    .usage = "[options] ID...\n[options] --batch FILE",
    .details = "A line of the batch is {\"history\": [...]}, optionally with its own \"k\" and \"theta\".",
    .example = "llmcore draft next 5 6 7 8 9 5 6 7",
    .most_operands = any_number,
    .options = {table_option,
                mode_option,
                k_option,
                theta_option,
                tree_option,
                {"--stop", "ID", "End a draft after this id; may be repeated", true},
                {"--batch", "FILE", "Answer each line of FILE"},
                json_option},
    .run = run_draft_next,
});

}  // namespace
}  // namespace llmcore::cli
