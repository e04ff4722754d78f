#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "llmcore/base/executor.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/io/safetensors.hpp"

namespace llmcore {
namespace scorer {
class Gpt2Checkpoint;
}  // namespace scorer

/// How a model file stores its matrices.
enum class ModelWeights { int8, f16, f32 };

/// A folder in which Hugging Face's `transformers` saved a GPT-2, as the contents of a `SentenceModel` file.
class Gpt2Conversion {
 public:
  /// Reads only headers, and refuses a configuration whose arithmetic a sentence model cannot express.
  /// That is an activation other than GELU, another epsilon, inner width or attention scaling,
  /// cross-attention, or an untied head. It accepts the other names of extents, such as `hidden_size`, the
  /// embeddings as `lm_head.weight`, and the prefixes of PyTorch's wrappers, such as `_orig_mod.`.
  static Result<Gpt2Conversion> open(const std::string& folder, ModelWeights weights = ModelWeights::int8);

  /// Passes the bytes of all the `tensors` to `use`, in order. They do not depend on `executor`. What `use`
  /// throws becomes the error.
  Result<void> encode(const std::function<void(std::span<const std::byte>)>& use,
                      const std::shared_ptr<Executor>& executor = {}) const;

  /// Every file that it reads.
  const std::vector<std::string>& paths() const noexcept;
  /// How many numbers the model has learnt.
  std::uint64_t parameters() const noexcept { return parameters_; }
  /// The header of the safetensors file, without offsets.
  std::span<const SafetensorsFile::Entry> metadata() const noexcept { return metadata_; }
  std::span<const SafetensorsTensor> tensors() const noexcept { return tensors_; }

 private:
  Gpt2Conversion(const std::string& folder, ModelWeights weights);

  std::shared_ptr<const scorer::Gpt2Checkpoint> checkpoint_;
  ModelWeights weights_;
  std::uint64_t parameters_;
  std::vector<SafetensorsFile::Entry> metadata_;
  std::vector<SafetensorsTensor> tensors_;
};

}  // namespace llmcore
