#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "io/names.hpp"
#include "io/system/file.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore {

/// A file's place in a split model, counted from 0.
struct GgufSplit {
  std::uint32_t index = 0;
  std::uint32_t count = 1;

  bool operator==(const GgufSplit&) const = default;
};

/// What remains of the limits, which count all the shards of a model together.
struct GgufAllowance {
  std::uint64_t header_bytes = GgufFile::max_header_bytes;
  std::uint64_t keys = GgufFile::max_keys;
  std::uint64_t tensors = GgufFile::max_tensors;
};

/// The header of one file. It can be moved but not copied, as its index points into it.
struct GgufHeader {
  GgufHeader(const InputBytes& input, GgufAllowance& allowance);
  GgufHeader(GgufHeader&&) = default;

  std::uint32_t version = 0;
  std::uint32_t alignment = 32;
  GgufSplit split;
  /// What the file says that all shards hold together.
  std::optional<std::uint64_t> split_tensors;
  std::vector<GgufValue> metadata;
  NameIndex<GgufValue> keys;
  /// With their offsets from `data_start`, and as yet without formats or sizes.
  std::vector<GgufTensor> records;
  std::uint64_t data_start = 0;
};

}  // namespace llmcore
