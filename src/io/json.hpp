#pragma once

// Reading and writing JSON, so that only json.cpp has to compile the JSON library.

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "base/text.hpp"

namespace llmcore {

/// How much a document may hold. Parsed, a number takes 16 bytes and anything else about 100.
struct JsonLimits {
  std::size_t values = std::size_t{1} << 21;
  std::size_t compounds = std::size_t{1} << 17;  ///< Strings, keys, lists and objects.
};

/// A value in a parsed document, which it keeps alive. Asking for what is not there fails with
/// `invalid_data` and the value's path, as in "element.low.digits[1].radix: expected an integer, got null".
class Json {
 public:
  using UseMember = std::function<void(const std::string& key, const Json& value)>;

  /// Refuses repeated keys, and stops at the first value beyond `limits`. With `use`, it hands over each
  /// member of the outermost object and keeps none, and the limits hold for each.
  static Json parse(std::string_view text, JsonLimits limits = {}, const UseMember& use = {});

  bool is_null() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool boolean() const;
  double number() const;
  const std::string& string() const;
  /// A whole number from `least` to `most`. `4.0` counts as one.
  template <std::integral T>
  T integer(T least = std::numeric_limits<T>::min(), T most = std::numeric_limits<T>::max()) const {
    return static_cast<T>(integer_bits(least, most));
  }

  std::size_t size() const;
  Json at(std::size_t index) const;
  std::vector<Json> items() const;
  template <std::integral T>
  std::vector<T> integers(T least = std::numeric_limits<T>::min(),
                          T most = std::numeric_limits<T>::max()) const {
    std::vector<T> values(size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = at(i).integer<T>(least, most);
    return values;
  }

  /// The member `key`, which must be there; or unless it is missing or null; or all, sorted by key.
  Json operator[](std::string_view key) const;
  std::optional<Json> find(std::string_view key) const;
  std::vector<std::pair<std::string, Json>> members() const;
  /// Fails if the object has any other key.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  /// Fails with this value's path and `problem`.
  [[noreturn]] void refuse(std::string_view problem) const;
  /// The value as one line of JSON.
  std::string text() const;

 private:
  Json(std::shared_ptr<const void> root, const void* node) : root_(std::move(root)), node_(node) {}
  /// The library's value. Fails unless it `matches` what is `expected`.
  const auto& node(bool matches = true, std::string_view expected = {}) const;
  std::uint64_t integer_bits(std::int64_t least, std::uint64_t most) const;

  std::shared_ptr<const void> root_;
  const void* node_;
};

/// Parses a text file of at most `max_bytes`, and passes it to `use`. Every error names the file. Python's
/// `NaN`, `Infinity` and `-Infinity` become strings, so they fail only where a number is asked for.
void read_json_file(const std::string& path, std::uint64_t max_bytes,
                    const std::function<void(const Json&)>& use, JsonLimits limits = {});

/// A JSON string in which no control character is raw. Invalid UTF-8 becomes U+FFFD.
std::string json_string(std::string_view text);
/// The shortest digits that read back as exactly `value`, or null if it is not finite.
std::string json_number(double value);

/// One line of JSON for a number, boolean, string, `nullptr`, `JsonObject`, `Json`, or a range of those.
template <typename T>
std::string json_text(const T& value) {
  if constexpr (std::is_null_pointer_v<T>) {
    return "null";
  } else if constexpr (std::is_floating_point_v<T>) {
    return json_number(value);
  } else if constexpr (std::is_integral_v<T>) {
    return formatted("{}", value);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return json_string(value);
  } else if constexpr (requires { value.text(); }) {
    return value.text();
  } else {
    std::string items;
    for (const auto& item : value) items.append(items.empty() ? "" : ", ").append(json_text(item));
    return formatted("[{}]", items);
  }
}

/// Builds an object, keeping its keys in the order given.
class JsonObject {
 public:
  template <typename T>
  JsonObject& add(std::string_view key, const T& value) {
    return add_json(key, json_text(value));
  }

  /// A value that is JSON already.
  JsonObject& add_json(std::string_view key, std::string_view json) {
    members_ += formatted("{}{}: {}", members_.empty() ? "" : ", ", json_string(key), json);
    return *this;
  }

  std::string text() const { return formatted("{{{}}}", members_); }

 private:
  std::string members_;
};

}  // namespace llmcore
