#include "tokenizer/added_tokens.hpp"

#include "base/error.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t max_trie_nodes = std::size_t{1} << 21;

}  // namespace

void AddedTokens::add(AddedToken token) {
  if (token.text.empty()) return;
  first_bytes_.set(static_cast<unsigned char>(token.text[0]));
  std::uint64_t node = 0;
  for (const unsigned char byte : token.text)
    node = children_.try_emplace(node * 256 + byte, children_.size() + 1).first->second;
  if (children_.size() > max_trie_nodes)
    fail(ErrorCode::limit_exceeded, "the added tokens are over the limit of {} bytes in all", max_trie_nodes);
  token_of_node_[node] = std::move(token);
}

const AddedToken* AddedTokens::token_at_start(std::string_view text, bool special) const {
  const AddedToken* longest = nullptr;
  std::uint64_t node = 0;
  for (const unsigned char byte : text) {
    const auto child = children_.find(node * 256 + byte);
    if (child == children_.end()) break;
    node = child->second;
    const auto token = token_of_node_.find(node);
    if (token != token_of_node_.end() && (special || !token->second.special)) longest = &token->second;
  }
  return longest;
}

void AddedTokens::split(std::string_view text, bool special, std::vector<std::int32_t>& ids,
                        const std::function<void(std::string_view)>& use) const {
  for (std::size_t at = 0; at < text.size();) {
    const bool may_start = first_bytes_[static_cast<unsigned char>(text[at])];
    const AddedToken* token = may_start ? token_at_start(text.substr(at), special) : nullptr;
    if (!token) {
      ++at;
      continue;
    }
    const std::string_view before =
        token->strips_left ? without_trailing_space(text.substr(0, at)) : text.substr(0, at);
    if (!before.empty()) use(before);
    ids.push_back(token->id);
    text.remove_prefix(at + token->text.size());
    if (token->strips_right) text = without_leading_space(text);
    at = 0;
  }
  if (!text.empty()) use(text);
}

}  // namespace llmcore::cli
