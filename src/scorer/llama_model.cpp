// Loads a model that is shaped like Llama, from a GGUF file or a Hugging Face checkpoint.

#include <cmath>

#include "scorer/llama_settings.hpp"
#include "scorer/weight_reader.hpp"

namespace llmcore::scorer {
namespace {

/// What each kind of file calls a weight, before `.weight` or `.bias`.
struct WeightName {
  std::string_view gguf, checkpoint;
};

class LlamaLoader {
 public:
  LlamaLoader(const TensorFile& file, const LlamaSettings& settings, Uploader& uploader, Precision precision)
      : reader_(file, uploader),
        settings_(settings),
        precision_(precision),
        is_gguf_(file.gguf() != nullptr) {}

  /// Goes through the weights twice, so that a bad file is refused before any is read.
  void load(Model& model, std::vector<double>& frequencies) {
    read_weights(model);
    if (reader_.has(rope_factors)) reader_.values(rope_factors, frequencies.size());
    reader_.finish_checking();
    read_weights(model);
    if (!reader_.has(rope_factors)) return;
    const std::vector<float> factors = reader_.values(rope_factors, frequencies.size());
    for (std::size_t i = 0; i < factors.size(); ++i) {
      if (factors[i] <= 0)
        fail(ErrorCode::invalid_data, "tensor {}: value {} is not positive", quoted(rope_factors), i);
      frequencies[i] /= factors[i];
    }
  }

 private:
  static constexpr const char* rope_factors = "rope_freqs.weight";

  std::string stem(WeightName name) const {
    return prefix_ + std::string(is_gguf_ ? name.gguf : name.checkpoint);
  }

  Buffer<float> gain(WeightName name, std::size_t width) {
    return reader_.vector(stem(name) + ".weight", width);
  }

  Linear linear(WeightName name, std::size_t rows, std::size_t columns, bool needs_bias = false) {
    const std::string weight = stem(name) + ".weight";
    const std::string bias = stem(name) + ".bias";
    return {reader_.matrix({&weight, 1}, rows, columns),
            needs_bias || reader_.has(bias) ? reader_.vector(bias, rows) : Buffer<float>(), precision_};
  }

  /// A GGUF file has them stacked, and so has an MLX folder.
  Linear experts(WeightName name, std::size_t rows, std::size_t columns) {
    std::vector<std::string> names;
    const std::string stacked =
        is_gguf_ ? stem(name) + ".weight" : formatted("{}mlp.switch_mlp.{}.weight", prefix_, name.checkpoint);
    const bool is_stacked = is_gguf_ || reader_.has(stacked);
    if (is_stacked) names.push_back(stacked);
    for (std::size_t i = 0; !is_stacked && i < settings_.experts; ++i)
      names.push_back(formatted("{}mlp.experts.{}.{}.weight", prefix_, i, name.checkpoint));
    return {reader_.matrix(names, rows * settings_.experts / names.size(), columns), {}, precision_};
  }

  void read_attention(Block& block) {
    const std::size_t width = settings_.config.width;
    const Heads& heads = settings_.heads;
    const bool biased = settings_.family.needs_biases;
    block.attention_norm.gain = gain({"attn_norm", "input_layernorm"}, width);
    block.query = linear({"attn_q", "self_attn.q_proj"}, heads.queries * heads.width, width, biased);
    block.key = linear({"attn_k", "self_attn.k_proj"}, heads.keys * heads.width, width, biased);
    block.value = linear({"attn_v", "self_attn.v_proj"}, heads.keys * heads.width, width, biased);
    block.attended = linear({"attn_output", "self_attn.o_proj"}, width, heads.queries * heads.width);
    if (!settings_.family.normalizes_heads) return;
    block.query_gain = gain({"attn_q_norm", "self_attn.q_norm"}, heads.width);
    block.key_gain = gain({"attn_k_norm", "self_attn.k_norm"}, heads.width);
  }

  void read_feed_forward(Block& block) {
    const std::size_t width = settings_.config.width;
    const std::size_t inner = settings_.inner_width;
    block.feed_forward_norm.gain = gain({"ffn_norm", "post_attention_layernorm"}, width);
    if (settings_.experts == 0) {
      block.gate = linear({"ffn_gate", "mlp.gate_proj"}, inner, width);
      block.up = linear({"ffn_up", "mlp.up_proj"}, inner, width);
      block.down = linear({"ffn_down", "mlp.down_proj"}, width, inner);
      return;
    }
    // A router is small, and its rounding could change the choice.
    block.router = {reader_.router(stem({"ffn_gate_inp", "mlp.gate"}) + ".weight", settings_.experts, width),
                    {},
                    Precision::exact};
    block.gate = experts({"ffn_gate_exps", "gate_proj"}, inner, width);
    block.up = experts({"ffn_up_exps", "up_proj"}, inner, width);
    block.down = experts({"ffn_down_exps", "down_proj"}, width, inner);
  }

  void read_weights(Model& model) {
    const SentenceModelConfig& config = settings_.config;
    prefix_.clear();
    std::string tokens = stem({"token_embd", "model.embed_tokens"}) + ".weight";
    const std::string head = stem({"output", "lm_head"}) + ".weight";
    // A checkpoint may keep the one matrix under either name, or both. As in `transformers`, two that differ
    // are not tied.
    if (settings_.ties_head && reader_.has(tokens) && reader_.has(head))
      settings_.ties_head = reader_.are_copies(tokens, head);
    if (settings_.ties_head) {
      if (!reader_.has(tokens) && reader_.has(head)) tokens = head;
      reader_.ignore(head);
    }
    model.tokens = reader_.matrix({&tokens, 1}, config.vocab_size, config.width);
    model.head = {
        settings_.ties_head ? model.tokens : reader_.matrix({&head, 1}, config.vocab_size, config.width),
        {},
        precision_};
    model.final_norm.gain = gain({"output_norm", "model.norm"}, config.width);
    model.blocks.resize(config.layers);
    for (std::size_t layer = 0; layer < config.layers; ++layer) {
      prefix_ = formatted("{}.{}.", is_gguf_ ? "blk" : "model.layers", layer);
      read_attention(model.blocks[layer]);
      read_feed_forward(model.blocks[layer]);
    }
  }

  WeightReader reader_;
  LlamaSettings settings_;
  Precision precision_;
  bool is_gguf_;
  std::string prefix_;  ///< Of the layer being read.
};

}  // namespace

Model load_llama(const TensorFile& file, const LlamaSettings& settings, Uploader& uploader,
                 Precision precision) {
  Model model{.backend = uploader.backend(),
              .config = settings.config,
              .heads = settings.heads,
              .norm_kind = NormKind::rms,
              .epsilon = settings.epsilon,
              .activation = Activation::silu,
              .experts = settings.experts,
              .experts_used = settings.experts_used,
              .renormalizes_experts = settings.renormalizes_experts,
              .cache_type = precision == Precision::fast ? CacheType::f16 : CacheType::f32,
              .attention_precision = precision};
  std::vector<double> frequencies = settings.frequencies;
  LlamaLoader(file, settings, uploader, precision).load(model, frequencies);
  for (const double frequency : frequencies) {
    if (!std::isfinite(frequency))
      fail(ErrorCode::invalid_data, "the settings of RoPE give a frequency that is not finite");
  }
  model.rope = {frequencies.size(), settings.pairing, uploader.buffer(rope_frequencies(frequencies))};
  return model;
}

}  // namespace llmcore::scorer
