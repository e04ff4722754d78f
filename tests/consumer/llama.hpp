#pragma once

// A small Llama engine on llmcore's public API. A step is one submission, on any backend, and is recorded
// only the first time that so many tokens come at once.

#include <cmath>
#include <llmcore/llmcore.hpp>
#include <map>
#include <string>
#include <vector>

#include "must.hpp"

class Llama {
 public:
  using Ids = std::vector<std::int32_t>;

  /// It remembers `window` positions, and takes up to `most_tokens` in a step.
  Llama(const llmcore::GgufFile& file, const llmcore::Backend& backend, std::size_t window,
        std::size_t most_tokens)
      : backend_(backend),
        window_(window),
        epsilon_(must(file.get<float>("llama.attention.layer_norm_rms_epsilon"))) {
    const auto setting = [&](const std::string& key) {
      return must(file.get<std::uint32_t>("llama." + key));
    };
    const auto matrix = [&](const std::string& name) {
      return must(backend.prepare(must(file.matrix(name + ".weight"))));
    };
    const auto gain = [&](const std::string& name) {
      std::vector<float> values(width_);
      must(llmcore::decode(must(file.matrix(name + ".weight")), values));
      return uploaded(values);
    };
    width_ = setting("embedding_length");
    const std::size_t heads = setting("attention.head_count");
    heads_ = {heads, setting("attention.head_count_kv"), width_ / heads};

    const double base =
        file.find("llama.rope.freq_base") ? must(file.get<double>("llama.rope.freq_base")) : 1e4;
    std::vector<double> frequencies;
    for (std::size_t i = 0; i < heads_.width; i += 2)
      frequencies.push_back(std::pow(base, -1.0 * i / heads_.width));
    frequencies_ = uploaded(llmcore::rope_frequencies(frequencies));

    embedding_ = matrix("token_embd");
    head_ = file.find_tensor("output.weight") ? matrix("output") : embedding_;
    final_gain_ = gain("output_norm");
    const std::size_t cached = window * llmcore::slot_elements(heads_, llmcore::CacheType::f16);
    for (std::uint32_t i = 0; i < setting("block_count"); ++i) {
      const std::string block = "blk." + std::to_string(i) + ".";
      layers_.push_back({gain(block + "attn_norm"),
                         gain(block + "ffn_norm"),
                         matrix(block + "attn_q"),
                         matrix(block + "attn_k"),
                         matrix(block + "attn_v"),
                         matrix(block + "attn_output"),
                         matrix(block + "ffn_gate"),
                         matrix(block + "ffn_up"),
                         matrix(block + "ffn_down"),
                         {must(backend.allocate(cached)), must(backend.allocate(cached)), window,
                          llmcore::CacheType::f16}});
    }
    for (Floats* vectors : {&stream_, &normed_, &queries_, &keys_, &values_, &attended_})
      *vectors = must(backend.allocate(most_tokens * width_));
    inner_ = must(backend.allocate(most_tokens * layers_.front().up.rows()));
  }

  /// Runs `tokens` from `position` on, forgetting any later ones, and returns the likeliest token after each.
  const Ids& best_after(std::span<const std::int32_t> tokens, std::size_t position) {
    require(position + tokens.size() <= window_, "the window is full");
    const std::size_t count = tokens.size();
    if (!steps_.contains(count)) steps_.emplace(count, record_step(count));
    Step& step = steps_.at(count);
    for (std::size_t i = 0; i < count; ++i) {
      step.inputs[i] = tokens[i];
      step.inputs[count + i] = static_cast<std::int32_t>(position + i);
      step.inputs[2 * count + 3 * i] = static_cast<std::int32_t>(position + i + 1);  // It sees itself too.
    }
    must(step.list.run());
    return step.best;
  }

 private:
  using Floats = llmcore::Buffer<float>;
  using Indices = llmcore::Buffer<std::int32_t>;

  struct Layer {
    Floats attention_gain, feed_forward_gain;
    llmcore::Matrix query, key, value, output, gate, up, down;
    llmcore::KeyValueCache cache;
  };

  struct Step {
    Ids inputs;  ///< The tokens, their positions, which are also their slots, and their paths.
    Ids best;
    llmcore::CommandList list;
  };

  template <typename T>
  llmcore::Buffer<T> uploaded(const std::vector<T>& values) const {
    auto buffer = must(backend_.allocate<T>(values.size()));
    auto list = must(backend_.make_command_list());
    must(list.upload(values, buffer));
    must(list.run());
    return buffer;
  }

  Step record_step(std::size_t count) const {
    Step step{Ids(5 * count), Ids(count), must(backend_.make_command_list())};
    llmcore::CommandList& list = step.list;
    const Indices inputs = must(backend_.allocate<std::int32_t>(step.inputs.size()));
    const Indices positions = inputs.view(count);
    const Indices best = must(backend_.allocate<std::int32_t>(count));
    const auto normalize = [&](const Floats& gain) {
      must(list.normalize({.input = stream_,
                           .output = normed_,
                           .count = count,
                           .width = width_,
                           .gain = gain,
                           .epsilon = epsilon_}));
    };
    const auto add_to_stream = [&](const llmcore::Matrix& matrix, const Floats& input) {
      must(list.multiply(
          {.matrix = matrix, .input = input, .output = stream_, .count = count, .residual = stream_}));
    };

    must(list.upload(step.inputs, inputs));
    must(list.gather(embedding_, inputs, count, stream_));
    for (const Layer& layer : layers_) {
      normalize(layer.attention_gain);
      must(list.multiply({layer.query, normed_, queries_, count}));
      must(list.multiply({layer.key, normed_, keys_, count}, {layer.value, normed_, values_, count}));
      must(list.rotate_and_store(
          {.queries = queries_,
           .keys = keys_,
           .values = values_,
           .count = count,
           .heads = heads_,
           .rope = {heads_.width / 2, llmcore::RopePairing::neighbours, frequencies_, positions},
           .cache = layer.cache,
           .slots = positions}));
      must(list.attend({.queries = queries_,
                        .output = attended_,
                        .count = count,
                        .heads = heads_,
                        .scale = 1 / std::sqrt(static_cast<float>(heads_.width)),
                        .cache = layer.cache,
                        .paths = inputs.view(2 * count),
                        .max_length = window_}));
      add_to_stream(layer.output, attended_);
      normalize(layer.feed_forward_gain);
      must(list.multiply_gated(
          {.matrix = layer.gate, .input = normed_, .count = count, .activation = llmcore::Activation::silu},
          {layer.up, normed_, inner_, count}));
      add_to_stream(layer.down, inner_);
    }
    normalize(final_gain_);
    must(list.reduce_logits({.head = head_, .input = normed_, .count = count, .best_tokens = best}));
    must(list.download(best, step.best));
    must(list.freeze());
    return step;
  }

  llmcore::Backend backend_;
  std::size_t window_, width_ = 0;
  float epsilon_;
  llmcore::Heads heads_;
  Indices frequencies_;
  llmcore::Matrix embedding_, head_;
  Floats final_gain_;
  std::vector<Layer> layers_;
  Floats stream_, normed_, queries_, keys_, values_, attended_, inner_;
  std::map<std::size_t, Step> steps_;  ///< By the number of tokens.
};
