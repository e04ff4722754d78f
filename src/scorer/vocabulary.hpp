#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace llmcore::scorer {

/// The tokens of a character-level model. Default-constructed, it stands for a model that has none.
class Vocabulary {
 public:
  Vocabulary() = default;

  /// From a JSON list of exactly `size` strings, the reserved ones first. Those of one code point are
  /// characters, and of two equal ones the later counts.
  Vocabulary(std::string_view json, std::size_t size);

  bool empty() const noexcept { return ends_.empty(); }

  /// How many of Unicode's characters become `<unk>`: none if the vocabulary is empty.
  std::size_t missing_characters() const noexcept { return missing_characters_; }

  /// Empty if there is no such id.
  std::string_view token(std::int32_t id) const noexcept;

  /// Fails if the vocabulary is empty.
  void require_characters() const;

  /// Replaces `ids` by one for each character. Fails on invalid UTF-8, and if the vocabulary is empty.
  void encode(std::string_view text, std::vector<std::int32_t>& ids) const;

  struct Census {
    std::size_t known = 0;
    std::size_t total = 0;
  };

  /// How many of the characters have an id of their own. Nothing where `encode` would fail.
  std::optional<Census> count(std::string_view text) const noexcept;

 private:
  static constexpr std::size_t page_size = 256;
  static constexpr std::size_t page_count = 0x110000 / page_size;
  using Page = std::array<std::int32_t, page_size>;

  void add_token(std::string_view token);
  std::int32_t id_of(char32_t character) const noexcept;

  std::string spellings_;            ///< Every token, end to end.
  std::vector<std::uint32_t> ends_;  ///< Where each token ends in `spellings_`.
  // A table of two levels from code point to id. Page 0 serves all ranges without a known character.
  std::vector<std::uint16_t> page_numbers_;
  std::vector<Page> pages_;
  std::size_t missing_characters_ = 0;
};

}  // namespace llmcore::scorer
