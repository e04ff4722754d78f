#pragma once

// The families that are shaped like Llama, and what a file says about one of their models.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmcore/compute/attention.hpp"
#include "llmcore/io/gguf.hpp"
#include "llmcore/scorer/config.hpp"

namespace llmcore::scorer {

struct Family {
  std::string_view architecture;  ///< In a GGUF file.
  std::string_view model_type;    ///< In a `config.json`.
  /// A checkpoint always pairs by halves, but Llama's rows are permuted on their way into a GGUF file.
  RopePairing gguf_pairing = RopePairing::halves;
  /// Whether queries, keys and values must have biases. Any product may.
  bool needs_biases = false;
  bool normalizes_heads = false;
  bool has_experts = false;
  /// If a `config.json` names none. Zero: the width over the heads.
  std::size_t usual_head_width = 0;
};

inline constexpr Family families[] = {
    {.architecture = "llama", .model_type = "llama", .gguf_pairing = RopePairing::neighbours},
    {.architecture = "qwen2", .model_type = "qwen2", .needs_biases = true},
    {.architecture = "qwen3", .model_type = "qwen3", .normalizes_heads = true, .usual_head_width = 128},
    {.architecture = "qwen3moe", .model_type = "qwen3_moe", .normalizes_heads = true, .has_experts = true},
};

/// Every extent is within its limits.
struct LlamaSettings {
  Family family{};
  SentenceModelConfig config{};
  Heads heads{};
  /// Of the feed-forward layer, or of one expert.
  std::size_t inner_width = 0;
  float epsilon = 0;
  RopePairing pairing{};
  /// In radians a position, for each pair.
  std::vector<double> frequencies{};
  bool ties_head = false;
  std::size_t experts = 0;
  std::size_t experts_used = 1;
  bool renormalizes_experts = true;
};

/// Each refuses, by its name, an architecture or a setting that the forward pass lacks.
LlamaSettings read_gguf_settings(const GgufFile& file);
LlamaSettings read_checkpoint_settings(const std::string& config_path);

}  // namespace llmcore::scorer
