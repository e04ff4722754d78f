#pragma once

#include <cstddef>
#include <cstdint>

namespace llmcore::cpu {

/// The constants of some heads of one layer and order, a lane each.
struct alignas(64) EngramHeads {
  static constexpr size_t capacity = 8;

  double modulus[capacity];
  double reciprocal[capacity];
  double middle_weight[capacity];  ///< 2^32 mod modulus.
  double high_weight[capacity];    ///< 2^48 mod modulus.
  double first_row[capacity];      ///< Plus 2^52, which leaves an integer in the low bits of a sum.
};

struct EngramHashConstants {
  size_t layers = 0;
  size_t max_order = 0;
  size_t heads = 0;
  const uint64_t* multipliers = nullptr;  ///< [layer][max_order]
  const EngramHeads* groups = nullptr;    ///< [layer][order][heads / capacity, rounded up]
};

struct EngramKernels {
  /// Turns `windows`, [token][max_order] compressed ids, into [token][layer][column] row ids.
  void (*hash)(const EngramHashConstants& constants, const uint32_t* windows, size_t tokens,
               uint32_t* row_ids);

  /// Decodes an `EngramRow` whose codes are finite and whose scales are 10 to 246, so that nothing
  /// rounds, overflows or is subnormal. Returns false for any other row.
  bool (*decode_ordinary_row)(const std::byte* row, float* values);
};

}  // namespace llmcore::cpu
