// Weights of several tensors. A device gets them lowered to blocks, and knows nothing of their families.

#include <algorithm>
#include <optional>
#include <vector>

#include "backend/state.hpp"
#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "compute/handles.hpp"
#include "cpu/decode/decoder.hpp"
#include "cpu/device.hpp"
#include "io/system/aligned_bytes.hpp"
#include "quant/lowering.hpp"

namespace llmcore {
namespace {

/// Calls `body(part)` for parts of `rows` that are cut between bands.
template <typename Body>
void share_rows(const Backend& backend, Range rows, const Body& body) {
  Executor* const executor = device_of(backend)->executor();
  const std::size_t step =
      round_up(divide_up(rows.size(), 4 * concurrency_of(executor)), Lowering::band_rows);
  const std::size_t first = rows.begin / step;
  parallel_for(executor, divide_up(rows.end, step) - first, [&](std::size_t i) {
    body(Range{std::max(rows.begin, (first + i) * step), std::min(rows.end, (first + i + 1) * step)});
  });
}

/// Lowers a band at a time, which stays in the cache until it is decoded.
void decode_blocks(const Lowering& lowering, const cpu::Decoder& decoder, Range rows, float* values,
                   cpu::Stores stores) {
  MatrixView band = lowering.shape();
  std::vector<std::byte> bytes(std::min(rows.size(), Lowering::band_rows) *
                               band.format.row_bytes(band.columns));
  band.bytes = bytes;
  for (std::size_t row = rows.begin; row < rows.end; row += band.rows, values += band.rows * band.columns) {
    band.rows = std::min(rows.end - row, Lowering::band_rows - row % Lowering::band_rows);
    lowering.lower({row, row + band.rows}, bytes.data());
    decoder.decode(band, 0, band.rows, values, stores);
  }
}

}  // namespace

Result<Matrix> Backend::prepare_composite(const CompositeView& view) const {
  return guarded("prepare_composite", [&] {
    take(validate_composite(view));
    if (view.rows == 0 || view.columns == 0) return take(prepare({{}, view.rows, view.columns}));
    const ShiftedRows shifted(view);
    const Lowering lowering(shifted.view());
    MatrixView lowered = lowering.shape();
    const std::size_t row_bytes = lowered.format.row_bytes(lowered.columns);
    const AlignedBytes bytes(checked_product(lowered.rows, row_bytes, "the matrix"));
    share_rows(*this, {0, lowered.rows},
               [&](Range rows) { lowering.lower(rows, bytes.data() + rows.begin * row_bytes); });
    lowered.bytes = {bytes.data(), bytes.size()};
    ColumnMap map = lowering.column_map();
    map.phases = shifted.phases();
    return detail::Handles::matrix(state_->device->prepare_mapped(lowered, map));
  });
}

Result<void> Backend::decode_composite(const CompositeView& view, std::span<float> output, Range rows) const {
  return guarded("decode_composite", [&] {
    take(validate_composite(view));
    take(detail::select_rows(view, rows, output.size()));
    if (output.empty()) return;
    if (!state_->device->is_host()) return take(decode(take(prepare_composite(view)), output, rows));
    const Lowering lowering(view);
    std::optional<cpu::Decoder> decoder;
    if (lowering.gives_stored_blocks())
      decoder.emplace(lowering.shape().format, static_cast<cpu::HostDevice&>(*state_->device).isa());
    share_rows(*this, rows, [&](Range part) {
      float* const values = &output[(part.begin - rows.begin) * view.columns];
      decoder ? decode_blocks(lowering, *decoder, part, values, cpu::stores_for(output.size()))
              : lowering.decode(part, values);
    });
  });
}

}  // namespace llmcore
