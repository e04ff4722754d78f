#include "scorer/vocabulary.hpp"

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/scorer/sentence_model.hpp"

namespace llmcore::scorer {
namespace {

constexpr std::int32_t unknown_id = SentenceModel::unknown_id;
/// All code points but the surrogates.
constexpr std::size_t unicode_characters = 0x110000 - 0x800;

/// Walks a JSON list of strings in valid UTF-8. Building a document of the tens of thousands in a vocabulary
/// would take longer than reading the weights, so only a string with an escape goes to the JSON parser.
class StringList {
 public:
  explicit StringList(std::string_view json) : rest_(json) {}

  template <typename Use>
  void for_each(const Use& use) {
    if (!skip('[')) refuse("a list");
    do {
      use(next_string());
      ++index_;
    } while (skip(','));
    if (!skip(']') || !trimmed(rest_).empty()) refuse("a comma, or the end of the list");
  }

 private:
  bool skip(char mark) {
    if (!rest_.starts_with(mark)) rest_ = trimmed(rest_);
    if (!rest_.starts_with(mark)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view next_string() {
    if (!skip('"')) refuse("text");
    std::size_t length = 0;
    bool plain = true;
    while (length < rest_.size() && rest_[length] != '"') {
      const auto byte = static_cast<unsigned char>(rest_[length]);
      plain = plain && byte != '\\' && byte >= ' ';
      length += byte == '\\' ? 2 : 1;
    }
    if (length >= rest_.size()) refuse("a closing quote");
    const std::string_view inside = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    if (plain) return inside;
    unescaped_ = Json::parse(formatted("\"{}\"", inside)).string();
    return unescaped_;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail(ErrorCode::invalid_data, "[{}]: expected {}, found {}", index_, expected, quoted(rest_));
  }

  std::string_view rest_;
  std::size_t index_ = 0;
  std::string unescaped_;
};

}  // namespace

Vocabulary::Vocabulary(std::string_view json, std::size_t size)
    : page_numbers_(page_count), pages_(1), missing_characters_(unicode_characters) {
  pages_[0].fill(unknown_id);
  ends_.reserve(size);
  StringList(json).for_each([&](std::string_view token) { add_token(token); });
  if (ends_.size() != size) {
    fail(ErrorCode::invalid_data, "expected the {} tokens that the config announces, found {}", size,
         ends_.size());
  }
  constexpr std::string_view reserved[SentenceModel::reserved_ids] = {"<pad>", "<unk>", "<bos>"};
  for (std::int32_t id = 0; id < SentenceModel::reserved_ids; ++id) {
    if (token(id) == reserved[id]) continue;
    fail(ErrorCode::invalid_data, "expected {} as token {}, found {}", reserved[id], id, quoted(token(id)));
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

void Vocabulary::add_token(std::string_view token) {
  const auto id = static_cast<std::int32_t>(ends_.size());
  spellings_.append(token);
  ends_.push_back(static_cast<std::uint32_t>(spellings_.size()));
  if (token.empty()) return;
  const char32_t character = pop_code_point(token);
  if (!token.empty()) return;

  std::uint16_t& number = page_numbers_[character / page_size];
  if (number == 0) {
    number = static_cast<std::uint16_t>(pages_.size());
    pages_.emplace_back().fill(unknown_id);
  }
  std::int32_t& known_id = pages_[number][character % page_size];
  if (known_id == unknown_id) --missing_characters_;
  known_id = id;
}

std::int32_t Vocabulary::id_of(char32_t character) const noexcept {
  return pages_[page_numbers_[character / page_size]][character % page_size];
}

}  // namespace llmcore::scorer
