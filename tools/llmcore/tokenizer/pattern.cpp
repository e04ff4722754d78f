#include "tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <new>
#include <string>

#include "base/error.hpp"

namespace llmcore::cli {
namespace {

std::string pcre2_message(int code) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(code, text, sizeof text);
  return reinterpret_cast<const char*>(text);
}

/// The escape that starts `rest`, in PCRE2's words. Its `\s` also matches U+180E, and its `\h` is no digit.
std::string take_escape(std::string_view& rest) {
  const bool has_braces = rest.size() > 2 && rest[2] == '{' && std::string_view("pPx").find(rest[1]) < 3;
  const std::size_t length = has_braces                ? std::min(rest.find('}'), rest.size() - 1) + 1
                             : rest.starts_with("\\u") ? 6
                                                       : 2;
  const std::string_view escape = rest.substr(0, length);
  rest.remove_prefix(escape.size());
  if (escape == "\\s") return "\\p{White_Space}";
  if (escape == "\\S") return "\\P{White_Space}";
  if (escape == "\\v") return "\\x0B";
  if (escape.starts_with("\\u")) return formatted("\\x{{{}}}", escape.substr(2));
  if (escape.size() == 2 && std::string_view("hHwWbBCK").find(escape[1]) != std::string_view::npos)
    fail(ErrorCode::unsupported, "{} is not implemented", escape);
  return std::string(escape);
}

/// Oniguruma nests classes, which here become one.
std::string in_pcre2_syntax(std::string_view rest) {
  std::string out;
  int depth = 0;
  while (!rest.empty()) {
    if (rest[0] == '\\') {
      out += take_escape(rest);
      continue;
    }
    if (depth > 0 && (rest.starts_with("&&") || rest.starts_with("[^") || rest.starts_with("[:")))
      fail(ErrorCode::unsupported, "{} within a class is not implemented", rest.substr(0, 2));
    if (depth == 0 && (rest.starts_with("}+") || rest.starts_with("(*")))
      fail(ErrorCode::unsupported, "{} is not implemented", rest.substr(0, 2));
    const bool is_inner_bracket = rest[0] == '[' ? depth++ > 0 : rest[0] == ']' && depth > 0 && --depth > 0;
    if (!is_inner_bracket) out += rest[0];
    rest.remove_prefix(1);
  }
  return out;
}

}  // namespace

struct Pattern::Compiled {
  template <typename T, void (*release)(T*)>
  struct Releaser {
    void operator()(T* object) const { release(object); }
  };

  template <typename T, void (*release)(T*)>
  using Owned = std::unique_ptr<T, Releaser<T, release>>;

  Owned<pcre2_code, pcre2_code_free> code;
  Owned<pcre2_match_data, pcre2_match_data_free> match{pcre2_match_data_create(1, nullptr)};
  Owned<pcre2_match_context, pcre2_match_context_free> context{pcre2_match_context_create(nullptr)};
};

Pattern::Pattern(std::string_view source) : compiled_(std::make_shared<Compiled>()) {
  if (!compiled_->match || !compiled_->context) throw std::bad_alloc();
  within(formatted("the pattern {}", quoted(source)), [&] {
    const std::string text = in_pcre2_syntax(source);
    int error = 0;
    PCRE2_SIZE offset = 0;
    compiled_->code.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr));
    if (!compiled_->code) fail(ErrorCode::invalid_data, "{}", pcre2_message(error));
  });
  // Where that is not possible, matching interprets the pattern.
  pcre2_jit_compile(compiled_->code.get(), PCRE2_JIT_COMPLETE);
}

void Pattern::split(std::string_view text, const std::function<void(std::string_view, bool)>& use) const {
  // A published pattern backtracks over a run a few times. One that needs far more would never finish.
  const std::uint64_t steps = 100'000 + std::uint64_t{16} * text.size();
  pcre2_set_match_limit(compiled_->context.get(), std::min<std::uint64_t>(steps, UINT32_MAX));
  const PCRE2_SIZE* const found = pcre2_get_ovector_pointer(compiled_->match.get());
  std::size_t done = 0;
  while (done < text.size()) {
    // Checking the UTF-8 would read the rest of the text for every match.
    const int status = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), done, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY_ATSTART,
                                   compiled_->match.get(), compiled_->context.get());
    if (status == PCRE2_ERROR_NOMATCH) return use(text.substr(done), false);
    if (status < 0)
      fail(ErrorCode::limit_exceeded, "the tokenizer's pattern gave up on the text: {}",
           pcre2_message(status));
    const std::size_t begin = found[0], end = found[1];
    if (begin > done) use(text.substr(done, begin - done), false);
    if (end > begin) use(text.substr(begin, end - begin), true);
    done = end;
  }
}

}  // namespace llmcore::cli
