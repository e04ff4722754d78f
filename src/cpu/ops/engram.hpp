#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// The constants of some heads of one layer and order, a lane each.
struct alignas(32) EngramHeads {
  static constexpr std::size_t capacity = 8;
  /// The range in which a double finds the quotient, and 32 bits the remainder.
  static constexpr std::uint32_t least_modulus = 1u << 16;
  static constexpr std::uint32_t most_modulus = 1u << 31;

  double reciprocal[2][capacity / 2];  ///< Of the even heads, then of the odd ones.
  std::uint32_t modulus[capacity];
  std::uint32_t first_row[capacity];
};

struct EngramHashConstants {
  std::size_t layers = 0;
  std::size_t max_order = 0;
  std::size_t heads = 0;
  const std::uint64_t* multipliers = nullptr;  ///< [layer][max_order]
  const EngramHeads* groups = nullptr;         ///< [layer][order][heads / capacity, rounded up]
};

/// The values of an `EngramRow`, and how many share a scale.
inline constexpr std::size_t engram_row_width = 256;
inline constexpr std::size_t engram_row_group = 32;

struct EngramKernels {
  /// Writes [token][layer][column] row ids for the compressed `ids`, before which lie `max_order - 1` more.
  void (*hash)(const EngramHashConstants& constants, const std::uint32_t* ids, std::size_t tokens,
               std::uint32_t* row_ids);

  /// Decodes an `EngramRow` whose codes are finite and whose scales are 10 to 246, so that nothing
  /// rounds, overflows or is subnormal. Returns false for any other row.
  bool (*decode_ordinary_row)(const std::byte* row, float* values);
};

}  // namespace llmcore::cpu
