#include "support/batch.hpp"

#include <algorithm>
#include <set>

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

/// Notes the keys that nothing reads, each once, because they may be misspelt.
class UnknownKeys {
 public:
  explicit UnknownKeys(std::initializer_list<std::string_view> known) : known_(known) {}

  void note_new(const Json& request, std::string_view place) {
    for (const auto& member : request.members()) {
      if (noted_.size() > most_noted) return;
      if (std::find(known_.begin(), known_.end(), member.first) != known_.end()) continue;
      const std::string key = quoted(member.first);
      if (!noted_.insert(key).second) continue;
      note(noted_.size() > most_noted
               ? formatted("{}: further unknown keys are ignored without a note", place)
               : formatted("{}: the key {} is ignored; the keys are {}", place, key, joined(known_)));
    }
  }

 private:
  /// Bounds the memory of a server whose client makes up keys.
  static constexpr std::size_t most_noted = 10'000;

  std::vector<std::string_view> known_;
  std::set<std::string> noted_;
};

}  // namespace

int serve_batch(const Arguments& arguments, std::initializer_list<std::string_view> keys,
                const std::function<void(const Json&)>& answer) {
  InputStream stream(arguments.required("--batch"));
  Progress progress("Reading the batch");
  UnknownKeys unknown_keys(keys);
  std::uint64_t number = 0;
  std::uint64_t bytes = 0;
  int status = 0;
  for_each_line(stream, [&](std::string_view line) {
    ++number;
    bytes += line.size() + 1;
    if (line.size() <= max_line_bytes && trimmed(line).empty()) return;
    const std::string place = formatted("{}, line {}", stream.name(), number);
    const auto served = guarded(place, [&] {
      if (line.size() > max_line_bytes)
        fail(ErrorCode::limit_exceeded, "over the limit of {} bytes", max_line_bytes);
      require_headerless(bytes_of(line));
      const Json request = Json::parse(line, line_limits);
      unknown_keys.note_new(request, place);
      answer(request);
    });
    if (!served) {
      const std::string& message = served.error().message;
      print(arguments.has("--json") ? json_text({{"error", message}})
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
