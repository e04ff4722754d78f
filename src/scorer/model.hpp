#pragma once

#include <string>
#include <vector>

#include "llmcore/scorer/sentence_model.hpp"
#include "scorer/vocabulary.hpp"

namespace llmcore::scorer {

/// What a norm has learnt. Here and below, what a family lacks is empty.
struct Gains {
  Buffer<float> gain{};
  Buffer<float> bias{};
};

struct Linear {
  Matrix weight{};
  Buffer<float> bias{};
  Precision precision{};
};

struct Block {
  Gains attention_norm{};
  Linear query{};  ///< Without `key` and `value`, it gives all three, one after another.
  Linear key{};
  Linear value{};
  Buffer<float> query_gain{};
  Buffer<float> key_gain{};
  Linear attended{};
  Gains feed_forward_norm{};
  Linear router{};  ///< With one, the next three are stacks of experts.
  Linear gate{};
  Linear up{};
  Linear down{};
};

/// A model on its device, shared by all its scorers and never changed. It is all that the forward pass knows
/// of a family.
struct Model {
  Backend backend;
  SentenceModelConfig config{};
  Vocabulary vocabulary{};
  std::string license{};
  std::string attribution{};

  Heads heads{};
  NormKind norm_kind{};
  float epsilon = 0;
  Activation activation{};
  Rope rope{};  ///< Without positions.
  std::size_t experts = 0;
  std::size_t experts_used = 1;
  bool renormalizes_experts = true;
  CacheType cache_type = CacheType::f32;
  Precision attention_precision = Precision::exact;

  Matrix tokens{};
  Buffer<float> positions{};  ///< A learnt vector for each.
  std::vector<Block> blocks{};
  Gains final_norm{};
  Linear head{};
  std::size_t matrix_bytes = 0;
};

/// Moves a file's tensors to the backend one at a time, so that no second copy of the model ever exists.
Model load_model(const TensorFile& file, const SentenceModelOptions& options);

}  // namespace llmcore::scorer
