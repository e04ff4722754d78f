#pragma once

// From a tensor's record to its values. GGUF stores no sizes, forks give type numbers other meanings, and
// other tensors and keys can change what a tensor holds.

#include <cstdint>
#include <string_view>

#include "io/gguf/gguf_header.hpp"

namespace llmcore {

/// Gives each record its place in the file, and a format and a size or else a problem. Fails if one lies
/// outside the file.
void place_gguf_tensors(GgufHeader& header, std::uint64_t file_size);

/// Joins the tensors of a whole model with their scales, and marks those that are no plain weights.
void link_gguf_tensors(std::span<GgufTensor> tensors, const NameIndex<GgufTensor>& index,
                       const NameIndex<GgufValue>& keys);

}  // namespace llmcore
