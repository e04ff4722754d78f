#pragma once

// The small tokenizers of tests/fixtures/tokenizer.

#include <string>
#include <string_view>

#include "support/gguf_builder.hpp"

namespace llmcore::test {

inline constexpr const char* tokenizer_fixtures[] = {"gpt2", "smollm", "llama3", "qwen", "llama2", "mistral"};

/// Its tokenizer.json.
std::string tokenizer_path(std::string_view name);

/// `file` with the keys that llama.cpp's converter would write: for byte-level BPE if a `pre_tokenizer` is
/// named, and otherwise for SentencePiece.
GgufBuilder gguf_tokenizer(std::string_view name, std::string_view pre_tokenizer = {}, GgufBuilder file = {});

/// The tiny Llama of tests/fixtures/scorer/families, with a SentencePiece vocabulary: `<unk>`, `<s>`, `</s>`,
/// a space, the letters from id 4, each with a space before it from 30, and from 56 ten bytes that start with
/// a newline and an escape.
GgufBuilder llama_with_letters(std::string_view tokenizer_kind = "llama");

}  // namespace llmcore::test
