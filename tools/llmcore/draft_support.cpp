#include "draft_support.hpp"

#include <limits>

#include "base/error.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

/// As in a batch line, a negative limit asks for an empty draft.
std::optional<std::size_t> draft_limit(const Arguments& arguments, bool tree) {
  const std::string text = arguments.text("-k").value_or("");
  if (text.starts_with('-') && parse_unsigned(text.substr(1))) return 0;
  return arguments.integer("-k", 0, tree ? max_draft_tree_tokens : max_draft_tokens);
}

}  // namespace

DraftTable load_draft_table(const std::string& path) {
  return load_draft_table(std::make_shared<InputBytes>(
      path, [](std::span<const std::byte> start) { take(DraftTable::format_of(start)); }));
}

DraftTable load_draft_table(const std::shared_ptr<InputBytes>& input) {
  // A table that maps its own file holds no descriptor, of which a merge could run out.
  if (input->can_be_reopened()) return take(DraftTable::open(input->name()));
  return within(input->name(), [&] { return take(DraftTable::from_bytes(input->map(), 0, input)); });
}

DrafterOptions drafter_options(const Arguments& arguments, bool tree) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  DrafterOptions options{.max_tokens = draft_limit(arguments, tree),
                         .theta = arguments.number("--theta", -infinity, infinity),
                         .tree = tree};
  options.mode = arguments
                     .choice<DraftMode>("--mode", {{"blend", DraftMode::blend},
                                                   {"table", DraftMode::table},
                                                   {"lookup", DraftMode::lookup},
                                                   {"fill", DraftMode::fill}})
                     .value_or(DraftMode::blend);
  if (const auto path = arguments.text("--table")) {
    options.table = load_draft_table(*path);
  } else if (options.mode == DraftMode::table || options.mode == DraftMode::fill) {
    wrong_usage("--mode {} needs --table", *arguments.text("--mode"));
  }
  return options;
}

std::vector<Fact> describe_draft_table(const DraftTable& table) {
  std::vector<std::uint64_t> counts;
  for (std::size_t order = 1; order <= table.orders(); ++order) counts.push_back(table.entries(order));
  return {fact("format", to_string(table.format())),
          fact("magic", as_text(table.bytes().first(8))),
          fact("version", table.version()),
          fact("vocab_size", table.vocab_size()),
          fact("orders", table.orders()),
          fact("entries", table.entries()),
          fact("entries_by_order", counts)};
}

DraftSink TableOutput::sink() {
  return [this](std::span<const std::byte> piece) {
    size_ += piece.size();
    return guarded({}, [&] { file_.write(piece); });
  };
}

void TableOutput::commit(const Arguments& arguments, std::uint64_t count, std::string_view sources) {
  const std::string summary =
      arguments.has("--json")
          ? json_text({{"output", path_}, {sources, count}})
          : formatted("Wrote {} ({}) from {} {}", path_ == "-" ? "the table" : printable(path_),
                      size_text(size_), count, sources.substr(0, sources.size() - (count == 1 ? 1 : 0)));
  file_.commit(before_commit([&] { report(arguments, summary); }));
}

}  // namespace llmcore::cli
