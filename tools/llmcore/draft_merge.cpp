#include "base/error.hpp"
#include "draft_support.hpp"
#include "llmcore/draft/merge.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

int run_draft_merge(const Arguments& arguments) {
  const std::size_t orders = arguments.integer("--orders", 1).value_or(max_draft_orders);
  const auto output = output_path(arguments, arguments.operands());
  if (!output) wrong_usage("-o is required: the table to write");

  std::vector<DraftTable> tables;
  std::vector<std::string> names;
  for (const std::string& path : arguments.operands()) {
    tables.push_back(load_draft_table(path));
    names.push_back(input_name(path));
  }
  TableOutput merged(*output);
  {
    Progress progress("Merging");
    take(merge_draft_tables(tables, merged.sink(),
                            {.orders = orders,
                             .add_counts = arguments.has("--add-counts"),
                             .progress = shown_on(progress),
                             .names = names}));
  }
  merged.commit(arguments, tables.size(), "tables");
  return 0;
}

const Registration draft_merge_command({
    .name = "draft merge",
    .summary = "Merge draft tables of one format and vocabulary",
    .usage = "TABLE... -o TABLE [options]",
    .details = "A context that several tables hold keeps the entry of the earliest.",
    .example =
        "llmcore draft merge tests/fixtures/draft/o4-unpruned.bin tests/fixtures/draft/o8.bin -o merged.bin",
    .least_operands = 1,
    .most_operands = any_number,
    .options = {output_option("The table to write"),
                {"--orders", "N", "Leave out contexts longer than N tokens"},
                {"--add-counts", "",
                 "Decide a shared context by the summed observations (native tables only)"},
                json_option},
    .run = run_draft_merge,
});

}  // namespace
}  // namespace llmcore::cli
