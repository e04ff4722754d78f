#include "llmcore/draft/merge.hpp"

#include <algorithm>
#include <queue>
#include <tuple>
#include <vector>

#include "base/error.hpp"
#include "draft/build/entry_rule.hpp"
#include "draft/build/progress_meter.hpp"
#include "draft/build/table_writer.hpp"
#include "draft/table/table.hpp"

namespace llmcore {
namespace drafting {
namespace {

constexpr std::uint64_t merge_memory = std::uint64_t{32} << 20;
constexpr std::uint64_t entries_per_report = 1 << 16;

void check_mergeable(const DraftTable& first, const DraftTable& other) {
  if (other.format() != first.format()) {
    fail(ErrorCode::invalid_argument, "its format is {}, but that of the first table is {}",
         to_string(other.format()), to_string(first.format()));
  }
  if (other.vocab_size() != first.vocab_size()) {
    fail(ErrorCode::invalid_argument, "its vocabulary size is {}, but that of the first table is {}",
         other.vocab_size(), first.vocab_size());
  }
}

void check_inputs(std::span<const DraftTable> tables, const DraftMergeOptions& options) {
  constexpr ErrorCode wrong = ErrorCode::invalid_argument;
  if (tables.empty()) fail(wrong, "expected at least one table");
  if (options.orders == 0) fail(wrong, "expected at least 1 order, got 0");
  const DraftTable& first = tables.front();
  for (std::size_t i = 1; i < tables.size(); ++i) {
    const std::string name = i < options.names.size() ? options.names[i] : formatted("table {}", i + 1);
    within(name, [&] { check_mergeable(first, tables[i]); });
  }
  if (options.add_counts && first.format() == DraftTableFormat::ember) {
    fail(wrong, "adding counts needs native tables: the ember format does not store them");
  }
}

struct FullEntry {
  Entry entry;
  RunnersUp others;
};

/// The entry that the tables' entries for one key amount to. A token gets no credit from a table that left it
/// out. The earliest table wins a tie.
FullEntry with_counts_added(std::span<const FullEntry> same_key, std::vector<CountedToken>& votes) {
  votes.clear();
  std::uint64_t observations = 0;
  for (const FullEntry& each : same_key) {
    const auto vote = [&](std::uint32_t token, std::uint64_t confidence) {
      auto found = std::find_if(votes.begin(), votes.end(), [&](auto other) { return other.token == token; });
      (found == votes.end() ? votes.emplace_back(CountedToken{token, 0}) : *found).count +=
          confidence * each.entry.observations();
    };
    observations += each.entry.observations();
    vote(each.entry.token, each.entry.confidence());
    for (std::size_t i = 0; i < each.others.count; ++i)
      vote(each.others.tokens[i], each.others.confidences[i]);
  }
  if (observations == 0) return same_key.front();
  std::stable_sort(votes.begin(), votes.end(), [](auto a, auto b) { return a.count > b.count; });
  const std::uint64_t total = 255 * observations;
  return {Entry::of(same_key.front().entry.key, votes[0].token, confidence_of(votes[0].count, total),
                    observations),
          runners_up_of(votes, total)};
}

/// The next entry of one table.
struct Cursor {
  Entry entry;
  std::size_t table;
  std::size_t position;

  bool operator>(const Cursor& other) const {
    return std::tie(entry.key, table) > std::tie(other.entry.key, other.table);
  }
};

void merge_order(std::span<const DraftTable> tables, std::size_t order, bool add_counts,
                 TableContents& contents, ProgressMeter& progress) {
  std::priority_queue<Cursor, std::vector<Cursor>, std::greater<>> cursors;
  const auto move_to = [&](std::size_t table, std::size_t position) {
    if (position == tables[table].entries(order)) return;
    cursors.push({Table::behind(tables[table]).entry(order, position), table, position});
    if ((position + 1) % entries_per_report == 0) progress.advance(entries_per_report);
  };
  for (std::size_t table = 0; table < tables.size(); ++table) move_to(table, 0);
  std::vector<FullEntry> same_key;
  std::vector<CountedToken> votes;
  while (!cursors.empty()) {
    same_key.clear();
    for (const std::uint64_t key = cursors.top().entry.key;
         !cursors.empty() && cursors.top().entry.key == key;) {
      const Cursor taken = cursors.top();
      cursors.pop();
      const detail::OrderBlock& block = Table::behind(tables[taken.table]).layout().block(order);
      same_key.push_back({taken.entry, runners_up(block, taken.position)});
      move_to(taken.table, taken.position + 1);
    }
    const FullEntry merged =
        add_counts && same_key.size() > 1 ? with_counts_added(same_key, votes) : same_key.front();
    push_entry(contents.orders[order - 1], merged.entry, contents.with_runners_up ? &merged.others : nullptr);
  }
}

void merge(std::span<const DraftTable> tables, const ByteSink& sink, const DraftMergeOptions& options) {
  check_inputs(tables, options);
  std::size_t orders = 0;
  std::uint64_t entries = 0;
  bool with_runners_up = false;
  for (const DraftTable& table : tables) {
    with_runners_up = with_runners_up || table.version() > 1;
    orders = std::max(orders, std::min(table.orders(), options.orders));
    for (std::size_t order = 1; order <= orders; ++order) entries += table.entries(order);
  }
  ProgressMeter progress(options.progress, entries);
  TableContents contents(tables.front().format(), with_runners_up, tables.front().vocab_size(), orders,
                         merge_memory, "");
  for (std::size_t order = 1; order <= orders; ++order) {
    merge_order(tables, order, options.add_counts, contents, progress);
  }
  write_table(contents, sink);
  progress.finish();
}

}  // namespace
}  // namespace drafting

Result<void> merge_draft_tables(std::span<const DraftTable> tables, const std::string& path,
                                const DraftMergeOptions& options) {
  return guarded("merge draft tables", [&] {
    drafting::write_whole_file(
        path, [&](const drafting::ByteSink& sink) { drafting::merge(tables, sink, options); });
  });
}

Result<void> merge_draft_tables(std::span<const DraftTable> tables, const DraftSink& sink,
                                const DraftMergeOptions& options) {
  return guarded("merge draft tables", [&] { drafting::merge(tables, drafting::throwing(sink), options); });
}

}  // namespace llmcore
