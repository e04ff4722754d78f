#pragma once

// The header of NumPy's .npy files.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/system/file.hpp"

namespace llmcore::cli {

struct NpyHeader {
  /// NumPy's letter: f, i, u, or b for booleans.
  char kind = 'f';
  std::size_t item_bytes = 4;
  bool big_endian = false;
  /// The first index changes fastest, and more than one extent is above 1.
  bool column_major = false;
  std::vector<std::uint64_t> shape{};
  std::uint64_t count = 1;
  /// The bytes before the first item.
  std::uint64_t data_offset = 0;

  /// The bits of the item at `bytes`, with the sign extended if it is a signed integer.
  std::uint64_t read_item(const std::byte* bytes) const;
};

/// Reads up to the first item. Fails unless the items are plain numbers.
NpyHeader read_npy_header(InputStream& stream);

/// What precedes an array of this shape. `type` is NumPy's, such as "<f4".
std::string npy_header(std::string_view type, std::span<const std::uint64_t> shape);

}  // namespace llmcore::cli
