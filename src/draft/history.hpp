#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace llmcore::drafting {

/// A request's tokens, with a chain through the earlier occurrences of each suffix of a few lengths (the
/// levels). A position counts tokens: position p has p tokens before it and is followed by token p. So 0 can
/// mean "none". Everything is a function of the tokens alone, and adding or removing one takes constant time
/// on average.
class History {
 public:
  static constexpr std::array<std::uint32_t, 6> level_lengths{1, 2, 3, 5, 8, 16};
  static constexpr std::size_t levels = level_lengths.size();
  /// Tokens before the first read as a filler, this far back.
  static constexpr std::size_t padding = 32;
  static constexpr std::size_t max_size = std::size_t{1} << 30;

  /// The earlier passage that the text is copying, or last copied.
  struct Copy {
    std::uint32_t source = 0;  ///< The position that the copy has reached there.
    std::uint16_t length = 0;  ///< How many tokens it ran for.
    std::uint16_t gap = 0;     ///< How many tokens ago it broke off; 0 while it lasts.
  };

  History();

  std::uint32_t size() const { return size_; }
  std::span<const std::int32_t> tokens() const { return {at(0), size_}; }
  /// The follower of `position`, with the tokens that lead to it at negative indices.
  const std::int32_t* at(std::uint32_t position) const { return tokens_.data() + padding + position; }

  /// Makes room for `count` more tokens, or fails and changes nothing.
  void reserve_more(std::size_t count) {
    if (count > capacity() - size_) grow(count);
  }
  /// Requires room.
  void push(std::int32_t token) noexcept;
  void truncate(std::size_t size) noexcept;

  /// The latest position before `position` that has the same suffix of the level's length, or 0.
  std::uint32_t previous(std::uint32_t position, std::size_t level) const {
    return records_[position].previous[level];
  }
  /// The position after the latest occurrence of `token`, or 0.
  std::uint32_t after_latest(std::int32_t token) const;
  /// How often the token before `position` has occurred up to there.
  std::uint32_t repeats(std::uint32_t position) const { return records_[position].repeats; }
  Copy copy() const { return records_[size_].copy; }

  /// How many tokens before `position` equal the last ones, at most `padding`. The first `known` do.
  std::uint32_t match_length(std::uint32_t position, std::uint32_t known = 0) const {
    const std::int32_t* earlier = at(position);
    const std::int32_t* latest = at(size_);
    const std::ptrdiff_t most = position < padding ? position : padding;
    std::ptrdiff_t length = known;
    while (length < most && earlier[-1 - length] == latest[-1 - length]) ++length;
    return static_cast<std::uint32_t>(length);
  }

 private:
  struct Record {
    std::uint64_t hash = 0;  ///< A polynomial over all tokens so far, from which that of any suffix follows.
    std::array<std::uint32_t, levels> previous{};
    std::uint32_t repeats = 0;
    Copy copy{};
  };

  std::size_t capacity() const { return records_.size() - 1; }
  void grow(std::size_t count);
  std::size_t find_slot(std::size_t level, std::uint64_t hash, const std::int32_t* end) const;
  std::size_t slot_of(std::uint32_t position, std::size_t level) const;
  void link(std::uint32_t position);
  Copy follow_copy(Copy before) const;

  std::vector<std::int32_t> tokens_;
  std::vector<Record> records_;
  /// For each level, a hash table with linear probing that holds the latest position of each distinct suffix.
  /// Suffixes leave in the reverse of the order they came in, so removing one only has to restore its slot.
  std::vector<std::uint32_t> slots_;
  unsigned slot_bits_ = 0;
  std::uint32_t size_ = 0;
};

}  // namespace llmcore::drafting
