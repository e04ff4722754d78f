#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

namespace llmcore::cli {

/// A regular expression of a tokenizer, in Oniguruma's syntax. One thread uses it at a time.
class Pattern {
 public:
  /// Refuses what PCRE2 would understand differently.
  explicit Pattern(std::string_view source);

  /// Passes the matches in `text`, which must be valid UTF-8, and the stretches between them to `use`, in
  /// order and leaving out empty ones.
  void split(std::string_view text,
             const std::function<void(std::string_view part, bool is_match)>& use) const;

 private:
  struct Compiled;
  std::shared_ptr<Compiled> compiled_;
};

}  // namespace llmcore::cli
