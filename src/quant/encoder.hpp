#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "llmcore/base/executor.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore {

class BlockEncoder;

/// Encodes a matrix a band of rows at a time, so that the whole of it need not be in memory.
class Encoder {
 public:
  /// Fails if the format is invalid or has no encoder.
  static void require_encodable(const Format& format);

  /// Fails likewise, or if rows of this length are not whole blocks.
  Encoder(const Format& format, std::size_t columns);

  /// If so, `survey` must see every row, in order, before the first `encode`: the column field depends on
  /// them all.
  bool needs_survey() const { return format_.row_scaled() && format_.row_scaled()->column_field; }
  void survey(std::span<const float> values);

  /// Writes `values` as a matrix of their own, but with the column field of the whole. `first_row` is for
  /// messages.
  void encode(std::span<const float> values, std::size_t first_row, std::span<std::byte> out,
              Executor* executor) const;

 private:
  void require_finite(std::span<const float> values, std::size_t first_row) const;
  std::vector<float> column_field() const;
  void encode_numbers(std::span<const float> values, std::size_t first_row, std::byte* out,
                      Executor* executor) const;
  void encode_blocks(std::span<const float> values, std::size_t first_row, std::byte* out,
                     Executor* executor) const;
  void encode_scaled_rows(std::span<const float> values, std::size_t first_row, std::byte* out,
                          Executor* executor) const;

  Format format_;
  std::size_t columns_;
  std::shared_ptr<const BlockEncoder> blocks_;
  /// Each column's sum of squares over the finished runs of rows, and over the current run.
  std::vector<double> squares_;
  std::vector<double> run_squares_;
  std::size_t surveyed_rows_ = 0;
};

}  // namespace llmcore
