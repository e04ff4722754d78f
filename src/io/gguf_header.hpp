#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "io/gguf_reader.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore {

inline constexpr std::string_view gguf_magic = "GGUF";
inline constexpr std::string_view gguf_alignment_key = "general.alignment";
inline constexpr std::uint32_t gguf_default_alignment = 32;

/// What one file says, with every tensor checked to lie inside it.
struct GgufHeader {
  std::uint32_t version = 0;
  std::uint32_t alignment = gguf_default_alignment;
  std::vector<GgufValue> metadata{};
  std::vector<GgufTensor> tensors{};

  /// Looks at each key in turn. Null if there is none.
  const GgufValue* find(std::string_view key) const;
};

/// How many more keys and tensors a model may have.
struct GgufAllowance {
  std::uint64_t keys = GgufFile::max_keys;
  std::uint64_t tensors = GgufFile::max_tensors;
};

/// Reads a header from the start of `reader`, and takes what it holds off `allowance`.
GgufHeader read_gguf_header(GgufReader& reader, GgufAllowance& allowance);

}  // namespace llmcore
