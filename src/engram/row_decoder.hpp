#pragma once

#include <cstddef>
#include <optional>

#include "cpu/decode/decoder.hpp"
#include "cpu/ops/engram.hpp"
#include "cpu/simd/isa.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore::engram {

/// Decodes one row of a table at a time. Any number of threads may share it.
class RowDecoder {
 public:
  /// Without a format, rows are `EngramRow`s. Fails unless `width` values make whole blocks of it.
  RowDecoder(const std::optional<Format>& format, std::size_t width, cpu::Isa isa);

  std::size_t row_bytes() const { return row_bytes_; }

  /// False if the row is invalid.
  bool decode(const std::byte* row, float* values) const;

 private:
  const cpu::EngramKernels& kernels_;
  std::size_t row_bytes_;
  std::optional<cpu::Decoder> block_decoder_;
  std::size_t row_blocks_ = 0;
};

}  // namespace llmcore::engram
