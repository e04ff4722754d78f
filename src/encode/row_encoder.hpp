#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "encode/exact_fit.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore::encoding {

/// Rounds the rows of a row-scaled matrix to int8.
class RowEncoder {
 public:
  RowEncoder(const RowScaledLayout& layout, std::size_t columns);

  /// With a column field, it must see every row in order, and then `end_survey`, before the first `encode`.
  void survey(std::span<const float> row);
  void end_survey();

  /// The stored column field, if there is one.
  std::span<const std::byte> column_field() const { return std::as_bytes(std::span(field_bits_)); }

  /// Takes finite values. Any number of threads may call it.
  void encode(std::span<const float> row, std::byte* codes, std::byte* scale) const;

 private:
  Stored scale_for(float peak) const;

  RowScaledLayout layout_;
  BlockLayout as_block_;
  ExactFit exact_;
  /// Each column's sum of squares over the finished runs of rows, and over the current run.
  std::vector<double> squares_;
  std::vector<double> run_squares_;
  std::size_t surveyed_rows_ = 0;
  std::vector<float> field_;
  std::vector<std::uint16_t> field_bits_;
};

}  // namespace llmcore::encoding
