#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "llmcore/io/safetensors.hpp"

namespace llmcore {

struct SafetensorsHeader {
  /// The header's length comes before it, as a little-endian number of this many bytes.
  static constexpr std::size_t length_bytes = 8;

  std::vector<SafetensorsFile::Entry> metadata{};  ///< Sorted by key.
  std::vector<SafetensorsTensor> tensors{};        ///< Sorted by offset.
};

/// Whether a file whose first bytes are `start` has a length and then a JSON object, as safetensors has.
bool looks_like_safetensors(std::span<const std::byte> start);
/// Fails unless it does, saying what the file is instead.
void require_safetensors(std::span<const std::byte> start);

/// The length of the JSON, from a file's first 64 bytes or all that it has. Fails unless it fits the file.
std::uint64_t safetensors_header_length(std::span<const std::byte> start, std::uint64_t file_size);

SafetensorsHeader parse_safetensors_header(std::string_view json, std::uint64_t file_size);

}  // namespace llmcore
