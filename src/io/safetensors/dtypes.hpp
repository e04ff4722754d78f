#pragma once

#include "llmcore/io/safetensors.hpp"

namespace llmcore {

/// Gives the tensor its format, and compares its shape with its size if the dtype is known.
void apply_dtype(SafetensorsTensor& tensor);

}  // namespace llmcore
