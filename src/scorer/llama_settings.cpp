#include "scorer/llama_settings.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/compute/vectors.hpp"

namespace llmcore::scorer {
namespace {

constexpr std::size_t max_inner_width = std::size_t{1} << 20;

/// The numbers of either kind of file, by key.
class Numbers {
 public:
  using Find = std::function<std::optional<double>(const std::string& key)>;

  Numbers(std::string prefix, Find find) : prefix_(std::move(prefix)), find_(std::move(find)) {}

  std::optional<double> find(std::string_view key) const { return find_(name(key)); }

  double positive(std::string_view key, std::optional<double> fallback = {}) const {
    const std::optional<double> found = find(key);
    if (!found && !fallback) fail(ErrorCode::invalid_data, "{} is missing", name(key));
    const double value = found ? *found : *fallback;
    if (!(value > 0 && value < 1e30))
      fail(ErrorCode::invalid_data, "{} must be a positive number, found {}", name(key), value);
    return value;
  }

  std::size_t extent(std::string_view key, std::size_t most, std::optional<double> fallback = {}) const {
    const double value = positive(key, fallback);
    if (value != std::floor(value))
      fail(ErrorCode::invalid_data, "{} must be whole, found {}", name(key), value);
    if (value > static_cast<double>(most))
      fail(ErrorCode::limit_exceeded, "{} is {}, over the limit of {}", name(key), value, most);
    return static_cast<std::size_t>(value);
  }

  /// A setting that is implemented only where it changes nothing.
  void require(std::string_view key, double neutral) const {
    if (const auto value = find(key); value && *value != neutral)
      fail(ErrorCode::unsupported, "{} is {}, and only {} is implemented", name(key), *value, neutral);
  }

  std::string name(std::string_view key) const { return prefix_ + std::string(key); }

