#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engram/owned_layout.hpp"
#include "llmcore/engram/table.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore::engram {

/// What the headers of a GGUF say about its Engram layers.
struct StoredModel {
  /// Whose keys the file uses, for people.
  std::string_view convention{};
  /// Valid.
  OwnedLayout layout{};
  /// One for each layer, all of one width.
  std::vector<EngramTableSource> tables{};
  std::optional<std::int32_t> image_token{};
};

/// The name that files give to the encoding of an `EngramRow`.
inline constexpr std::string_view packed_row_encoding = "e4m3_e8m0_32_row264";

/// Whether the file has Engram keys at all, usable or not.
bool mentions_engram(const GgufFile& file);

/// Fails, naming the keys or the tensor, unless the file keeps to a known convention.
StoredModel read_stored_model(const GgufFile& file);

}  // namespace llmcore::engram
