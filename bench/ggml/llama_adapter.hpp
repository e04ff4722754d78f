#pragma once

// llama.cpp behind an interface, as adapter.hpp has ggml.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace llmcore::bench {

using Tokens = std::vector<std::int32_t>;

/// A sequence of tokens that a language model keeps in its cache. Every method waits for the device.
class Conversation {
 public:
  virtual ~Conversation() = default;

  virtual void truncate(std::size_t length) = 0;
  /// Predicts what follows each of the last `predictions` of `tokens`.
  virtual void append(const Tokens& tokens, std::size_t predictions) = 0;
  /// The same for the last, whose logits it returns, but for a constant.
  virtual std::vector<float> append_for_logits(const Tokens& tokens) = 0;
  /// Predicts every token of each text as a continuation, and keeps none.
  virtual void score(std::span<const Tokens> texts) = 0;
};

struct ConversationSetup {
  std::size_t max_tokens = 0;
  std::size_t max_texts = 0;
  int threads = 1;
  bool flash_attention = true;
};

class LlamaModel {
 public:
  virtual ~LlamaModel() = default;

  /// The model has to outlive it.
  virtual std::unique_ptr<Conversation> start(const ConversationSetup& setup) const = 0;
};

class Llama {
 public:
  virtual ~Llama() = default;

  /// `repack` is for the CPU.
  virtual std::unique_ptr<LlamaModel> load(const std::string& path, bool gpu, bool repack) const = 0;
};

}  // namespace llmcore::bench

extern "C" [[gnu::visibility("default")]] const llmcore::bench::Llama* llmcore_llama_adapter();
