#pragma once

// Writes a model as one file, with some tensors encoded and the rest as they are.

#include <functional>
#include <span>
#include <string>

#include "importance_file.hpp"
#include "tensor_quantizer.hpp"

namespace llmcore::cli {

/// Whether llama.cpp runs weights in this format.
bool llama_cpp_runs(const Format& format);

/// How many factors a GGUF copy can give the tensor, such that llama.cpp applies them.
std::size_t room_for_factors(const GgufFile& model, const StoredTensor& tensor);

struct ModelCopy {
  const TensorFile& file;
  TensorQuantizer& quantizer;
  /// In file order.
  std::span<Encoding> encodings;
  std::string path;
  /// Runs when all is written, before the file takes its name.
  std::function<void()> last_step;
};

/// With a `format`, which names the file's type, it stores blocks wherever llama.cpp runs them. Everywhere
/// else it stores the decoded values as F32.
void write_gguf_copy(const ModelCopy& copy, const Format* format, const ImportanceFile& importances);

/// Stores the decoded values as F32.
void write_safetensors_copy(const ModelCopy& copy);

}  // namespace llmcore::cli
