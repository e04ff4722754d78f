#include "gpu/weights.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"

namespace llmcore::gpu {
namespace {

/// Shaders count rows and columns in 32 bits, and round them up.
constexpr std::size_t max_extent = (std::size_t{1} << 31) - 1;
/// How much is regrouped on the host before it is sent.
constexpr std::size_t regrouped_bytes = std::size_t{8} << 20;

RowChunk make_row_chunk(Context& context, Executor* executor, const PlanarPacker& packer,
                        std::span<const std::byte> tables, std::size_t begin, std::size_t end) {
  const std::size_t code_words = packer.code_words_per_tile();
  const std::size_t scale_words = packer.scale_words_per_tile();
  const std::size_t tiles = divide_up(end - begin, tile_rows);
  RowChunk chunk{{begin, end},
                 context.allocate(tables.size() + 4 * tiles * code_words),
                 context.allocate(4 * tiles * scale_words)};
  context.write(chunk.codes.range(), 0, tables);

  const std::size_t step = divide_up(regrouped_bytes, 4 * (code_words + scale_words));
  std::vector<std::uint32_t> codes;
  std::vector<std::uint32_t> scales;
  for (std::size_t first = 0; first < tiles; first += step) {
    const std::size_t count = std::min(step, tiles - first);
    codes.assign(count * code_words, 0);
    scales.assign(count * scale_words, 0);
    parallel_for(executor, count, [&](std::size_t i) {
      packer.pack_tile(begin / tile_rows + first + i, &codes[i * code_words], &scales[i * scale_words]);
    });
    context.write(chunk.codes.range(), tables.size() + 4 * first * code_words,
                  std::as_bytes(std::span(codes)));
    context.write(chunk.scales.range(), 4 * first * scale_words, std::as_bytes(std::span(scales)));
  }
  return chunk;
}

}  // namespace

GpuMatrix::GpuMatrix(std::shared_ptr<const compute::Device> device, Context& context, Executor* executor,
                     const MatrixView& view, const ColumnMap& map)
    : DeviceMatrix(std::move(device), view, map), sorted_columns_(map.sources.size()) {
  if (view.rows > max_extent || view.columns > max_extent) {
    fail(ErrorCode::limit_exceeded, "a matrix on a GPU has at most {} rows and columns, not {} x {}",
         max_extent, view.rows, view.columns);
  }
  const PlanarPacker packer(view, map);
  form_ = packer.form();
  const std::vector<std::uint32_t> table_words = packer.tables();
  const auto tables = std::as_bytes(std::span(table_words));
  const std::size_t tile_bytes = 4 * std::max(packer.code_words_per_tile(), packer.scale_words_per_tile());
  if (tables.size() + tile_bytes > context.binding_limit()) {
    fail(ErrorCode::limit_exceeded, "rows of {} columns are too long for this device's bindings of {} bytes",
         view.columns, context.capabilities().max_binding_bytes);
  }
  const std::size_t step = (context.binding_limit() - tables.size()) / tile_bytes * tile_rows;
  for (std::size_t begin = 0; begin < view.rows; begin += step) {
    row_chunks_.push_back(
        make_row_chunk(context, executor, packer, tables, begin, std::min(view.rows, begin + step)));
  }
  has_subnormal_scales_ = packer.met_subnormal_scale();
  has_odd_float8_ = packer.met_odd_float8();
}

shader::Phases GpuMatrix::phase_arguments() const {
  const RowPhases& rows = phases();
  return {rows.count, rows.block, rows.columns, rows.height, rows ? rows.phase_rows() : 0};
}

std::size_t GpuMatrix::owned_bytes() const {
  std::size_t bytes = 0;
  for (const RowChunk& chunk : row_chunks_) bytes += chunk.codes.range().bytes + chunk.scales.range().bytes;
  return bytes;
}

}  // namespace llmcore::gpu
