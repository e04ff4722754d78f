#pragma once

// A kind of ggml memory in which weights are prepared as they are loaded.

#include <ggml-backend.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "llmcore/backend/backend.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore::ggml {

/// Its threads prepare weights, and sleep afterwards. It is never destroyed, as a host may exit at any time.
const Backend& backend();

/// A tensor whose memory holds a prepared matrix, with its experts stacked.
class Weight {
 public:
  /// Prepares `stored` into the tensor's memory. It should have come from one of `files`.
  Weight(const ggml_tensor& tensor, const void* stored,
         std::shared_ptr<const std::vector<std::string>> files);

  const Matrix& matrix() const { return matrix_; }
  Result<void> decode_row(std::size_t row, float* values) const;

  /// The bytes as they were stored, for the few uses that need them. They are mapped from the model's file
  /// once it proves to hold the same values, and this throws if it does not.
  const std::byte* stored() const;

 private:
  std::string name_;
  Matrix matrix_;
  std::shared_ptr<const std::vector<std::string>> files_;
  mutable std::mutex mutex_;
  mutable std::optional<GgufFile> file_;
};

/// The weight that `tensor` is or views, or null.
const Weight* weight_of(const ggml_tensor* tensor);

/// Whether `weight`, a source of `op`, runs faster prepared and grows no more than is allowed, or is one of
/// the small tensors that are only copied.
bool is_worth_taking(const ggml_tensor& weight, const ggml_tensor& op);

ggml_backend_buffer_type_t weights_buffer_type();
bool has_taken_weights();

}  // namespace llmcore::ggml
