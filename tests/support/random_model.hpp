#pragma once

// Seeded sentence models of any shape, for tests and benchmarks.

#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "llmcore/scorer/config.hpp"
#include "support/files.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {

/// The contents of a model file, which a test may damage before it takes the bytes.
struct ModelContents {
  struct Tensor {
    std::string dtype{};
    std::vector<std::size_t> shape{};
    std::string data{};
  };

  std::map<std::string, std::string> metadata{};
  std::map<std::string, Tensor> tensors{};

  /// Nothing is padded, so tensors lie at any alignment.
  std::string bytes() const {
    JsonValue header{{"__metadata__", metadata}};
    std::string data;
    for (const auto& [name, tensor] : tensors) {
      const std::vector offsets{data.size(), data.size() + tensor.data.size()};
      header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", offsets}};
      data += tensor.data;
    }
    return raw_bytes<std::uint64_t>({json_text(header).size()}) + json_text(header) + data;
  }
};

/// The characters that a random model has for these ids, which start at 3.
inline std::string spelled(std::span<const std::int32_t> ids) {
  std::string text;
  for (const std::int32_t id : ids) append_utf8(text, U'一' + id);
  return text;
}

inline std::string config_text(const SentenceModelConfig& config) {
  JsonValue json{{"vocab", config.vocab_size},
                 {"n_layer", config.layers},
                 {"n_head", config.heads},
                 {"n_embd", config.width},
                 {"context", config.context_length},
                 {"gelu_tanh", config.gelu_tanh},
                 {"self_normalized", config.self_normalized}};
  if (config.context_chars > 0) json["context_chars"] = config.context_chars;
  return json_text(json);
}

/// An int8 model whose weights are scaled so that its logits spread like those of a trained one.
inline ModelContents random_model(const SentenceModelConfig& config, std::uint64_t seed = 1) {
  std::vector<std::string> tokens{"<pad>", "<unk>", "<bos>"};
  for (std::int32_t id = 3; tokens.size() < config.vocab_size; ++id) tokens.push_back(spelled({&id, 1}));
  ModelContents model{.metadata = {{"format", "chinese-ime-lm"},
                                   {"version", "1"},
                                   {"config", config_text(config)},
                                   {"vocab", json_text(tokens)}}};
  Random random(seed);
  const auto floats = [&](const std::string& name, std::vector<std::size_t> shape, float mean,
                          float deviation) {
    std::vector<float> values(shape.size() == 1 ? shape[0] : shape[0] * shape[1]);
    for (float& value : values) value = mean + deviation * random.gaussian();
    model.tensors[name] = {"F32", std::move(shape), raw_bytes(values)};
  };
  const auto matrix = [&](const std::string& name, std::size_t rows, std::size_t columns, float gain) {
    std::string codes(rows * columns, '\0');
    for (char& code : codes) {  // The sum of four uniform numbers is close enough to a Gaussian.
      const std::uint64_t bits = random.next();
      code = static_cast<char>((bits & 63) + (bits >> 8 & 63) + (bits >> 16 & 63) + (bits >> 24 & 63) - 126);
    }
    constexpr float code_deviation = 37;
    const float scale = gain / std::sqrt(static_cast<float>(columns)) / code_deviation;
    model.tensors[name] = {"I8", {rows, columns}, std::move(codes)};
    floats(name + ".scale", {rows}, scale, scale / 10);
  };
  const auto norm = [&](const std::string& name) {
    floats(name + ".weight", {config.width}, 1, 0.1F);
    floats(name + ".bias", {config.width}, 0, 0.1F);
  };
  const auto linear = [&](const std::string& name, std::size_t rows, std::size_t columns, float gain) {
    matrix(name + ".weight", rows, columns, gain);
    floats(name + ".bias", {rows}, 0, 0.02F);
  };

  const std::size_t width = config.width;
  matrix("tok.weight", config.vocab_size, width, 2);
  floats("pos.weight", {config.context_length, width}, 0, 1 / std::sqrt(static_cast<float>(width)));
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = formatted("blocks.{}.", layer);
    norm(block + "ln1");
    linear(block + "qkv", 3 * width, width, 1.2F);
    linear(block + "proj", width, width, 0.4F);
    norm(block + "ln2");
    linear(block + "fc", 4 * width, width, 1);
    linear(block + "out", width, 4 * width, 0.4F);
  }
  norm("ln_f");
  return model;
}

}  // namespace llmcore::test
