#pragma once

// fmt lives in a namespace of our own, so that a host may link any other version of it.
#define FMT_BEGIN_NAMESPACE \
  namespace fmt {           \
  inline namespace llmcore_private {
#define FMT_END_NAMESPACE \
  }                       \
  }
#define FMT_ASSERT(condition, message) static_cast<void>(condition)
#include <fmt/core.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace llmcore {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments);

/// A checked format's text. fmt 9 has only the conversion, which fmt 12 deprecates.
fmt::string_view format_text(const auto& format) {
  if constexpr (requires { format.get(); }) {
    return format.get();
  } else {
    return format;
  }
}

/// `fmt::format`, compiled once. Takes numbers, characters and strings.
template <typename... Args>
std::string formatted(fmt::format_string<Args...> format, Args&&... arguments) {
  return format_arguments(format_text(format), fmt::make_format_args(arguments...));
}

/// `text` made safe for a terminal: control characters and invalid UTF-8 become escapes such as `\x1b`.
std::string printable(std::string_view text);

/// A name from a file or a user, as messages show it: printable, in quotes, and cut short if very long.
/// An object rather than a function, so that a `std::string` argument does not find `std::quoted`.
inline constexpr struct Quoted { std::string operator()(std::string_view name) const; } quoted;

/// Compares without regard to the case of ASCII letters.
bool equal_ignoring_case(std::string_view a, std::string_view b);

/// `text` without ASCII white space at its ends.
std::string_view trimmed(std::string_view text);

/// The byte offset of the first invalid sequence, if there is one.
std::optional<std::size_t> find_invalid_utf8(std::string_view text);

/// Removes the first code point from `text`, which must be valid UTF-8 and not empty, and returns it.
char32_t pop_code_point(std::string_view& text);

void append_utf8(std::string& text, char32_t code_point);

/// The contents of a text file as UTF-8 without a byte-order mark. UTF-16 is recognised by its mark.
std::string decode_text_file(std::string contents);

/// The strings in `items`, with `separator` between them.
template <typename Strings>
std::string joined(const Strings& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text.append(before).append(item);
    before = separator;
  }
  return text;
}

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span<const char>(text));
}

}  // namespace llmcore
