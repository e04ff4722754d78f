#pragma once

#include <string>
#include <vector>

#include "llmcore/backend/backend.hpp"
#include "scorer/model_file.hpp"
#include "scorer/vocabulary.hpp"

namespace llmcore::scorer {

struct Norm {
  Buffer<float> gain{};
  Buffer<float> bias{};
};

struct Linear {
  Matrix weight{};
  Buffer<float> bias{};
  Precision precision{};
};

struct Block {
  Norm ln1{};
  Linear qkv{};
  Linear proj{};
  Norm ln2{};
  Linear fc{};
  Linear out{};
};

/// A model on its device, shared by all its scorers and never changed.
struct Model {
  Backend backend;
  SentenceModelConfig config{};
  Vocabulary vocabulary{};
  std::string license{};
  std::string attribution{};

  Matrix tokens{};  ///< The embeddings, and also the head.
  Precision head_precision{};
  Buffer<float> positions{};
  std::vector<Block> blocks{};
  Norm ln_f{};
};

/// Moves a file's tensors to the backend one at a time, so that no second copy of the model ever exists.
Model load_model(const ModelFile& file, const Backend& backend, Precision precision);

}  // namespace llmcore::scorer
