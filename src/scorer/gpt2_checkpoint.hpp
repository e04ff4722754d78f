#pragma once

#include <map>
#include <string>
#include <vector>

#include "llmcore/backend/backend.hpp"
#include "llmcore/io/tensor_file.hpp"
#include "llmcore/scorer/config.hpp"
#include "scorer/model_file.hpp"

namespace llmcore::scorer {

/// A folder in which Hugging Face's `transformers` saved a GPT-2, seen as a sentence model.
class Gpt2Checkpoint {
 public:
  /// Refuses a configuration whose arithmetic a sentence model cannot express.
  explicit Gpt2Checkpoint(const std::string& folder);

  const std::string& folder() const { return folder_; }
  const SentenceModelConfig& config() const { return config_; }

  /// Every file that it reads.
  const std::vector<std::string>& paths() const { return paths_; }

  /// The values of one of the model's parameters, with a matrix as `[output, input]`.
  std::vector<float> read(const Parameter& parameter, const Backend& backend) const;

 private:
  std::string folder_;
  SentenceModelConfig config_;
  TensorFile file_;
  std::vector<std::string> paths_;
  /// By the name that GPT-2 itself has for them. A tied tensor may be stored more than once.
  std::multimap<std::string, const StoredTensor*> tensors_;
};

}  // namespace llmcore::scorer
