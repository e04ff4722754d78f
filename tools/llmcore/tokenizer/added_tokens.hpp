#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/rules.hpp"

namespace llmcore::cli {

/// Finds added tokens in a text: the leftmost, and of those the longest.
class AddedTokens {
 public:
  void add(AddedToken token);

  /// Appends the ids of the tokens in `text`, and in order with that passes the text between them to `use`.
  void split(std::string_view text, bool special, std::vector<std::int32_t>& ids,
             const std::function<void(std::string_view)>& use) const;

 private:
  const AddedToken* token_at_start(std::string_view text, bool special) const;

  std::bitset<256> first_bytes_;
  /// A trie, whose root is node 0. The key of a child is 256 times its parent, plus a byte.
  std::unordered_map<std::uint64_t, std::uint64_t> children_;
  std::unordered_map<std::uint64_t, AddedToken> token_of_node_;
};

}  // namespace llmcore::cli
