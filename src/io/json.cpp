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
#include "io/system/file.hpp"

namespace llmcore {
namespace {

using Node = nlohmann::json;

/// The library's messages spell out all that follows the last string or number, in 8 bytes for each of these.
constexpr std::size_t max_breaks = std::size_t{1} << 20;

/// The position of the quote that closes the string which opens at `start`, or the end of the text.
std::size_t end_of_string(std::string_view text, std::size_t start) {
  std::size_t end = start + 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return end;
}

/// Counts the marks outside strings, which takes no memory and a small part of the time of parsing.
void check_limits(std::string_view text, JsonLimits limits, bool for_each_member) {
  // The library would take a null byte for the end, and ignore what follows.
  if (const std::size_t offset = text.find('\0'); offset != std::string_view::npos) {
    fail(ErrorCode::invalid_data, "invalid JSON: a null byte at offset {}", offset);
  }
  std::size_t depth = 0;
  std::size_t commas = 0;
  std::size_t compounds = 0;
  std::size_t breaks = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    switch (text[i]) {
      case '"': ++compounds, breaks = 0, i = end_of_string(text, i); break;
      case '\n':
      case '\r':
      case '\t': ++breaks; break;
      case '[':
      case '{': ++compounds, ++depth; break;
      case ']':
      case '}': depth -= depth > 0 ? 1 : 0; break;
      case ',': for_each_member&& depth == 1 ? commas = compounds = 0 : ++commas; break;
      default: breaks = text[i] >= '0' && text[i] <= '9' ? 0 : breaks; continue;
    }
    if (depth > Json::max_depth)
      fail(ErrorCode::limit_exceeded, "JSON is nested more than {} deep", Json::max_depth);
    if (breaks > max_breaks)
      fail(ErrorCode::limit_exceeded, "JSON has more than {} line breaks and tabs between two values",
           max_breaks);
    if (commas >= limits.values)
      fail(ErrorCode::limit_exceeded, "JSON is over the limit of {} values", limits.values);
    if (compounds > limits.compounds) {
      fail(ErrorCode::limit_exceeded, "JSON is over the limit of {} strings, lists and objects",
           limits.compounds);
    }
  }
}

/// The library would keep a copy of it.
std::string_view without_padding(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

/// The library's destructor would first move every item to a list of its own, which doubles a document's
/// memory.
void empty_from_within(Node& node) {
  if (!node.is_structured()) return;
  for (Node& child : node) empty_from_within(child);
  node.clear();
}

struct Document {
  Node root;
  ~Document() { empty_from_within(root); }
};

/// Builds the document in one pass, refusing what the library's own builder would accept.
class StrictBuilder final : public Node::json_sax_t {
 public:
  explicit StrictBuilder(Node& root) : root_(root), next_(&root) {}

  /// If set, the outermost object is not built: each of its members takes the root's place in turn.
  std::function<void(std::string key)> on_member{};

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(std::size_t) override {
    return (on_member && !std::exchange(in_members_, true)) || enter(Node::object());
  }
  bool start_array(std::size_t) override { return enter(Node::array()); }
  bool end_object() override { return open_.empty() || leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& key) override {
    if (open_.empty()) {
      member_key_ = std::move(key);
      next_ = &root_;
      return true;
    }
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
  Node& store(Node value) {
    if (on_member && !in_members_) fail(ErrorCode::invalid_data, "expected an object");
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    return *next_ = std::move(value);
  }

  bool end_value() {
    if (on_member && open_.empty()) on_member(std::move(member_key_));
    return true;
  }

  bool add(Node value) {
    store(std::move(value));
    return end_value();
  }

  bool enter(Node container) {
    open_.push_back(&store(std::move(container)));
    return true;
  }

  bool leave() {
    open_.pop_back();
    return end_value();
  }

  Node& root_;
  std::vector<Node*> open_;  ///< The lists and objects that have not ended, outermost first.
  Node* next_;               ///< Where a value goes, unless it is in a list.
  bool in_members_ = false;
  std::string member_key_;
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

Json Json::parse(std::string_view text, JsonLimits limits) {
  text = without_padding(text);
  check_limits(text, limits, false);
  const auto document = std::make_shared<Document>();
  StrictBuilder builder(document->root);
  Node::sax_parse(text, &builder);
  return {{document, &document->root}, &document->root};
}

void Json::parse_members(std::string_view text, JsonLimits limits,
                         const std::function<void(std::string, const Json&)>& use) {
  text = without_padding(text);
  check_limits(text, limits, true);
  const auto root = std::make_shared<Node>();
  StrictBuilder builder(*root);
  builder.on_member = [&](std::string key) {
    use(std::move(key), {root, root.get()});
    empty_from_within(*root);
  };
  Node::sax_parse(text, &builder);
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

void read_json_file(const std::string& path, std::uint64_t max_bytes,
                    const std::function<void(const Json&)>& use) {
  const std::string text = read_text_file(path, max_bytes);
  within(input_name(path), [&] {
    refuse_lookalike(bytes_of(text));
    use(Json::parse(text));
  });
}

std::string json_string(std::string_view text) {
  // Escaping everything beyond ASCII also covers DEL and the C1 controls, so keep it for text that has some.
  const bool ascii_only = printable(text) != text;
  return Node(text).dump(-1, ' ', ascii_only, Node::error_handler_t::replace);
}

std::string json_number(double value) { return Node(value).dump(); }

}  // namespace llmcore
