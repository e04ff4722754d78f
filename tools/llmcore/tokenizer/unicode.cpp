#include "tokenizer/unicode.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"

namespace llmcore::cli {
namespace {

/// The longest compatibility decomposition, that of U+FDFA, has 18 characters and 11 times the bytes.
constexpr std::size_t max_decomposition = 18;
constexpr std::size_t max_growth = 16;

utf8proc_category_t category_of(char32_t c) { return utf8proc_category(static_cast<utf8proc_int32_t>(c)); }

bool is_within(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  return category_of(c) >= first && category_of(c) <= last;
}

bool is_white_space(char32_t c) {
  return (c >= '\t' && c <= '\r') || c == 0x85 || is_within(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

char32_t pop_last_code_point(std::string_view& text) {
  std::size_t start = text.size() - 1;
  while (continues_character(text[start])) --start;
  std::string_view last = text.substr(start);
  text.remove_suffix(last.size());
  return pop_code_point(last);
}

/// `utf8proc_map` would do, but it orders a run of accents in quadratic time.
std::string in_normal_form(std::string_view text, bool compatible, bool composed) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (compatible ? UTF8PROC_COMPAT : 0) |
                                                      (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> points;
  while (!text.empty()) {
    utf8proc_int32_t parts[max_decomposition];
    const auto point = static_cast<utf8proc_int32_t>(pop_code_point(text));
    const auto count = utf8proc_decompose_char(point, parts, max_decomposition, options, nullptr);
    points.insert(points.end(), parts, parts + count);
  }
  const auto order = [](utf8proc_int32_t point) { return utf8proc_get_property(point)->combining_class; };
  for (auto run = points.begin(); (run = std::find_if(run, points.end(), order)) != points.end();) {
    const auto end = std::find_if_not(run, points.end(), order);
    if (end - run > 1) std::stable_sort(run, end, [&](auto a, auto b) { return order(a) < order(b); });
    run = end;
  }
  std::string out;
  for (auto run = points.begin(); run != points.end();) {
    // Debian 12's utf8proc swallows this vowel after a Hangul syllable. It composes with nothing.
    const auto end = std::find(run + 1, points.end(), 0x11A7);
    const auto count = utf8proc_normalize_utf32(&*run, end - run, options);
    std::for_each(run, run + count, [&](auto point) { append_utf8(out, static_cast<char32_t>(point)); });
    run = end;
  }
  return out;
}

bool takes_prefix(std::string_view text, const Rewrite& step, Place place) {
  if (text.empty() || (step.unless_present && text.starts_with(step.to))) return false;
  return place == Place::start || (place == Place::after_token && !step.only_at_start);
}

}  // namespace

std::size_t whole_characters_length(std::string_view bytes) {
  for (std::size_t back = 1; back < 4 && back <= bytes.size(); ++back) {
    const char byte = bytes[bytes.size() - back];
    if (!continues_character(byte)) return bytes.size() - (character_length(byte) > back ? back : 0);
  }
  return bytes.size();
}

std::string_view without_leading_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(pop_code_point(rest));) text = rest;
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_white_space(pop_last_code_point(rest));) text = rest;
  return text;
}

bool is_word_end(std::string_view text, std::size_t offset) {
  if (continues_character(text[offset])) return false;
  std::string_view before = text.substr(0, offset), after = text.substr(offset);
  const char32_t last = pop_last_code_point(before), next = pop_code_point(after);
  if (next == ' ') return !is_white_space(last);
  return (is_within(last, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO) ||
          is_within(last, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO)) &&
         (is_white_space(next) || is_within(next, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO));
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) width += utf8proc_charwidth(static_cast<utf8proc_int32_t>(pop_code_point(text)));
  return width;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return out.append(text);
}

std::string rewritten(std::string_view text, std::span<const Rewrite> steps, Place place) {
  using Kind = Rewrite::Kind;
  std::string out(text);
  for (const Rewrite& step : steps) {
    if (step.kind == Kind::replace) {
      out = replaced(out, step.from, step.to);
    } else if (step.kind == Kind::prefix) {
      if (takes_prefix(out, step, place)) out.insert(0, step.to);
    } else if (std::any_of(out.begin(), out.end(), continues_character)) {
      out = in_normal_form(out, step.kind == Kind::nfkc || step.kind == Kind::nfkd,
                           step.kind == Kind::nfc || step.kind == Kind::nfkc);
    }
    if (out.size() > max_growth * (text.size() + 4))
      fail(ErrorCode::limit_exceeded, "the tokenizer's normalizer makes the text over {} times as long",
           max_growth);
  }
  return out;
}

}  // namespace llmcore::cli
