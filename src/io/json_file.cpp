#include <algorithm>

#include "base/error.hpp"
#include "io/file_kind.hpp"
#include "io/json.hpp"
#include "io/system/file.hpp"

namespace llmcore {
namespace {

std::string with_non_finite_quoted(std::string_view text) {
  std::string result;
  for (bool in_string = false; !text.empty();) {
    std::size_t length = in_string && text[0] == '\\' ? 2 : 1;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"})
      length = !in_string && text.starts_with(word) ? word.size() : length;
    in_string = in_string != (text[0] == '"');
    const std::string_view quote = length > 2 ? "\"" : "";
    result.append(quote).append(text.substr(0, length)).append(quote);
    text.remove_prefix(std::min(length, text.size()));
  }
  return result;
}

}  // namespace

void read_json_file(const std::string& path, std::uint64_t max_bytes,
                    const std::function<void(const Json&)>& use, JsonLimits limits) {
  const std::string text = with_non_finite_quoted(read_text_file(path, max_bytes));
  within(input_name(path), [&] {
    refuse_lookalike(bytes_of(text), FileKind::json);
    use(Json::parse(text, limits));
  });
}

}  // namespace llmcore
