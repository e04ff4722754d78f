#include "support/batch.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "support/console.hpp"
#include "support/text_reader.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t max_line_bytes = std::size_t{64} << 20;
/// Only a line's length limits its numbers.
constexpr JsonLimits line_limits{.values = max_line_bytes, .compounds = std::size_t{1} << 22};

/// Calls `use` with each line. One that is too long arrives as soon as it has a byte more than the limit, and
/// its rest is skipped.
void for_each_line(InputStream& stream, const std::function<void(std::string_view)>& use) {
  TextReader reader(stream);
  const auto next_piece = [&] { return within(stream.name(), [&] { return reader.next_piece(); }); };
  std::string line;
  bool skipping = false;
  for (std::string_view piece = next_piece(); !piece.empty(); piece = next_piece()) {
    for (;;) {
      const std::size_t end = piece.find('\n');
      const bool line_ends = end != std::string_view::npos;
      if (!skipping) {
        // Pages that are never touched cost nothing, while growing by copies would double a long line.
        if (line.size() > max_line_bytes / 64) line.reserve(max_line_bytes + 1);
        line += piece.substr(0, std::min(end, max_line_bytes + 1 - line.size()));
        skipping = line.size() > max_line_bytes;
        if (skipping || line_ends) use(line);
      }
      if (!line_ends) break;
      skipping = false;
      line.clear();
      piece.remove_prefix(end + 1);
    }
  }
  if (!skipping) use(line);
}

}  // namespace

int serve_batch(const Arguments& arguments, const std::function<void(const Json&)>& answer) {
  InputStream stream(arguments.required("--batch"));
  Progress progress("Reading the batch");
  std::uint64_t number = 0;
  std::uint64_t bytes = 0;
  int status = 0;
  for_each_line(stream, [&](std::string_view line) {
    ++number;
    bytes += line.size() + 1;
    if (line.size() <= max_line_bytes && trimmed(line).empty()) return;
    const auto served = guarded(formatted("{}, line {}", stream.name(), number), [&] {
      if (line.size() > max_line_bytes)
        fail(ErrorCode::limit_exceeded, "over the limit of {} bytes", max_line_bytes);
      require_headerless(bytes_of(line));
      answer(Json::parse(line, line_limits));
    });
    if (!served) {
      const std::string& message = served.error().message;
      print(arguments.has("--json") ? JsonObject().add("error", message).text()
                                    : formatted("error: {}", printable(message)));
      note(formatted("llmcore: {}", message));
      status = 1;
    }
    flush_output();
    if (stream.size()) progress.update(bytes, *stream.size());
  });
  return status;
}

}  // namespace llmcore::cli
