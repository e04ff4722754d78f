#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "encode/block_encoder.hpp"
#include "encode/row_encoder.hpp"
#include "llmcore/quant/encode.hpp"

namespace llmcore::encoding {

/// Fails if the format is invalid or has no encoder.
void require_encodable(const Format& format);

/// Encodes a matrix in any format, in pieces, on the threads of the options. `first` is the index in the
/// whole matrix of a piece's first value.
class MatrixEncoder {
 public:
  /// Fails if the shape or the options do not suit the format. It borrows the factors and the executor.
  MatrixEncoder(const Format& format, std::size_t rows, std::size_t columns, const EncodeOptions& options);

  /// If so, `survey` must see every row, in order, before the first `encode`: the column field depends on
  /// them all.
  bool needs_survey() const { return format_.row_scaled() && format_.row_scaled()->column_field; }
  void survey(std::span<const float> values, std::size_t first);

  /// Writes a piece as a matrix of its own, but with the column field of the whole. A piece is whole blocks,
  /// and whole rows of a row-scaled matrix.
  void encode(std::span<const float> values, std::size_t first, std::span<std::byte> out) const;

 private:
  std::span<const float> without_factors(std::span<const float> values, std::size_t first,
                                         std::vector<float>& buffer) const;
  void require_finite(std::span<const float> values, std::size_t first) const;
  void encode_numbers(std::span<const float> values, std::size_t first, std::byte* out) const;
  void encode_blocks(std::span<const float> values, std::size_t first, std::byte* out) const;
  void encode_rows(std::span<const float> values, std::size_t first, std::byte* codes,
                   std::byte* scales) const;

  Format format_;
  std::size_t rows_;
  std::size_t columns_;
  Executor* executor_;
  std::span<const float> factors_;
  /// Each run's are divided by its largest.
  std::vector<float> importances_;
  std::optional<BlockEncoder> block_encoder_;
  std::optional<RowEncoder> row_encoder_;
};

}  // namespace llmcore::encoding
