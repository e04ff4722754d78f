#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "llmcore/base/result.hpp"
#include "llmcore/draft/drafter.hpp"

namespace llmcore {

/// What speculation would have done for a known output. `tokens` always equals `passes + accepted`.
struct ReplayCounts {
  std::uint64_t tokens = 0;    ///< Output tokens but the first of each output, which the prompt's pass gives.
  std::uint64_t passes = 0;    ///< Forward passes of the model, with or without a draft.
  std::uint64_t drafted = 0;   ///< Tokens guessed.
  std::uint64_t accepted = 0;  ///< Tokens guessed rightly.

  /// 1 without a drafter, and for no tokens.
  double tokens_per_pass() const noexcept {
    return passes == 0 ? 1 : static_cast<double>(tokens) / static_cast<double>(passes);
  }
  /// Rejected tokens for each token of output.
  double waste() const noexcept {
    return tokens == 0 ? 0 : static_cast<double>(drafted - accepted) / static_cast<double>(tokens);
  }

  ReplayCounts& operator+=(const ReplayCounts& other) noexcept {
    tokens += other.tokens;
    passes += other.passes;
    drafted += other.drafted;
    accepted += other.accepted;
    return *this;
  }
};

/// A model's output and the prompt, if any, that led to it.
struct ReplayExchange {
  std::span<const std::int32_t> prompt{};
  std::span<const std::int32_t> output{};
};

/// Cuts `stream` after each separator; the last document needs none. In a `paired` stream, prompts and
/// outputs alternate, and a last prompt without a reply gets an empty output.
inline std::vector<ReplayExchange> split_exchanges(std::span<const std::int32_t> stream,
                                                   std::int32_t separator, bool paired) {
  const auto next_document = [&] {
    const auto found = std::find(stream.begin(), stream.end(), separator);
    const auto document =
        stream.first(static_cast<std::size_t>(found - stream.begin()) + (found != stream.end()));
    stream = stream.subspan(document.size());
    return document;
  };
  std::vector<ReplayExchange> exchanges;
  while (!stream.empty()) {
    ReplayExchange& exchange = exchanges.emplace_back();
    if (paired) exchange.prompt = next_document();
    exchange.output = next_document();
  }
  return exchanges;
}

/// Clears `drafter` and runs it as if a model answered `prompt`, which may be empty, with `output`.
/// A pass accepts the longest path of the draft that matches. Neither span may borrow from the drafter, and
/// its memory, if it has one, learns nothing.
Result<ReplayCounts> replay(Drafter& drafter, std::span<const std::int32_t> prompt,
                            std::span<const std::int32_t> output);

}  // namespace llmcore
