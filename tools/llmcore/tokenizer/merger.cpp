#include "tokenizer/merger.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "base/error.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::cli {
namespace {

/// GPT-2 spells a byte as itself if that is a visible character, and numbers the other 68 from U+0100.
constexpr auto byte_of_letter = [] {
  std::array<int, 256 + 68> bytes{};
  for (int byte = 0, next = 256; byte < 256; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[byte] = is_visible ? byte : -1;
    if (!is_visible) bytes[next++] = byte;
  }
  return bytes;
}();

/// Empty if the token is not spelt in that alphabet.
std::string bytes_of_spelling(std::string_view spelling) {
  if (find_invalid_utf8(spelling)) return {};
  std::string bytes;
  while (!spelling.empty()) {
    const char32_t letter = pop_code_point(spelling);
    if (letter >= byte_of_letter.size() || byte_of_letter[letter] < 0) return {};
    bytes += static_cast<char>(byte_of_letter[letter]);
  }
  return bytes;
}

/// The byte of a token such as `<0xE2>`.
std::optional<unsigned char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  constexpr std::string_view digits = "0123456789ABCDEF";
  const std::size_t high = digits.find(token[3]), low = digits.find(token[4]);
  if (high >= digits.size() || low >= digits.size()) return std::nullopt;
  return static_cast<unsigned char>(high * 16 + low);
}

std::size_t byte_pair(char first, char second) {
  return static_cast<unsigned char>(first) * std::size_t{256} + static_cast<unsigned char>(second);
}

std::uint64_t halves(std::uint32_t high, std::uint32_t low) { return std::uint64_t{high} << 32 | low; }

}  // namespace

Merger::Merger(const TokenizerRules& rules)
    : byte_level_(rules.byte_level),
      whole_words_(rules.whole_words),
      fuse_unknown_(rules.fuse_unknown),
      unknown_(rules.unknown),
      pieces_(rules.tokens.size()),
      texts_(rules.tokens.size()) {
  id_of_byte_.fill(none);
  id_of_piece_.reserve(pieces_.size());
  const auto marks_spaces = [](const Rewrite& step) { return step.to == space_mark; };
  const bool has_space_marks =
      std::any_of(rules.normalizer.begin(), rules.normalizer.end(), marks_spaces) ||
      std::any_of(rules.late_normalizer.begin(), rules.late_normalizer.end(), marks_spaces);
  for (std::size_t id = 0; id < pieces_.size(); ++id) {
    const std::string& token = rules.tokens[id];
    if (const auto byte = rules.byte_fallback && !byte_level_ ? fallback_byte(token) : std::nullopt) {
      id_of_byte_[*byte] = static_cast<std::int32_t>(id);
      texts_[id].assign(1, static_cast<char>(*byte));
      continue;
    }
    pieces_[id] = byte_level_ ? bytes_of_spelling(token) : token;
    texts_[id] = has_space_marks       ? replaced(token, space_mark, " ")
                 : pieces_[id].empty() ? token
                                       : pieces_[id];
    if (!pieces_[id].empty()) id_of_piece_[pieces_[id]] = static_cast<std::int32_t>(id);
  }
  read_merges(rules);
  rank_scores(rules.scores);

  for (const AddedToken& token : rules.added) {
    if (token.special && id_of(pieces_[token.id]) == token.id) id_of_piece_.erase(pieces_[token.id]);
    texts_[token.id] = token.special     ? ""
                       : has_space_marks ? replaced(token.text, space_mark, " ")
                                         : token.text;
  }
  std::erase_if(merges_, [&](const auto& merge) { return texts_[merge.second.id].empty(); });
  for (const auto& [piece, id] : id_of_piece_) {
    if (byte_level_ && piece.size() == 1) id_of_byte_[static_cast<unsigned char>(piece[0])] = id;
    for (std::size_t i = 1; i < piece.size(); ++i) neighbours_.set(byte_pair(piece[i - 1], piece[i]));
  }
}

void Merger::read_merges(const TokenizerRules& rules) {
  merges_.reserve(rules.merges.size());
  std::uint32_t rank = 0;
  for (const auto& [first, second] : rules.merges) {
    const std::string left = byte_level_ ? bytes_of_spelling(first) : first;
    const std::string right = byte_level_ ? bytes_of_spelling(second) : second;
    const std::int32_t left_id = id_of(left), right_id = id_of(right), id = id_of(left + right);
    if (left_id == none || right_id == none || id == none) {
      fail(ErrorCode::invalid_data, "the merge of {} and {} needs a token that the vocabulary lacks",
           quoted(first), quoted(second));
    }
    merges_[halves(left_id, right_id)] = {rank++, id};
  }
}

