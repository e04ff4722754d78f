#pragma once

// What the loaders of the kinds of file share.

#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "compute/recorder.hpp"
#include "scorer/model.hpp"

namespace llmcore::scorer {

/// Puts weights on the device that the options name.
class Uploader {
 public:
  /// Borrows the options.
  explicit Uploader(const SentenceModelOptions& options);

  const Backend& backend() const { return backend_; }
  /// Of the matrices so far.
  std::size_t matrix_bytes() const { return matrix_bytes_; }

  /// The matrix, or what the host has instead.
  Matrix matrix(std::string_view name, const MatrixView& stored);
  /// The host is shown a composite's values as F32.
  Matrix composite(std::string_view name, const CompositeView& stored);

  template <BufferElement T>
  Buffer<T> buffer(const std::vector<T>& values) {
    Buffer<T> target = take(backend_.allocate<T>(values.size()));
    recorder_.upload<T>(values, target);
    recorder_.run();
    return target;
  }

 private:
  const SentenceModelOptions& options_;
  Backend backend_;
  compute::Recorder recorder_;
  std::size_t matrix_bytes_ = 0;
};

Model load_gpt2(const SafetensorsFile& stored, Uploader& uploader, Precision precision);

struct LlamaSettings;
Model load_llama(const TensorFile& file, const LlamaSettings& settings, Uploader& uploader,
                 Precision precision);

}  // namespace llmcore::scorer
