#pragma once

// A small Llama engine on llmcore's public API: the products are the library's, the rest is its own.

#include <algorithm>
#include <cmath>
#include <llmcore/llmcore.hpp>
#include <string>
#include <vector>

#include "must.hpp"

class Llama {
 public:
  using Floats = std::vector<float>;

  Llama(const llmcore::GgufFile& file, const llmcore::Backend& backend)
      : backend_(backend),
        list_(must(backend.make_command_list())),
        heads_(must(file.get<std::uint32_t>("llama.attention.head_count"))),
        key_heads_(must(file.get<std::uint32_t>("llama.attention.head_count_kv"))),
        epsilon_(must(file.get<float>("llama.attention.layer_norm_rms_epsilon"))) {
    const auto matrix = [&](const std::string& name) {
      return must(backend.prepare(must(file.matrix(name + ".weight"))));
    };
    const auto vector = [&](const std::string& name) {
      const llmcore::MatrixView view = must(file.matrix(name + ".weight"));
      Floats values(view.columns);
      must(backend.decode(view, values));
      return values;
    };
    embedding_ = matrix("token_embd");
    head_ = matrix("output");
    final_gain_ = vector("output_norm");
    for (std::uint32_t i = 0; i < must(file.get<std::uint32_t>("llama.block_count")); ++i) {
      const std::string block = "blk." + std::to_string(i) + ".";
      layers_.push_back({vector(block + "attn_norm"), vector(block + "ffn_norm"), matrix(block + "attn_q"),
                         matrix(block + "attn_k"), matrix(block + "attn_v"), matrix(block + "attn_output"),
                         matrix(block + "ffn_gate"), matrix(block + "ffn_up"), matrix(block + "ffn_down")});
    }
  }

  /// Runs `tokens` from `position` on, forgetting any later ones, and returns the likeliest token after each.
  std::vector<std::int32_t> best_after(std::span<const std::int32_t> tokens, std::size_t position) {
    const std::size_t width = embedding_.columns();
    Floats state(tokens.size() * width);
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      const auto row = static_cast<std::size_t>(tokens[i]);
      must(backend_.decode(embedding_, std::span(state).subspan(i * width, width), {row, row + 1}));
    }
    for (Layer& layer : layers_) {
      const Floats attended =
          product(layer.output, attend(layer, normalized(state, layer.attention_gain), position));
      for (std::size_t i = 0; i < state.size(); ++i) state[i] += attended[i];
      add_feed_forward(layer, state);
    }
    const Floats logits = product(head_, normalized(state, final_gain_));
    std::vector<std::int32_t> best;
    for (auto row = logits.begin(); row != logits.end(); row += head_.rows()) {
      best.push_back(static_cast<std::int32_t>(std::max_element(row, row + head_.rows()) - row));
    }
    return best;
  }

 private:
  struct Layer {
    Floats attention_gain, feed_forward_gain;
    llmcore::Matrix query, key, value, output, gate, up, down;
    Floats keys{}, values{};
  };

  Floats product(const llmcore::Matrix& matrix, const Floats& input) const {
    Floats output(input.size() / matrix.columns() * matrix.rows());
    must(backend_.matmul(matrix, input, output));
    return output;
  }

  Floats normalized(Floats vectors, const Floats& gain) const {
    for (std::size_t start = 0; start < vectors.size(); start += gain.size()) {
      float squares = 0;
      for (std::size_t i = 0; i < gain.size(); ++i) squares += vectors[start + i] * vectors[start + i];
      const float scale = 1 / std::sqrt(squares / gain.size() + epsilon_);
      for (std::size_t i = 0; i < gain.size(); ++i) vectors[start + i] *= scale * gain[i];
    }
    return vectors;
  }

  std::size_t head_width() const { return embedding_.columns() / heads_; }

  Floats rotated(const llmcore::Matrix& matrix, const Floats& input, std::size_t position) const {
    Floats vectors = product(matrix, input);
    for (std::size_t i = 0; i < vectors.size(); i += 2) {
      const std::size_t place = position + i / matrix.rows();
      const float angle = place * std::pow(1e4f, -static_cast<float>(i % head_width()) / head_width());
      const float x = vectors[i], y = vectors[i + 1];
      vectors[i] = x * std::cos(angle) - y * std::sin(angle);
      vectors[i + 1] = x * std::sin(angle) + y * std::cos(angle);
    }
    return vectors;
  }

  Floats attend(Layer& layer, const Floats& input, std::size_t position) const {
    const std::size_t key_width = layer.key.rows();
    const auto store = [&](Floats& cache, const Floats& vectors) {
      cache.resize(position * key_width);
      cache.insert(cache.end(), vectors.begin(), vectors.end());
    };
    store(layer.keys, rotated(layer.key, input, position));
    store(layer.values, product(layer.value, input));
    const Floats queries = rotated(layer.query, input, position);

    Floats mixed(queries.size());
    for (std::size_t query = 0; query < queries.size(); query += head_width()) {
      const std::size_t head = query / head_width() % heads_ / (heads_ / key_heads_) * head_width();
      Floats weights(position + query / layer.query.rows() + 1);
      for (std::size_t t = 0; t < weights.size(); ++t) {
        for (std::size_t i = 0; i < head_width(); ++i)
          weights[t] += queries[query + i] * layer.keys[t * key_width + head + i];
      }
      const float greatest = *std::max_element(weights.begin(), weights.end());
      float total = 0;
      for (float& weight : weights)
        total += weight = std::exp((weight - greatest) / std::sqrt(1.0f * head_width()));
      for (std::size_t t = 0; t < weights.size(); ++t) {
        for (std::size_t i = 0; i < head_width(); ++i) {
          mixed[query + i] += weights[t] / total * layer.values[t * key_width + head + i];
        }
      }
    }
    return mixed;
  }

  /// SwiGLU and the residual as one submission.
  void add_feed_forward(const Layer& layer, Floats& state) {
    const std::size_t count = state.size() / embedding_.columns();
    const Floats input = normalized(state, layer.feed_forward_gain);
    const auto x = must(backend_.allocate(input.size()));
    const auto hidden = must(backend_.allocate(count * layer.up.rows()));
    const auto y = must(backend_.allocate(state.size()));
    must(list_.upload(input, x));
    must(list_.upload(state, y));
    must(list_.multiply_gated(
        {.matrix = layer.gate, .input = x, .count = count, .activation = llmcore::Activation::silu},
        {.matrix = layer.up, .input = x, .output = hidden, .count = count}));
    must(list_.multiply({.matrix = layer.down, .input = hidden, .output = y, .count = count, .residual = y}));
    must(list_.download(y, state));
    must(list_.run());
  }

  llmcore::Backend backend_;
  llmcore::CommandList list_;
  std::size_t heads_, key_heads_;
  float epsilon_;
  llmcore::Matrix embedding_, head_;
  Floats final_gain_;
  std::vector<Layer> layers_;
};