void Merger::rank_scores(const std::vector<float>& scores) {
  if (std::any_of(scores.begin(), scores.end(), [](float score) { return std::isnan(score); }))
    fail(ErrorCode::invalid_data, "a token's score is not a number");
  std::vector<float> sorted = scores;
  std::sort(sorted.begin(), sorted.end(), std::greater());
  for (const float score : scores)
    ranks_.push_back(std::lower_bound(sorted.begin(), sorted.end(), score, std::greater()) - sorted.begin());
}

std::int32_t Merger::id_of(std::string_view piece) const {
  const auto found = id_of_piece_.find(piece);
  return found == id_of_piece_.end() ? none : found->second;
}

Merger::Merge Merger::merge_after(std::string_view word, const Symbol& left) const {
  if (left.length == 0 || left.next == none) return {};
  const Symbol& right = symbols_[left.next];
  if (ranks_.empty()) {
    const auto found = merges_.find(halves(left.id, right.id));
    return found == merges_.end() ? Merge{} : found->second;
  }
  const std::int32_t id = id_of(word.substr(left.begin, left.length + right.length));
  return id == none ? Merge{} : Merge{ranks_[id], id};
}

void Merger::merge_symbols(std::string_view word) {
  const auto propose = [&](std::int32_t left) {
    const Merge merge = merge_after(word, symbols_[left]);
    if (merge.id == none) return;
    candidates_.push_back(halves(merge.rank, left));
    std::push_heap(candidates_.begin(), candidates_.end(), std::greater());
  };
  for (std::size_t i = 0; i + 1 < symbols_.size(); ++i) propose(static_cast<std::int32_t>(i));
  while (!candidates_.empty()) {
    std::pop_heap(candidates_.begin(), candidates_.end(), std::greater());
    const std::uint64_t candidate = candidates_.back();
    candidates_.pop_back();
    const auto index = static_cast<std::int32_t>(candidate);
    Symbol& left = symbols_[index];
    const Merge merge = merge_after(word, left);
    // Either symbol may have changed since the merge was proposed.
    if (merge.id == none || merge.rank != candidate >> 32) continue;
    Symbol& right = symbols_[left.next];
    left.id = merge.id;
    left.length += std::exchange(right.length, 0);
    left.next = right.next;
    if (left.next != none) symbols_[left.next].previous = index;
    if (left.previous != none) propose(left.previous);
    propose(index);
  }
}

bool Merger::has_byte_tokens(std::string_view character) const {
  return std::none_of(character.begin(), character.end(),
                      [&](unsigned char byte) { return id_of_byte_[byte] == none; });
}

void Merger::finish_symbols(std::string_view word, std::vector<std::int32_t>& ids) {
  if (symbols_.empty()) return;
  symbols_.back().next = none;
  merge_symbols(word);
  bool follows_unknown = false;
  for (const Symbol& symbol : symbols_) {
    if (symbol.length == 0) continue;
    const std::string_view character = symbol.id == none ? word.substr(symbol.begin, symbol.length) : "";
    const bool is_unknown = !has_byte_tokens(character);
    if (symbol.id != none) {
      ids.push_back(symbol.id);
    } else if (!is_unknown) {
      for (const unsigned char byte : character) ids.push_back(id_of_byte_[byte]);
    } else if (!fuse_unknown_ || !follows_unknown) {
      ids.push_back(*unknown_);
    }
    follows_unknown = is_unknown;
  }
  symbols_.clear();
}

std::size_t Merger::encode(std::string_view word, std::vector<std::int32_t>& ids) {
  if (const std::int32_t id = whole_words_ ? id_of(word) : none; id != none) {
    ids.push_back(id);
    return 0;
  }
  std::size_t lost = 0;
  char last_byte = 0;
  for (std::uint32_t at = 0, length = 0; at < word.size(); at += length) {
    length = byte_level_ ? 1 : static_cast<std::uint32_t>(character_length(word[at]));
    const std::string_view character = word.substr(at, length);
    const std::int32_t id =
        byte_level_ ? id_of_byte_[static_cast<unsigned char>(word[at])] : id_of(character);
    if (id == none && !unknown_ && !has_byte_tokens(character)) {
      lost += length;
      continue;
    }
    // SentencePiece takes a whole text for one word, so it matters that the heap stays small.
    if (id != none && !neighbours_[byte_pair(last_byte, word[at])]) finish_symbols(word, ids);
    const auto index = static_cast<std::int32_t>(symbols_.size());
    symbols_.push_back({at, length, id, index - 1, index + 1});
    last_byte = character.back();
  }
  finish_symbols(word, ids);
  return lost;
}

}  // namespace llmcore::cli
