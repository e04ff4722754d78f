#include "scorer/vocabulary.hpp"

#include "base/error.hpp"
#include "io/json.hpp"

namespace llmcore::scorer {

Vocabulary::Vocabulary(std::string_view json, std::size_t size) : page_numbers_(page_count), pages_(1) {
  const Json tokens = Json::parse(json);
  if (tokens.size() != size) {
    fail(ErrorCode::invalid_data, "expected the {} tokens that the config announces, found {}", size,
         tokens.size());
  }
  constexpr std::string_view reserved[reserved_ids] = {"<pad>", "<unk>", "<bos>"};
  for (std::size_t id = 0; id < reserved_ids; ++id) {
    if (tokens.at(id).string() == reserved[id]) continue;
    fail(ErrorCode::invalid_data, "expected {} as token {}, found {}", reserved[id], id,
         quoted(tokens.at(id).string()));
  }
  pages_[0].fill(unknown_id);
  ends_.reserve(size);
  for (std::size_t id = 0; id < size; ++id) {
    std::string_view token = tokens.at(id).string();
    spellings_.append(token);
    ends_.push_back(static_cast<std::uint32_t>(spellings_.size()));
    if (token.empty()) continue;
    const char32_t first = pop_code_point(token);
    if (token.empty()) add_character(first, static_cast<std::int32_t>(id));
  }
}

std::string_view Vocabulary::token(std::int32_t id) const noexcept {
  const auto index = static_cast<std::size_t>(id);
  if (index >= ends_.size()) return {};
  const std::size_t start = index == 0 ? 0 : ends_[index - 1];
  return {spellings_.data() + start, ends_[index] - start};
}

void Vocabulary::require_characters() const {
  if (empty()) fail(ErrorCode::unsupported, "the model has no vocabulary, so it takes token ids, not text");
}

void Vocabulary::encode(std::string_view text, std::vector<std::int32_t>& ids) const {
  require_characters();
  if (const auto offset = find_invalid_utf8(text)) {
    fail(ErrorCode::invalid_argument, "invalid UTF-8 at byte offset {}", *offset);
  }
  ids.clear();
  while (!text.empty()) ids.push_back(id_of(pop_code_point(text)));
}

std::optional<Vocabulary::Census> Vocabulary::count(std::string_view text) const noexcept {
  if (empty() || find_invalid_utf8(text)) return std::nullopt;
  Census census;
  for (; !text.empty(); ++census.total) census.known += id_of(pop_code_point(text)) != unknown_id ? 1 : 0;
  return census;
}

void Vocabulary::add_character(char32_t character, std::int32_t id) {
  std::uint16_t& number = page_numbers_[character / page_size];
  if (number == 0) {
    number = static_cast<std::uint16_t>(pages_.size());
    pages_.emplace_back().fill(unknown_id);
  }
  pages_[number][character % page_size] = id;
}

std::int32_t Vocabulary::id_of(char32_t character) const noexcept {
  return pages_[page_numbers_[character / page_size]][character % page_size];
}

}  // namespace llmcore::scorer
