#include "draft_support.hpp"

#include <filesystem>
#include <limits>

#include "base/error.hpp"
#include "draft/table.hpp"
#include "io/system/file.hpp"
#include "support/options.hpp"

namespace llmcore::cli {
namespace {

/// As in a batch line, a negative limit asks for an empty draft.
std::size_t draft_limit(const Arguments& arguments) {
  const std::string text = arguments.text("-k").value_or("");
  if (text.starts_with('-') && parse_unsigned(text.substr(1))) return 0;
  return arguments.integer("-k", 0, max_draft_tokens).value_or(DrafterOptions{}.max_tokens);
}

}  // namespace

DraftTable load_draft_table(const std::string& path) {
  return load_draft_table(std::make_shared<InputBytes>(
      path, [](std::span<const std::byte> start) { drafting::format_of(start); }));
}

DraftTable load_draft_table(const std::shared_ptr<InputBytes>& input) {
  return within(input->name(), [&] { return drafting::Table::open(input->map(), input, 0); });
}

DrafterOptions drafter_options(const Arguments& arguments) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  DrafterOptions options{.max_tokens = draft_limit(arguments),
                         .theta = arguments.number("--theta", -infinity, infinity)};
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
  const bool native = table.format() == DraftTableFormat::native;
  std::vector<std::uint64_t> counts;
  for (std::size_t order = 1; order <= table.orders(); ++order) counts.push_back(table.entries(order));
  return {fact("format", drafting::name_of(table.format())),
          fact("magic", native ? drafting::native_magic : detail::ember_magic),
          fact("version", native ? drafting::native_version : 1),
          fact("vocab_size", table.vocab_size()),
          fact("orders", table.orders()),
          fact("entries", table.entries()),
          fact("entries_by_order", counts)};
}

void TableOutput::fill(const std::function<Result<void>(const std::string&)>& write) {
  const std::string alias = file_.alias();
  const Result<void> written = write(alias);
  if (written) return;
  Error error = written.error();
  if (const std::size_t at = error.message.find(alias); at != std::string::npos)
    error.message.replace(at, alias.size(), path_ == "-" ? "standard output" : path_);
  fail(std::move(error));
}

void TableOutput::commit(const Arguments& arguments, std::uint64_t count, std::string_view sources) {
  std::error_code unknown;
  const std::uint64_t size = std::filesystem::file_size(file_.alias(), unknown);
  const std::string summary =
      arguments.has("--json")
          ? JsonObject().add("output", path_).add(sources, count).text()
          : formatted("Wrote {}{} from {} {}", path_ == "-" ? "the table" : printable(path_),
                      unknown ? "" : formatted(" ({})", size_text(size)), count,
                      sources.substr(0, sources.size() - (count == 1 ? 1 : 0)));
  file_.commit(before_commit([&] { report(arguments, summary); }));
}

}  // namespace llmcore::cli
