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

/// Builds the document in one pass, refusing what the library's own builder would accept.
class StrictBuilder final : public Node::json_sax_t {
 public:
  StrictBuilder(Node& root, std::size_t max_items) : next_(&root), max_items_(max_items) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override { return enter(Node::object()); }
  bool start_array(std::size_t) override { return enter(Node::array()); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    const auto [member, is_new] = open_.back()->emplace(key, nullptr);
    if (!is_new) fail(ErrorCode::invalid_data, "the key {} appears twice", quoted(key));
    next_ = &*member;
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const Node::exception& error) override {
    std::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);  // the library's own error number
    fail(ErrorCode::invalid_data, "invalid JSON: {}", printable(message.substr(0, 300)));
  }

 private:
  bool add(Node value) {
    if (!open_.empty() && open_.back()->is_array()) {
      if (open_.back()->size() == max_items_)
        fail(ErrorCode::limit_exceeded, "a list is over the limit of {} items", max_items_);
      next_ = &open_.back()->emplace_back();
    }
    *next_ = std::move(value);
    return true;
  }

  bool enter(Node container) {
    if (open_.size() == Json::max_depth) {
      fail(ErrorCode::limit_exceeded, "JSON is nested more than {} deep", Json::max_depth);
    }
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }

  bool leave() {
    open_.pop_back();
    return true;
  }

  std::vector<Node*> open_;  ///< The lists and objects that have not ended, outermost first.
  Node* next_;               ///< Where a value goes, unless it is in a list.
  std::size_t max_items_;
};

/// The path from `from` to `target`. Searching for it on failure costs successful reads nothing.
std::optional<std::string> path_to(const Node& from, const Node& target) {
  if (&from == &target) return "";
  if (!from.is_structured()) return std::nullopt;
  std::size_t index = 0;
  for (auto child = from.begin(); child != from.end(); ++child, ++index) {
    if (const auto rest = path_to(*child, target)) {
      return from.is_array() ? formatted("[{}]{}", index, *rest) : formatted(".{}{}", child.key(), *rest);
    }
  }
  return std::nullopt;
}

}  // namespace

struct JsonNodes {
  static const Node& of(const Json& json) { return *static_cast<const Node*>(json.node_); }
  static Json child(const Json& parent, const Node& node) { return {parent.root_, &node}; }

  [[noreturn]] static void mismatch(const Json& json, std::string_view expected) {
    const Node& node = of(json);
    const std::string actual = node.is_array()    ? "a list"
                               : node.is_object() ? "an object"
                               : node.is_string() ? formatted("the text {}", quoted(json.string()))
                                                  : node.dump();
    json.refuse(formatted("expected {}, got {}", expected, actual));
  }

  static const Node& expect(const Json& json, bool matches, std::string_view expected) {
    if (!matches) mismatch(json, expected);
    return of(json);
  }

  template <typename T>
  static T integer(const Json& json, T least, T most) {
    const Node& node = of(json);
    const auto fits = [&](auto value) {
      return !std::cmp_less(value, least) && !std::cmp_greater(value, most);
    };
    if (node.is_number_unsigned()) {
      if (fits(node.get<std::uint64_t>())) return node.get<T>();
    } else if (node.is_number_integer() || (node.is_number() && is_exact_integer(node.get<double>()))) {
      if (fits(node.get<std::int64_t>())) return node.get<T>();
    }
    mismatch(json, formatted("an integer from {} to {}", least, most));
  }

  static bool is_exact_integer(double value) {
    return std::abs(value) < 0x1p53 && value == std::trunc(value);
  }
};

Json Json::parse(std::string_view text, std::size_t max_items) {
  // The library would take a null byte for the end, and ignore what follows.
  if (const std::size_t offset = text.find('\0'); offset != std::string_view::npos) {
    fail(ErrorCode::invalid_data, "invalid JSON: a null byte at offset {}", offset);
  }
  const auto root = std::make_shared<Node>();
  StrictBuilder builder(*root, max_items);
  Node::sax_parse(text, &builder);
  return {root, root.get()};
}

