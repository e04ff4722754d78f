#include "tokenizer/tokenizer.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "tokenizer/added_tokens.hpp"
#include "tokenizer/merger.hpp"
#include "tokenizer/pattern.hpp"
#include "tokenizer/unicode.hpp"

namespace llmcore::cli {
namespace {

constexpr std::size_t max_steps = 32;
constexpr std::size_t max_rewrite_bytes = 16;

const TokenizerRules& checked(const TokenizerRules& rules) {
  const std::size_t size = rules.tokens.size();
  if (size == 0 || size > max_tokens)
    fail(ErrorCode::limit_exceeded, "expected from 1 to {} tokens, got {}", max_tokens, size);
  if (!rules.scores.empty() && rules.scores.size() != size)
    fail(ErrorCode::invalid_data, "there are {} scores for {} tokens", rules.scores.size(), size);
  if (rules.normalizer.size() + rules.late_normalizer.size() + rules.splits.size() > max_steps)
    fail(ErrorCode::limit_exceeded, "the tokenizer is over the limit of {} steps", max_steps);
  for (const auto* steps : {&rules.normalizer, &rules.late_normalizer}) {
    for (const Rewrite& step : *steps) {
      if (std::max(step.from.size(), step.to.size()) > max_rewrite_bytes)
        fail(ErrorCode::limit_exceeded, "a normalizer's text is over the limit of {} bytes",
             max_rewrite_bytes);
    }
  }
  const auto require_id = [&](std::optional<std::int32_t> id, std::string_view role) {
    if (id && static_cast<std::size_t>(*id) >= size)
      fail(ErrorCode::invalid_data, "the id {} of {} token is not among the {} tokens", *id, role, size);
  };
  require_id(rules.unknown, "the unknown");
  require_id(rules.start, "the start");
  for (const AddedToken& token : rules.added) {
    require_id(token.id, "an added");
    if (find_invalid_utf8(token.text))
      fail(ErrorCode::invalid_data, "the added token {} is not UTF-8", quoted(token.text));
    if (token.text.size() > max_added_token_bytes)
      fail(ErrorCode::limit_exceeded, "added token {} is over the limit of {} bytes", token.id,
           max_added_token_bytes);
  }
  return rules;
}

}  // namespace

class Tokenizer::State {
 public:
  using Ids = std::vector<std::int32_t>;

  explicit State(TokenizerRules given) : merger(checked(given)), rules(std::move(given)) {
    for (AddedToken& token : rules.added) {
      if (token.normalized) token.text = rewritten(token.text, rules.normalizer, Place::start);
      (token.normalized ? normalized_tokens_ : raw_tokens_).add(std::move(token));
    }
    for (const Split& split : rules.splits) patterns_.emplace_back(split.pattern);
    rules.tokens = decltype(rules.tokens)();
    rules.merges = decltype(rules.merges)();
  }

  Ids encode(std::string_view text, TokenizeOptions options) {
    Ids ids;
    const auto place = [&] {
      return !ids.empty() ? Place::after_token : options.continues ? Place::continuation : Place::start;
    };
    raw_tokens_.split(text, options.special, ids, [&](std::string_view raw) {
      const std::string normalized = rewritten(raw, rules.normalizer, place());
      normalized_tokens_.split(normalized, options.special, ids, [&](std::string_view part) {
        encode_words(rewritten(part, rules.late_normalizer, place()), 0, ids);
      });
    });
    return ids;
  }

  Merger merger;
  TokenizerRules rules;
  std::uint64_t lost_bytes = 0;

 private:
  void encode_words(std::string_view text, std::size_t step, Ids& ids) {
    if (step == patterns_.size()) {
      lost_bytes += merger.encode(text, ids);
      return;
    }
    patterns_[step].split(text, [&](std::string_view part, bool is_match) {
      if (is_match || !rules.splits[step].matches_only) {
        encode_words(part, step + 1, ids);
      } else {
        lost_bytes += part.size();
      }
    });
  }

  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  std::vector<Pattern> patterns_;
};

Tokenizer::Tokenizer(TokenizerRules rules) : state_(std::make_shared<State>(std::move(rules))) {}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, TokenizeOptions options) const {
  if (text.size() > max_text_bytes)
    fail(ErrorCode::limit_exceeded, "the text is over the limit of {} MiB in one piece",
         max_text_bytes >> 20);
  if (const auto offset = find_invalid_utf8(text))
    fail(ErrorCode::invalid_argument, "invalid UTF-8 at byte offset {}", *offset);
  return state_->encode(text, options);
}

std::size_t Tokenizer::find_cut(std::string_view text, bool special) const {
  // Published tokenizers end a token at nearly every end of a word. An added token or an odd pattern may
  // reach across one, so the text around it is tried both ways.
  constexpr std::size_t reach = max_added_token_bytes + 4;
  const auto character_at = [&](std::size_t offset) {
    while (continues_character(text[offset])) --offset;
    return offset;
  };
  const std::uint64_t lost = state_->lost_bytes;
  int attempts = 32;
  for (std::size_t cut = text.size() - std::min(text.size(), reach + 1); cut > reach && attempts > 0; --cut) {
    if (!is_word_end(text, cut)) continue;
    --attempts;
    const std::size_t begin = character_at(cut - reach), end = character_at(cut + reach);
    const auto ids_of = [&](std::size_t from, std::size_t to) {
      return state_->encode(text.substr(from, to - from), {.special = special, .continues = true});
    };
    std::vector<std::int32_t> apart = ids_of(begin, cut);
    for (const std::int32_t id : ids_of(cut, end)) apart.push_back(id);
    const bool is_safe = apart == ids_of(begin, end);
    state_->lost_bytes = lost;
    if (is_safe) return cut;
  }
  return 0;
}

std::uint64_t Tokenizer::lost_bytes() const { return state_->lost_bytes; }

std::string_view Tokenizer::text_of(std::int32_t id) const {
  return static_cast<std::size_t>(id) < vocab_size() ? state_->merger.texts()[id] : std::string_view();
}

std::size_t Tokenizer::vocab_size() const { return state_->merger.texts().size(); }
std::optional<std::int32_t> Tokenizer::start_id() const { return state_->rules.start; }
bool Tokenizer::wants_start() const { return state_->rules.wants_start && state_->rules.start; }
std::span<const std::int32_t> Tokenizer::end_ids() const { return state_->rules.ends; }

}  // namespace llmcore::cli
