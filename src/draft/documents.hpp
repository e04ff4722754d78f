#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace llmcore::drafting {

/// A model's output and the prompt, if any, that led to it.
struct Exchange {
  std::span<const std::int32_t> prompt{};
  std::span<const std::int32_t> output{};
};

/// Cuts `stream` after each separator; the last document needs none. In a `paired` stream, prompts and
/// outputs alternate, and a last prompt without a reply gets an empty output.
inline std::vector<Exchange> split_exchanges(std::span<const std::int32_t> stream, std::int32_t separator,
                                             bool paired) {
  const auto next_document = [&] {
    const auto found = std::find(stream.begin(), stream.end(), separator);
    const std::span document(stream.begin(), found == stream.end() ? found : found + 1);
    stream = stream.subspan(document.size());
    return document;
  };
  std::vector<Exchange> exchanges;
  while (!stream.empty()) {
    Exchange& exchange = exchanges.emplace_back();
    if (paired) exchange.prompt = next_document();
    exchange.output = next_document();
  }
  return exchanges;
}

}  // namespace llmcore::drafting
