#pragma once

// The JSON library lives in a namespace of our own, so that a host may link any other version of it.
#define NLOHMANN_JSON_NAMESPACE_BEGIN namespace nlohmann::inline llmcore_private {
#define NLOHMANN_JSON_NAMESPACE_END }
#define JSON_NO_IO
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace llmcore {

/// What is to be written. An object keeps its keys in the order given, and takes linear time to find one.
using JsonValue = nlohmann::ordered_json;
/// One line, in which no control character is raw. Invalid UTF-8 becomes U+FFFD, and NaN or infinity null.
std::string json_text(const JsonValue& value);

/// How much a document may hold. Parsed, a number takes 16 bytes and anything else about 100.
struct JsonLimits {
  std::size_t values = std::size_t{1} << 21;
  std::size_t compounds = std::size_t{1} << 17;  ///< Strings, keys, lists and objects.
};

/// A value in a parsed document, which it keeps alive. Asking for what is not there fails with
/// `invalid_data` and the value's path, as in "element.low.digits[1].radix: expected an integer, got null".
struct Json {
  using Node = nlohmann::json;
  using UseMember = std::function<void(const std::string& key, const Json& value)>;
  /// Refuses repeated keys, and stops at the first value beyond `limits`. With `use`, it hands over each
  /// member of the outermost object and keeps none, and the limits hold for each.
  static Json parse(std::string_view text, JsonLimits limits = {}, const UseMember& use = {});

  std::string text() const { return node->dump(); }
  bool boolean() const { return as(node->is_boolean(), "true or false").get<bool>(); }
  double number() const { return as(node->is_number(), "a number").get<double>(); }
  const std::string& string() const { return as(node->is_string(), "text").get_ref<const std::string&>(); }
  /// A whole number from `least` to `most`. `4.0` counts as one.
  template <std::integral T>
  T integer(T least = std::numeric_limits<T>::min(), T most = std::numeric_limits<T>::max()) const {
    const auto fits = [&](auto n) { return !std::cmp_less(n, least) && !std::cmp_greater(n, most); };
    const bool is_exact = node->is_number() && std::abs(number()) < 0x1p53 && std::fmod(number(), 1) == 0;
    if (node->is_number_unsigned() && fits(node->get<std::uint64_t>())) return *node;
    if ((is_exact || node->type() == Node::value_t::number_integer) && fits(node->get<std::int64_t>()))
      return *node;
    return as(false, formatted("an integer from {} to {}", least, most));
  }

  std::size_t size() const { return as(node->is_array(), "a list").size(); }
  Json at(std::size_t index) const { return {root, &as(index < size(), "a longer list")[index]}; }
  std::vector<Json> items() const {
    std::vector<Json> items;
    for (const Node& item : as(node->is_array(), "a list")) items.push_back({root, &item});
    return items;
  }
  template <std::integral T>
  std::vector<T> integers(auto... least_and_most) const {
    for (std::size_t i = 0; i < size(); ++i) at(i).integer<T>(least_and_most...);
    return node->get<std::vector<T>>();
  }

  /// The member `key`, which must be there; or unless it is missing or null; or all, sorted by key.
  Json operator[](std::string_view key) const {
    if (!object().contains(key)) refuse(formatted("the key {} is missing", quoted(key)));
    return {root, &node->at(key)};
  }
  std::optional<Json> find(std::string_view key) const {
    return object().contains(key) && !node->at(key).is_null() ? std::optional((*this)[key]) : std::nullopt;
  }
  std::vector<std::pair<std::string, Json>> members() const {
    std::vector<std::pair<std::string, Json>> members;
    for (const auto& member : object().items())
      members.emplace_back(member.key(), Json{root, &member.value()});
    return members;
  }

  /// Fails with this value's path and `problem`.
  [[noreturn]] void refuse(std::string_view problem) const;
  /// The library's value. Fails unless it `matches` what is `expected`.
  const Node& as(bool matches, std::string_view expected) const;
  const Node& object() const { return as(node->is_object(), "an object"); }

  std::shared_ptr<const Node> root;
  const Node* node = root.get();
};

/// Parses a text file of at most `max_bytes`, and passes it to `use`. Every error names the file. Python's
/// `NaN`, `Infinity` and `-Infinity` become strings, so they fail only where a number is asked for.
void read_json_file(const std::string& path, std::uint64_t max_bytes,
                    const std::function<void(const Json&)>& use, JsonLimits limits = {});

}  // namespace llmcore
