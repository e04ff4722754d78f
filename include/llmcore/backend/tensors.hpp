#pragma once

// A file's tensor by name on a backend, whether it is stored as one tensor or as several.

#include <span>
#include <string_view>

#include "llmcore/backend/backend.hpp"
#include "llmcore/io/tensor_file.hpp"

namespace llmcore {

Result<Matrix> prepare_tensor(const Backend& backend, const TensorFile& file, std::string_view name);

/// Writes the exact values of some rows to `output`, which holds just that many.
Result<void> decode_tensor(const Backend& backend, const TensorFile& file, std::string_view name,
                           std::span<float> output, Range rows = {});

}  // namespace llmcore
