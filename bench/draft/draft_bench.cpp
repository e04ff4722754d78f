// Drafting from a table, loading one and building one, each beside the plain method.

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "base/error.hpp"
#include "io/system/output_file.hpp"
#include "llmcore/draft/builder.hpp"
#include "llmcore/draft/replay.hpp"
#include "plain.hpp"
#include "support/contest.hpp"
#include "support/random_matrix.hpp"
#include "texts.hpp"

namespace llmcore::bench {
namespace {

using Tokens = std::span<const std::int32_t>;

constexpr std::size_t k = 8;

struct Shape {
  std::size_t orders;
  std::uint64_t min_count;
  std::uint64_t least_entries = 0;
};

constexpr Shape four_orders{4, 8};
constexpr Shape eight_orders{8, 8};
/// Every context of the training text, and more.
constexpr Shape large{8, 1, 10'000'000};

DraftBuilder fed_builder(DraftBuilderOptions options) {
  options.vocab_size = Texts::vocab_size;
  DraftBuilder builder = take(DraftBuilder::create(std::move(options)));
  take(builder.add(texts().train));
  return builder;
}

DraftBuilderOptions ember_options(Shape shape) {
  return {.format = DraftTableFormat::ember, .orders = shape.orders, .min_count = shape.min_count};
}

/// Where the training text gives too few entries, a stream of tokens drawn from it at random adds the rest.
DraftTable ember_table(Shape shape) {
  constexpr std::uint64_t new_contexts_per_token = 5;  // Those of orders 4 to 8, at least.
  const Tokens train = texts().train;
  DraftBuilder builder = fed_builder(ember_options(shape));
  test::Random random(1);
  while (true) {
    DraftTable table = take(builder.build());
    if (table.entries() >= shape.least_entries) return table;
    std::vector<std::int32_t> more((shape.least_entries - table.entries()) / new_contexts_per_token + 1000);
    for (std::int32_t& token : more) token = train[random.below(train.size())];
    take(builder.end_stream());
    take(builder.add(more));
  }
}

/// An EMBERDT1 file, removed with the object.
class TableFile {
 public:
  explicit TableFile(Shape shape)
      : path_(std::filesystem::temp_directory_path() / formatted("llmcore-bench-{}.table", ::getpid())) {
    OutputFile file(path_);
    file.write(ember_table(shape).bytes());
    file.commit();
  }
  TableFile(const TableFile&) = delete;
  TableFile& operator=(const TableFile&) = delete;
  ~TableFile() { ::unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// The histories that an engine would ask about, if `drafter` drafted the test text.
std::vector<Tokens> histories_seen_by(Drafter& drafter) {
  std::vector<Tokens> histories;
  for (const ReplayExchange& exchange : split_exchanges(texts().test, Texts::separator, false)) {
    const Tokens document = exchange.output;
    drafter.clear();
    for (std::size_t length = 1; length < document.size(); ++length) {
      take(drafter.append(document.first(length).subspan(drafter.history().size())));
      histories.push_back(document.first(length));
      const Draft draft = take(drafter.draft(document.size() - length - 1));
      for (auto node = draft.child(-1, document[length]); node; node = draft.child(*node, document[length]))
        ++length;
    }
  }
  return histories;
}

/// One run asks about every history, so that no cache or branch predictor can learn the answers.
Contender plain_drafts(std::shared_ptr<const PlainTable> table, const std::vector<Tokens>& histories) {
  return {.name = "plain",
          .run =
              [table, histories] {
                for (const Tokens history : histories)
                  benchmark::DoNotOptimize(table->draft(history, k, default_table_theta));
              },
          .repeats = static_cast<double>(histories.size())};
}

Contest next_contest(Shape shape) {
  const TableFile file(shape);
  const DraftTable table = take(DraftTable::open(file.path()));
  const auto plain = std::make_shared<const PlainTable>(file.path());
  Drafter drafter = take(Drafter::create({.table = table, .mode = DraftMode::table}));
  const std::vector<Tokens> histories = histories_seen_by(drafter);
  const auto run = [=] {
    std::array<std::int32_t, k> out;
    for (const Tokens history : histories) benchmark::DoNotOptimize(*table.draft(history, out));
  };
  const auto share_of_wrong_drafts = [=] {
    const auto differs = [&](Tokens history) {
      std::vector<std::int32_t> out(k);
      out.resize(take(table.draft(history, out)));
      return out != plain->draft(history, k, default_table_theta);
    };
    return static_cast<double>(std::count_if(histories.begin(), histories.end(), differs)) / histories.size();
  };
  return {.llmcore = {.run = run,
                      .error = share_of_wrong_drafts,
                      .repeats = static_cast<double>(histories.size())},
          .peers = {plain_drafts(plain, histories)},
          .figures = {{"entries", table.entries()}}};
}

/// A blend call with the default native table, and the append after it, against a plain call at 8 orders.
Contest blend_contest(DrafterOptions options) {
  options.table = take(fed_builder({}).build());
  const auto plain = std::make_shared<const PlainTable>(TableFile(eight_orders).path());
  const auto drafter = std::make_shared<Drafter>(take(Drafter::create(std::move(options))));
  const std::vector<Tokens> histories = histories_seen_by(*drafter);
  const auto run = [drafter] {
    for (const ReplayExchange& exchange : split_exchanges(texts().test, Texts::separator, false)) {
      take(replay(*drafter, {}, exchange.output));
    }
  };
  return {.llmcore = {.run = run, .repeats = static_cast<double>(histories.size())},
          .peers = {plain_drafts(plain, histories)}};
}

Contest load_contest() {
  const auto file = std::make_shared<const TableFile>(large);
  const auto load = [file] { return take(DraftTable::open(file->path())).entries(); };
  const auto load_plainly = [file] { return PlainTable(file->path()).entries(); };
  return {.llmcore = {.run = load, .error = [=] { return load() == load_plainly() ? 0 : 1; }},
          .peers = {{.name = "plain", .run = load_plainly}},
          .figures = {{"entries", load()}}};
}

/// On one thread. For a native table the plain builder makes the EMBERDT1 table of the same shape.
Contest build_contest(Shape shape, const DraftBuilderOptions& options) {
  const auto build = [options] { return take(fed_builder(options).build()); };
  const auto plain = [shape] {
    return build_plainly(texts().train, Texts::vocab_size, shape.orders, shape.min_count);
  };
  Contest contest{.llmcore = {.run = build},
                  .peers = {{.name = "plain", .run = plain}},
                  .items = static_cast<double>(texts().train.size()),
                  .least_turns = 3};
  if (options.format == DraftTableFormat::ember) {
    contest.llmcore.error = [=] { return as_text(build().bytes()) == plain() ? 0 : 1; };
  }
  return contest;
}

}  // namespace

void add_cases() {
  add_case("next/o4", [] { return next_contest(four_orders); });
  add_case("next/o8", [] { return next_contest(eight_orders); });
  add_case("next/large", [] { return next_contest(large); });
  add_case("next/blend", [] { return blend_contest({.max_tokens = k}); });
  add_case("next/tree", [] { return blend_contest({.max_tokens = 16, .theta = 0, .tree = true}); });
  add_case("load/large", load_contest);
  add_case("build", [] { return build_contest(four_orders, ember_options(four_orders)); });
  add_case("build/native", [] { return build_contest({6, 2}, {}); });
}

}  // namespace llmcore::bench
