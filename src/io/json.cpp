#include "io/json.hpp"

namespace llmcore {
namespace {

using Node = Json::Node;

/// Applies the limits as the parser goes. The library's callback takes quadratic time over many objects.
struct LimitedTree {
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string&) { return add(value); }
  bool string(std::string& value) { return count_compound() && add(std::move(value)); }
  static bool binary(Node::binary_t&) { return false; }
  bool start_object(std::size_t) { return count_compound() && add(Node::object()); }
  bool start_array(std::size_t) { return count_compound() && add(Node::array()); }
  bool end_object() { return end_array(); }
  bool end_array() { return open.pop_back(), end_value(); }
  bool key(const std::string& name) {
    if (open.back()->contains(name)) fail(ErrorCode::invalid_data, "the key {} appears twice", quoted(name));
    return next = &(*open.back())[name], count_compound();
  }
  static bool parse_error(std::size_t, const std::string&, const Node::exception& error) {
    const std::string_view message = error.what();  // It starts with the library's own error number.
    fail(ErrorCode::invalid_data, "invalid JSON: {}", printable(message.substr(message.find(' ') + 1, 300)));
  }

  static bool within_limit(std::size_t count, std::size_t limit, std::string_view what) {
    if (count > limit) fail(ErrorCode::limit_exceeded, "JSON is over the limit of {} {}", limit, what);
    return true;
  }
  bool count_compound() {
    return within_limit(++used.compounds, limits.compounds, "strings, lists and objects");
  }
  bool add(Node value) {
    if (!open.empty()) within_limit(++used.values, limits.values, "values");
    if (!open.empty() && open.back()->is_array()) next = &open.back()->emplace_back();
    if (!(*next = std::move(value)).is_structured()) return end_value();
    open.push_back(next);
    return within_limit(open.size(), 64, "nested lists and objects");
  }
  bool end_value() {
    if (open.size() != 1 || !use) return true;
    const auto member = document.object().begin();
    use(member.key(), {{document.root, &*member}});
    open[0]->clear();
    return used = {0, 0}, true;
  }

  const Json document;
  Node* next;  ///< Where a value goes, unless it is in a list.
  const Json::UseMember& use;
  JsonLimits limits, used{0, 0};
  std::vector<Node*> open{};  ///< The lists and objects that have not ended, outermost first.
};

/// The path from `from` to `target`. Searching for it on failure costs successful reads nothing.
std::optional<std::string> path_to(const Node& from, const Node* target) {
  if (&from == target) return "";
  if (!from.is_structured()) return std::nullopt;
  for (const auto& child : from.items()) {
    if (const auto rest = path_to(child.value(), target))
      return (from.is_array() ? "[" + child.key() + "]" : "." + child.key()) + *rest;
  }
  return std::nullopt;
}

}  // namespace

Json Json::parse(std::string_view text, JsonLimits limits, const UseMember& use) {
  // The library would take a null byte for the end, and ignore what follows.
  if (const std::size_t offset = text.find('\0'); offset != std::string_view::npos)
    fail(ErrorCode::invalid_data, "invalid JSON: a null byte at offset {}", offset);
  const auto root = std::make_shared<Node>();
  LimitedTree tree{{root}, root.get(), use, limits};
  Node::sax_parse(text.substr(0, text.find_last_not_of(" \t\r\n") + 1), &tree);
  return tree.document;
}

void Json::refuse(std::string_view problem) const {
  const std::string path = path_to(*root, node).value_or("");
  const std::string shown = printable(path.substr(path.starts_with('.') ? 1 : 0, 300));
  fail(ErrorCode::invalid_data, "{}{}{}", shown, shown.empty() ? "" : ": ", problem);
}

const Node& Json::as(bool matches, std::string_view expected) const {
  if (matches) return *node;
  const std::string found = node->is_array()    ? formatted("a list of length {}", node->size())
                            : node->is_object() ? "an object"
                            : node->is_string() ? "the text " + quoted(string())
                                                : text();
  refuse(formatted("expected {}, got {}", expected, found));
}

std::string json_text(const JsonValue& value) {
  const auto line = [&](bool ascii_only) {
    std::string text;
    for (const char c : value.dump(0, ' ', ascii_only, JsonValue::error_handler_t::replace))
      if (c != '\n' || text.back() == ',') text += c == '\n' ? ' ' : c;
    return text;
  };
  // Escaping everything beyond ASCII also covers DEL and the C1 controls, so keep it for text that has some.
  const std::string text = line(false);
  return printable(text) == text ? text : line(true);
}

}  // namespace llmcore
