#include "io/json.hpp"

// The JSON library lives in a namespace of our own, so that a host may link any other version of it.
#define NLOHMANN_JSON_NAMESPACE nlohmann::llmcore_private
#define NLOHMANN_JSON_NAMESPACE_BEGIN \
  namespace nlohmann {                \
  inline namespace llmcore_private {
#define NLOHMANN_JSON_NAMESPACE_END \
  }                                 \
  }
#define JSON_NO_IO
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace llmcore {
namespace {

using Node = nlohmann::json;

/// Applies the limits as the parser goes. The library's own callback would do, but takes quadratic time over
/// a list of objects.
struct LimitedTree {
  static constexpr std::size_t max_depth = 64;

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Node::binary_t&) { return false; }
  bool start_object(std::size_t) { return add(Node::object()); }
  bool start_array(std::size_t) { return add(Node::array()); }
  bool end_object() { return end_array(); }
  bool end_array() { return open.pop_back(), end_value(); }

  bool key(const std::string& name) {
    const auto [member, is_new] = open.back()->emplace(name, nullptr);
    if (!is_new) fail(ErrorCode::invalid_data, "the key {} appears twice", quoted(name));
    next = &*member;
    return count(used.compounds, limits.compounds, "strings, lists and objects");
  }

  static bool parse_error(std::size_t, const std::string&, const Node::exception& error) {
    const std::string_view message = error.what();  // It starts with the library's own error number.
    fail(ErrorCode::invalid_data, "invalid JSON: {}", printable(message.substr(message.find(' ') + 1, 300)));
  }

  static bool count(std::size_t& total, std::size_t limit, std::string_view what) {
    if (++total > limit) fail(ErrorCode::limit_exceeded, "JSON is over the limit of {} {}", limit, what);
    return true;
  }

  bool add(Node value) {
    if (!open.empty()) count(used.values, limits.values, "values");
    if (value.is_string() || value.is_structured())
      count(used.compounds, limits.compounds, "strings, lists and objects");
    if (!open.empty() && open.back()->is_array()) next = &open.back()->emplace_back();
    if (!(*next = std::move(value)).is_structured()) return end_value();
    open.push_back(next);
    if (open.size() > max_depth)
      fail(ErrorCode::limit_exceeded, "JSON is nested more than {} deep", max_depth);
    return true;
  }

  bool end_value() {
    if (open.size() != 1 || !on_member) return true;
    on_member();
    open[0]->clear();
    used = {0, 0};
    return true;
  }

  Node* next;  ///< Where a value goes, unless it is in a list.
  JsonLimits limits;
  std::function<void()> on_member{};
  JsonLimits used{0, 0};
  std::vector<Node*> open{};  ///< The lists and objects that have not ended, outermost first.
};

/// The path from `from` to `target`. Searching for it on failure costs successful reads nothing.
std::optional<std::string> path_to(const Node& from, const void* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& child : from.items()) {
    if (const auto rest = path_to(child.value(), target))
      return from.is_array() ? formatted("[{}]{}", child.key(), *rest)
                             : formatted(".{}{}", child.key(), *rest);
  }
  return std::nullopt;
}

}  // namespace

const auto& Json::node(bool matches, std::string_view expected) const {
  const Node& value = *static_cast<const Node*>(node_);
  if (matches) return value;
  refuse(formatted("expected {}, got {}", expected,
                   value.is_array()    ? "a list"
                   : value.is_object() ? "an object"
                   : value.is_string() ? formatted("the text {}", quoted(string()))
                                       : text()));
}

Json Json::parse(std::string_view text, JsonLimits limits, const UseMember& use) {
  // The library would take a null byte for the end, and ignore what follows.
  if (const std::size_t offset = text.find('\0'); offset != std::string_view::npos)
    fail(ErrorCode::invalid_data, "invalid JSON: a null byte at offset {}", offset);
  const auto root = std::make_shared<Node>();
  Json json(root, root.get());
  LimitedTree tree{root.get(), limits};
  if (use) {
    tree.on_member = [&] {
      const auto member = json.node(root->is_object(), "an object").begin();
      use(member.key(), {{root, &*member}, &*member});
    };
  }
  Node::sax_parse(text.substr(0, text.find_last_not_of(" \t\r\n") + 1), &tree);
  return json;
}

bool Json::is_null() const { return node().is_null(); }
bool Json::is_number() const { return node().is_number(); }
bool Json::is_string() const { return node().is_string(); }
bool Json::is_array() const { return node().is_array(); }
bool Json::boolean() const { return node(node().is_boolean(), "true or false").get<bool>(); }
double Json::number() const { return node(is_number(), "a number").get<double>(); }
const std::string& Json::string() const { return node(is_string(), "text").get_ref<const std::string&>(); }
std::size_t Json::size() const { return node(is_array(), "a list").size(); }
std::string Json::text() const { return node().dump(); }

std::uint64_t Json::integer_bits(std::int64_t least, std::uint64_t most) const {
  const auto fits = [&](auto value) {
    return !std::cmp_less(value, least) && !std::cmp_greater(value, most);
  };
  if (node().is_number_unsigned() && fits(node().get<std::uint64_t>())) return node().get<std::uint64_t>();
  const bool is_exact = node().type() == Node::value_t::number_integer ||
                        (is_number() && std::abs(number()) < 0x1p53 && number() == std::trunc(number()));
  if (is_exact && fits(node().get<std::int64_t>())) return node().get<std::int64_t>();
  return node(false, formatted("an integer from {} to {}", least, most));
}

Json Json::at(std::size_t index) const {
  if (index >= size()) refuse(formatted("expected at least {} items, got {}", index + 1, size()));
  return {root_, &node()[index]};
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  while (items.size() < size()) items.push_back(at(items.size()));
  return items;
}

Json Json::operator[](std::string_view key) const {
  const auto member = node(node().is_object(), "an object").find(key);
  if (member == node().end()) refuse(formatted("the key {} is missing", quoted(key)));
  return {root_, &*member};
}

std::optional<Json> Json::find(std::string_view key) const {
  const auto member = node(node().is_object(), "an object").find(key);
  return member == node().end() || member->is_null() ? std::nullopt : std::optional(Json(root_, &*member));
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  std::vector<std::pair<std::string, Json>> members;
  for (const auto& member : node(node().is_object(), "an object").items())
    members.emplace_back(member.key(), Json(root_, &member.value()));
  return members;
}

void Json::allow_only(std::initializer_list<std::string_view> keys) const {
  for (const auto& member : members()) {
    if (std::find(keys.begin(), keys.end(), member.first) == keys.end())
      refuse(formatted("unknown key {}; the keys are {}", quoted(member.first), joined(keys)));
  }
}

void Json::refuse(std::string_view problem) const {
  std::string path = path_to(*static_cast<const Node*>(root_.get()), node_).value_or("");
  if (path.starts_with('.')) path.erase(0, 1);
  fail(ErrorCode::invalid_data, "{}{}{}", printable(path.substr(0, 300)), path.empty() ? "" : ": ", problem);
}

std::string json_string(std::string_view text) {
  // Escaping everything beyond ASCII also covers DEL and the C1 controls, so keep it for text that has some.
  const bool ascii_only = printable(text) != text;
  return Node(text).dump(-1, ' ', ascii_only, Node::error_handler_t::replace);
}

std::string json_number(double value) { return Node(value).dump(); }

}  // namespace llmcore
