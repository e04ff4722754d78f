#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/weights.hpp"

namespace llmcore::cpu {

/// Four consecutive codes of a row, which fill one 32-bit lane.
inline constexpr std::size_t quad_columns = 4;

/// A batch up to this size is limited by memory, and runs fastest in jobs of many rows.
inline constexpr std::size_t few_vectors = 2;

/// Int8 codes in one of two arrangements. Stored: row after row. Packed: panels of
/// `panel_rows` rows, each holding the first quad of every row, then the second, and so on, padded with
/// zeros.
struct Int8Matrix {
  const std::uint8_t* codes = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
};

/// One way of rounding inputs and multiplying by them; see `Weights` for the contracts. `scales` has one
/// entry for each row of the job.
struct Int8Arithmetic {
  std::size_t (*input_bytes)(std::size_t columns);
  void (*round_input)(const float* values, std::size_t columns, std::byte* input);
  void (*multiply_packed)(const Int8Matrix& matrix, const float* scales, const ProductJob& job);
  /// Needs room for one panel in the job's scratch.
  void (*multiply_stored)(const Int8Matrix& matrix, const float* scales, const ProductJob& job);
};

struct Int8Kernels {
  std::size_t panel_rows;
  /// Packs the stored rows from `first_row` on into one panel.
  void (*pack_panel)(const Int8Matrix& matrix, std::size_t first_row, std::uint8_t* panel);
  /// Each writes code * (scale * field) for one row. `field` may be null.
  void (*decode_packed)(const Int8Matrix& matrix, std::size_t row, float scale, const float* field,
                        float* values);
  void (*decode_stored)(const Int8Matrix& matrix, std::size_t row, float scale, const float* field,
                        float* values);
  Int8Arithmetic exact;
  Int8Arithmetic high;
  Int8Arithmetic fast;
};

}  // namespace llmcore::cpu
