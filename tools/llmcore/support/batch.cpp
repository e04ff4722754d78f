#include "support/batch.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "support/console.hpp"
#include "support/text_reader.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t max_line_bytes = std::size_t{64} << 20;

/// Calls `use` with each line. One that is too long arrives cut to a byte more than the limit.
void for_each_line(InputStream& stream, const std::function<void(std::string_view)>& use) {
  TextReader reader(stream);
  std::string line;
  for (std::string_view piece = reader.next_piece(); !piece.empty(); piece = reader.next_piece()) {
    for (;;) {
      const std::size_t end = piece.find('\n');
      line += piece.substr(0, std::min(end, max_line_bytes + 1 - line.size()));
      if (end == std::string_view::npos) break;
      use(line);
      line.clear();
      piece.remove_prefix(end + 1);
    }
  }
  use(line);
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
      answer(Json::parse(line));
    });
    if (!served) {
      const std::string& message = served.error().message;
      print(arguments.has("--json") ? JsonObject().add("error", message).text()
                                    : formatted("error: {}", message));
      note(formatted("llmcore: {}", message));
      status = 1;
    }
    flush_output();
    if (stream.size()) progress.update(bytes, *stream.size());
  });
  return status;
}

}  // namespace llmcore::cli
