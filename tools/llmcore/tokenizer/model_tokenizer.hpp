#pragma once

// Finding the tokenizer of a model: in a GGUF file, beside a Hugging Face checkpoint, or in a sentence model.

#include <cstdint>
#include <string>
#include <vector>

#include "llmcore/io/tensor_file.hpp"
#include "tokenizer/tokenizer.hpp"

namespace llmcore::cli {

/// `model` is whatever `TensorFile` opens, a folder even without weights, or a tokenizer.json.
Tokenizer open_tokenizer(const std::string& model);

/// Every file that `open_tokenizer` may read, or that belongs to the model, and so must not be replaced.
std::vector<std::string> model_paths(const std::string& model);

Tokenizer tokenizer_of(const TensorFile& model);

/// Whether there is anything for `tokenizer_of` to read, even if it is of a kind that it refuses.
bool has_tokenizer(const TensorFile& model);

/// The end tokens that a model gives by number, whatever its tokenizer.
std::vector<std::int32_t> end_ids_of(const TensorFile& model);

}  // namespace llmcore::cli
