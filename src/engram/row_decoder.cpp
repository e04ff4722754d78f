#include "engram/row_decoder.hpp"

#include <span>

#include "base/error.hpp"
#include "cpu/simd/dispatch.hpp"
#include "io/records/record_file.hpp"
#include "llmcore/engram/row.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::engram {
namespace {

static_assert(cpu::engram_row_width == EngramRow::width && cpu::engram_row_group == EngramRow::group);

std::size_t checked_row_bytes(const std::optional<Format>& format, std::size_t width) {
  if (!format) {
    if (width == EngramRow::width) return EngramRow::bytes;
    fail(ErrorCode::invalid_argument, "a row of E4M3 codes has {} values, not {}", EngramRow::width, width);
  }
  if (format->row_scaled())
    fail(ErrorCode::unsupported, "a row-scaled format keeps its scales apart from its rows");
  take(validate(MatrixView{.format = *format, .columns = width}));
  const std::size_t bytes = format->row_bytes(width);
  if (bytes > RecordFile::max_record_bytes) {
    fail(ErrorCode::limit_exceeded, "expected rows of at most {} bytes, got {}", RecordFile::max_record_bytes,
         bytes);
  }
  return bytes;
}

}  // namespace

RowDecoder::RowDecoder(const std::optional<Format>& format, std::size_t width, cpu::Isa isa)
    : kernels_(cpu::kernels<cpu::EngramKernels>(isa)), row_bytes_(checked_row_bytes(format, width)) {
  if (!format) return;
  block_decoder_.emplace(*format, isa);
  row_blocks_ = width / format->block_elements();
}

bool RowDecoder::decode(const std::byte* row, float* values) const {
  if (block_decoder_) {
    block_decoder_->decode_blocks(row, row_blocks_, values);
    return true;
  }
  return kernels_.decode_ordinary_row(row, values) ||
         EngramRow::decode(std::span<const std::byte, EngramRow::bytes>(row, EngramRow::bytes),
                           std::span<float, EngramRow::width>(values, EngramRow::width))
             .ok();
}

}  // namespace llmcore::engram