bool Json::is_null() const { return JsonNodes::of(*this).is_null(); }
bool Json::is_boolean() const { return JsonNodes::of(*this).is_boolean(); }
bool Json::is_number() const { return JsonNodes::of(*this).is_number(); }
bool Json::is_string() const { return JsonNodes::of(*this).is_string(); }
bool Json::is_array() const { return JsonNodes::of(*this).is_array(); }
bool Json::is_object() const { return JsonNodes::of(*this).is_object(); }

bool Json::boolean() const { return JsonNodes::expect(*this, is_boolean(), "true or false").get<bool>(); }
double Json::number() const { return JsonNodes::expect(*this, is_number(), "a number").get<double>(); }

const std::string& Json::string() const {
  return JsonNodes::expect(*this, is_string(), "text").get_ref<const std::string&>();
}

std::int64_t Json::signed_integer(std::int64_t least, std::int64_t most) const {
  return JsonNodes::integer(*this, least, most);
}

std::uint64_t Json::unsigned_integer(std::uint64_t least, std::uint64_t most) const {
  return JsonNodes::integer(*this, least, most);
}

std::size_t Json::size() const { return JsonNodes::expect(*this, is_array(), "a list").size(); }

Json Json::at(std::size_t index) const {
  if (index >= size()) refuse(formatted("expected at least {} items, got {}", index + 1, size()));
  return JsonNodes::child(*this, JsonNodes::of(*this)[index]);
}

std::vector<Json> Json::items() const {
  std::vector<Json> items;
  items.reserve(size());
  for (const Node& item : JsonNodes::of(*this)) items.push_back(JsonNodes::child(*this, item));
  return items;
}

Json Json::operator[](std::string_view key) const {
  const Node& object = JsonNodes::expect(*this, is_object(), "an object");
  const auto member = object.find(key);
  if (member == object.end()) refuse(formatted("the key {} is missing", quoted(key)));
  return JsonNodes::child(*this, *member);
}

std::optional<Json> Json::find(std::string_view key) const {
  const Node& object = JsonNodes::expect(*this, is_object(), "an object");
  const auto member = object.find(key);
  if (member == object.end() || member->is_null()) return std::nullopt;
  return JsonNodes::child(*this, *member);
}

std::vector<std::pair<std::string, Json>> Json::members() const {
  const Node& object = JsonNodes::expect(*this, is_object(), "an object");
  std::vector<std::pair<std::string, Json>> members;
  members.reserve(object.size());
  for (auto member = object.begin(); member != object.end(); ++member) {
    members.emplace_back(member.key(), JsonNodes::child(*this, *member));
  }
  return members;
}

void Json::allow_only(std::initializer_list<std::string_view> keys) const {
  for (const auto& member : members()) {
    if (std::find(keys.begin(), keys.end(), member.first) == keys.end()) {
      refuse(formatted("unknown key {}; the keys are {}", quoted(member.first), joined(keys)));
    }
  }
}

void Json::refuse(std::string_view problem) const {
  std::string path = *path_to(*static_cast<const Node*>(root_.get()), JsonNodes::of(*this));
  if (path.starts_with('.')) path.erase(0, 1);
  fail(ErrorCode::invalid_data, "{}{}{}", printable(path.substr(0, 300)), path.empty() ? "" : ": ", problem);
}

std::string Json::text() const { return JsonNodes::of(*this).dump(); }

std::string json_string(std::string_view text) {
  // Escaping everything beyond ASCII also covers DEL and the C1 controls, so keep it for text that has some.
  const bool ascii_only = printable(text) != text;
  return Node(text).dump(-1, ' ', ascii_only, Node::error_handler_t::replace);
}

std::string json_number(double value) { return Node(value).dump(); }

}  // namespace llmcore