 private:
  std::string prefix_;
  Find find_;
};

[[noreturn]] void refuse_setting(std::string_view key, std::string_view value, std::string_view known) {
  fail(ErrorCode::unsupported, "{} is {}, which is not implemented: expected {}", key, quoted(value), known);
}

const Family& family_named(std::string_view key, std::string_view name, std::string_view Family::*field) {
  std::string known;
  for (const Family& family : families) {
    if (family.*field == name) return family;
    known += formatted("{}{}",
                       known.empty()                       ? ""
                       : &family == std::end(families) - 1 ? " or "
                                                           : ", ",
                       family.*field);
  }
  refuse_setting(key, name, known);
}

/// What each kind of file calls the extents.
struct ExtentKeys {
  std::string_view layers, width, heads, key_heads, head_width, window;
};

void read_extents(const Numbers& numbers, const ExtentKeys& keys, std::size_t usual_head_width,
                  LlamaSettings& settings) {
  using Limits = SentenceModelConfig;
  SentenceModelConfig& config = settings.config;
  config.architecture = settings.family.architecture;
  config.layers = numbers.extent(keys.layers, Limits::max_layers);
  config.width = numbers.extent(keys.width, Limits::max_width);
  config.heads = numbers.extent(keys.heads, Limits::max_width);
  config.context_length = numbers.extent(keys.window, Limits::max_context_length);
  const std::size_t head_width = usual_head_width > 0 ? usual_head_width : config.width / config.heads;
  settings.heads = {config.heads, numbers.extent(keys.key_heads, Limits::max_width, config.heads),
                    numbers.extent(keys.head_width, Heads::max_width, head_width)};
  if (config.heads % settings.heads.keys != 0) {
    fail(ErrorCode::invalid_data, "{} ({}) does not divide {} ({})", numbers.name(keys.key_heads),
         settings.heads.keys, numbers.name(keys.heads), config.heads);
  }
  if (settings.heads.width % 2 != 0)
    fail(ErrorCode::invalid_data, "{} must be even, found {}", numbers.name(keys.head_width),
         settings.heads.width);
}

std::vector<double> plain_frequencies(std::size_t rotated, double base, double slowdown) {
  std::vector<double> frequencies(rotated / 2);
  for (std::size_t i = 0; i < frequencies.size(); ++i)
    frequencies[i] = std::pow(base, -2 * static_cast<double>(i) / static_cast<double>(rotated)) / slowdown;
  return frequencies;
}

/// Llama 3 slows the pairs that made few turns in its original window, and blends in between.
void slow_long_waves(const Numbers& scaling, std::vector<double>& frequencies) {
  const double factor = scaling.positive("factor");
  const double low = scaling.positive("low_freq_factor");
  const double high = scaling.positive("high_freq_factor");
  const double window = scaling.positive("original_max_position_embeddings");
  for (double& frequency : frequencies) {
    const double turns = frequency * window / (2 * std::numbers::pi);
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency *= kept + (1 - kept) / factor;
  }
}

Numbers numbers_of(const Json& object) {
  return {"", [object](const std::string& key) {
            const auto value = object.find(key);
            return value ? std::optional(value->number()) : std::nullopt;
          }};
}

/// `transformers` 5 has all of RoPE in `rope_parameters`. Earlier ones have `rope_scaling` beside the base.
std::vector<double> checkpoint_frequencies(const Json& json, std::size_t head_width) {
  const Numbers outer = numbers_of(json);
  outer.require("partial_rotary_factor", 1);
  double base = outer.positive("rope_theta", 10000);
  if (const auto parameters = json.find("rope_parameters")) {
    numbers_of(*parameters).require("partial_rotary_factor", 1);
    base = numbers_of(*parameters).positive("rope_theta", base);
  }
  const std::string_view key = json.find("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const auto scaling = json.find(key);
  if (!scaling) return plain_frequencies(head_width, base, 1);

  const Numbers inner = numbers_of(*scaling);
  inner.require("partial_rotary_factor", 1);
  const auto named = scaling->find(scaling->find("rope_type") ? "rope_type" : "type");
  const std::string type = named ? named->string() : "default";
  if (type != "default" && type != "linear" && type != "llama3")
    refuse_setting(key, type, "default, linear or llama3");
  return within(key, [&] {
    auto frequencies = plain_frequencies(head_width, inner.positive("rope_theta", base),
                                         type == "linear" ? inner.positive("factor") : 1);
    if (type == "llama3") slow_long_waves(inner, frequencies);
    return frequencies;
  });
}

bool is_on(const Json& json, std::string_view key) {
  const auto value = json.find(key);
  return value && value->boolean();
}

void refuse_checkpoint_variants(const Json& json) {
  if (const auto name = json.find("hidden_act");
      name && name->string() != "silu" && name->string() != "swish")
    refuse_setting("hidden_act", name->string(), "silu");
  for (const std::string_view key : {"use_sliding_window", "rope_traditional"}) {
    if (is_on(json, key)) refuse_setting(key, "true", "false");
  }
  if (json.find("is_causal") && !is_on(json, "is_causal")) refuse_setting("is_causal", "false", "true");
  if (const auto types = json.find("layer_types")) {
    for (const Json& type : types->items()) {
      if (type.string() != "full_attention")
        refuse_setting("one of layer_types", type.string(), "full_attention");
    }
  }
  if (const auto dense = json.find("mlp_only_layers"); dense && dense->size() > 0)
    refuse_setting("mlp_only_layers", dense->text(), "none");
  numbers_of(json).require("decoder_sparse_step", 1);
}

LlamaSettings parse_checkpoint_settings(const Json& json) {
  const std::string type = json["model_type"].string();
  if (type == "gpt2")
    fail(ErrorCode::unsupported, "model_type is gpt2: make a model file of it with `llmcore convert`");
  LlamaSettings settings{.family = family_named("model_type", type, &Family::model_type),
                         .pairing = RopePairing::halves};
  refuse_checkpoint_variants(json);
  const Numbers numbers = numbers_of(json);
  read_extents(numbers,
               {"num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "head_dim",
                "max_position_embeddings"},
               settings.family.usual_head_width, settings);
  settings.config.vocab_size = numbers.extent("vocab_size", SentenceModelConfig::max_vocab_size);
  settings.epsilon = static_cast<float>(numbers.positive("rms_norm_eps", 1e-6));
  settings.frequencies = checkpoint_frequencies(json, settings.heads.width);
  settings.ties_head = is_on(json, "tie_word_embeddings");
  settings.inner_width = numbers.extent(
      settings.family.has_experts ? "moe_intermediate_size" : "intermediate_size", max_inner_width);
  if (settings.family.has_experts) {
    settings.experts = numbers.extent("num_experts", Routing::max_experts, numbers.find("num_local_experts"));
    settings.experts_used = numbers.extent("num_experts_per_tok", settings.experts);
    settings.renormalizes_experts = is_on(json, "norm_topk_prob");
  }
  return settings;
}

std::vector<double> gguf_frequencies(const GgufFile& file, const Numbers& numbers, std::size_t head_width) {
  const std::string type_key = numbers.name("rope.scaling.type");
  const std::string type = file.find(type_key) ? take(file.get<std::string>(type_key)) : "linear";
  if (type != "none" && type != "linear") refuse_setting(type_key, type, "none or linear");
  numbers.require("rope.scaling.attn_factor", 1);
  const std::string_view factor_key =
      numbers.find("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  const bool scales = type == "linear" && numbers.find(factor_key).value_or(0) != 0;
  const std::size_t rotated = numbers.extent("rope.dimension_count", head_width, head_width);
  if (rotated % 2 != 0)
    fail(ErrorCode::invalid_data, "{} must be even, found {}", numbers.name("rope.dimension_count"), rotated);
  return plain_frequencies(rotated, numbers.positive("rope.freq_base", 10000),
                           scales ? numbers.positive(factor_key) : 1);
}

void refuse_gguf_variants(const Numbers& numbers, const LlamaSettings& settings) {
  numbers.require("attention.value_length", static_cast<double>(settings.heads.width));
  numbers.require("attention.causal", 1);
  for (const std::string_view key :
       {"attention.scale", "attention.clamp_kqv", "attention.max_alibi_bias", "attn_logit_softcapping",
        "final_logit_softcapping", "expert_shared_count"})
    numbers.require(key, 0);
  for (const std::string_view key :
       {"logit_scale", "residual_scale", "embedding_scale", "expert_weights_scale", "expert_group_count"}) {
    if (numbers.find(key) != 0) numbers.require(key, 1);
  }
  if (numbers.find("attention.sliding_window") < static_cast<double>(settings.config.context_length))
    numbers.require("attention.sliding_window", 0);
  if (!settings.family.has_experts) numbers.require("expert_count", 0);
}

}  // namespace

LlamaSettings read_gguf_settings(const GgufFile& file) {
  if (!file.find("general.architecture"))
    fail(ErrorCode::invalid_data, "it is no model: general.architecture is missing");
  const std::string architecture = take(file.get<std::string>("general.architecture"));
  LlamaSettings settings{.family = family_named("general.architecture", architecture, &Family::architecture)};
  const Numbers numbers(architecture + ".", [&](const std::string& key) -> std::optional<double> {
    const GgufValue* value = file.find(key);
    if (!value) return std::nullopt;
    if (const Result<bool> flag = value->as<bool>()) return *flag ? 1 : 0;
    return take(value->as<double>());
  });
  read_extents(numbers,
               {"block_count", "embedding_length", "attention.head_count", "attention.head_count_kv",
                "attention.key_length", "context_length"},
               0, settings);
  refuse_gguf_variants(numbers, settings);
  const GgufTensor* tokens = file.find_tensor("token_embd.weight");
  if (!tokens || tokens->rows() == 0)
    fail(ErrorCode::invalid_data, "tensor \"token_embd.weight\" is missing");
  settings.config.vocab_size = tokens->rows();
  if (tokens->rows() > SentenceModelConfig::max_vocab_size) {
    fail(ErrorCode::limit_exceeded, "{} tokens are over the limit of {}", tokens->rows(),
         SentenceModelConfig::max_vocab_size);
  }
  settings.epsilon = static_cast<float>(numbers.positive("attention.layer_norm_rms_epsilon"));
  settings.pairing = settings.family.gguf_pairing;
  settings.frequencies = gguf_frequencies(file, numbers, settings.heads.width);
  settings.ties_head = file.find_tensor("output.weight") == nullptr;
  settings.inner_width = numbers.extent(
      settings.family.has_experts ? "expert_feed_forward_length" : "feed_forward_length", max_inner_width);
  if (settings.family.has_experts) {
    settings.experts = numbers.extent("expert_count", Routing::max_experts);
    settings.experts_used = numbers.extent("expert_used_count", settings.experts);
    settings.renormalizes_experts = numbers.find("expert_weights_norm") != 0;
  }
  return settings;
}

LlamaSettings read_checkpoint_settings(const std::string& config_path) {
  LlamaSettings settings;
  read_json_file(config_path, std::uint64_t{8} << 20,
                 [&](const Json& json) { settings = parse_checkpoint_settings(json); });
  return settings;
}

}  // namespace llmcore::scorer
