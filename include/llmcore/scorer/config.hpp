#pragma once

#include <cstddef>
#include <string_view>

namespace llmcore {

/// The shape of a sentence model, and the variants of its arithmetic.
struct SentenceModelConfig {
  static constexpr std::size_t max_vocab_size = std::size_t{1} << 21;
  static constexpr std::size_t max_layers = 256;
  static constexpr std::size_t max_width = 16384;
  static constexpr std::size_t max_context_length = std::size_t{1} << 24;

  std::size_t vocab_size = 0;  ///< Ids run from 0 to one below this.
  std::size_t layers = 0;
  std::size_t heads = 0;
  std::size_t width = 0;
  std::size_t context_length = 0;  ///< The window: positions for context and text together.
  bool gelu_tanh = false;          ///< GELU has its tanh form instead of the exact one.
  bool self_normalized = false;    ///< A logit is taken as the log-probability, with no softmax.
  std::size_t context_chars = 0;   ///< How much context the model is meant to see, or 0 if it does not say.
  /// "llama", "qwen2", "qwen3" or "qwen3moe"; or "gpt2" for a model file of llmcore's own kinds.
  std::string_view architecture = "gpt2";
};

}  // namespace llmcore
