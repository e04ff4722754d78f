#pragma once

// What files say about Engram layers, for a program that reads no rows or reads them itself.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "llmcore/engram/layout.hpp"
#include "llmcore/engram/table.hpp"
#include "llmcore/io/gguf.hpp"

namespace llmcore {

/// A layout as read from a file, with the arrays that an `EngramLayout` only borrows.
struct OwnedEngramLayout {
  /// Its spans are not used.
  EngramLayout numbers{};
  std::vector<std::int32_t> token_map{};
  std::vector<std::uint64_t> multipliers{};
  std::vector<std::uint32_t> moduli{};
  std::vector<std::uint32_t> rows{};
  /// The model's own number for each layer.
  std::vector<std::uint32_t> layer_ids{};

  EngramLayout view() const {
    EngramLayout layout = numbers;
    layout.token_map = token_map;
    layout.multipliers = multipliers;
    layout.moduli = moduli;
    layout.rows = rows;
    return layout;
  }
};

/// Reads and validates a layout file, which docs/engram.md describes. `-` is standard input.
Result<OwnedEngramLayout> engram_layout_from_file(const std::string& path);

struct EngramDescription {
  /// The name that files give to the encoding of an `EngramRow`.
  static constexpr std::string_view packed_row_encoding = "e4m3_e8m0_32_row264";

  /// Whose keys the file uses, for people.
  std::string_view convention{};
  /// Valid.
  OwnedEngramLayout layout{};
  /// One for each layer, all of one width.
  std::vector<EngramTableSource> tables{};
  std::optional<std::int32_t> image_token{};
};

/// Whether the file has Engram keys at all, usable or not.
bool mentions_engram(const GgufFile& file);

/// Fails, naming the keys or the tensor, unless the file keeps to a known convention.
Result<EngramDescription> engram_description(const GgufFile& file);

}  // namespace llmcore
