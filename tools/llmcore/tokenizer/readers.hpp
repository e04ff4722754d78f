#pragma once

// The files that describe a tokenizer. A kind or a setting that is not implemented is refused by name.

#include <cstdint>
#include <string>
#include <vector>

#include "io/json.hpp"
#include "llmcore/io/gguf.hpp"
#include "tokenizer/rules.hpp"

namespace llmcore::cli {

/// Whether the file holds a tokenizer of any kind.
bool has_tokenizer(const GgufFile& file);
TokenizerRules rules_from_gguf(const GgufFile& file);
/// The end tokens that the file gives by number, whatever its tokenizer.
std::vector<std::int32_t> end_ids_in(const GgufFile& file);

/// The contents of a tokenizer.json, which names no end token.
TokenizerRules rules_from_json(const Json& tokenizer);

/// "a b" as "a" and "b".
std::pair<std::string, std::string> split_merge(const std::string& merge);

}  // namespace llmcore::cli
