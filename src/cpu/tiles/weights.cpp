#include "cpu/tiles/weights.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {
namespace {

/// How far ahead a prepared matrix is loaded: about what memory delivers while one request is under way.
constexpr std::size_t prefetch_distance = 4096;

std::size_t tiles_for(const TilePlan& plan, std::size_t rows) {
  return rows / plan.tile_rows() + (rows % plan.tile_rows() != 0);
}

std::size_t row_scale_bytes(const Format& format) {
  return format.row_scaled() ? format.row_scaled()->scale.bytes() : 0;
}

}  // namespace

Weights::Weights(std::shared_ptr<const compute::Device> device, const MatrixView& view,
                 std::shared_ptr<const TilePlan> plan, const ColumnMap& map)
    : DeviceMatrix(std::move(device), view, map),
      plan_(std::move(plan)),
      stored_{view.format, view.rows, view.columns, view.bytes, factors()},
      stored_tile_bytes_(plan_->tile_rows() * view.format.row_bytes(view.columns)),
      stored_strip_bytes_(divide_up(stored_tile_bytes_, plan_->strips())),
      column_sources_(map.sources) {
  const RowScaledLayout* layout = view.format.row_scaled();
  if (!layout) return;
  row_scales_ = view.bytes.data() + layout->row_scales_offset(view.rows, view.columns);
  const std::byte* field = view.bytes.data() + layout->column_field_offset(view.rows, view.columns);
  column_scales_.resize(layout->column_field ? view.columns : 0);
  for (std::size_t i = 0; i < column_scales_.size(); ++i)
    column_scales_[i] = read_number(numbers::f16, field + 2 * i);
}

Weights::Weights(std::shared_ptr<const compute::Device> device, const MatrixView& view,
                 std::shared_ptr<const TilePlan> plan, std::byte* memory, Executor* executor,
                 const ColumnMap& map)
    : Weights(std::move(device), view, std::move(plan), map) {
  if (!memory) {
    memory_ = AlignedBytes(prepared_bytes(*plan_, view.format, view.rows));
    memory = memory_.data();
  }
  prepared_tile_bytes_ = plan_->prepared_bytes();
  const std::size_t tiles = tiles_for(*plan_, view.rows);
  const std::size_t tasks = std::min(tiles, 4 * concurrency_of(executor));
  parallel_for(executor, tasks, [&](std::size_t task) {
    const AlignedBytes scratch(plan_->scratch_bytes());
    for (std::size_t tile = tiles * task / tasks; tile < tiles * (task + 1) / tasks; ++tile) {
      for (std::size_t strip = 0; strip < plan_->strips(); ++strip) {
        plan_->load(view, tile, strip, stored_ahead(tile, strip), scratch.data(),
                    memory + prepared_offset(tile, strip));
      }
    }
  });
  if (row_scales_) {
    std::memcpy(memory + tiles * prepared_tile_bytes_, row_scales_, view.rows * row_scale_bytes(view.format));
    row_scales_ = memory + tiles * prepared_tile_bytes_;
  }
  tiles_ = memory;
  stored_.bytes = {};
  rounding_errors(executor);
}

const ByLevelWidth<float>& Weights::rounding_errors(Executor* executor) const {
  if (!plan_->rows().can_round()) return rounding_errors_;
  std::call_once(measured_, [&] { rounding_errors_ = measure_rounding(*this, executor); });
  return rounding_errors_;
}

std::size_t Weights::prepared_bytes(const TilePlan& plan, const Format& format, std::size_t rows) {
  return checked_sum(checked_product(tiles_for(plan, rows), plan.prepared_bytes(), "the matrix"),
                     rows * row_scale_bytes(format), "the matrix");
}

/// A stored strip is a few bytes of many rows. Memory is faster at the next tile as a whole.
std::uintptr_t Weights::stored_ahead(std::size_t tile, std::size_t strip) const {
  return reinterpret_cast<std::uintptr_t>(stored_.bytes.data()) + (tile + 1) * stored_tile_bytes_ +
         strip * stored_strip_bytes_;
}

Ahead Weights::ahead(std::size_t tile, std::size_t spacing, std::size_t strip) const {
  // In place, making the words has asked for the first half.
  if (!tiles_)
    return {stored_ahead(tile, strip) + stored_strip_bytes_ / 2, spacing * stored_tile_bytes_,
            stored_strip_bytes_ / 2};
  // A batch unpacks a whole strip at once, and FP8 is searched for its largest codes, so all must have
  // arrived.
  const bool needs_all = spacing == 0 || plan_->rows().tiles().element.kind == NumberType::Kind::byte_float;
  const std::size_t start =
      prepared_offset(tile, strip) + prefetch_distance + (needs_all ? plan_->prepared_bytes(0) : 0);
  return {reinterpret_cast<std::uintptr_t>(tiles_) + start, spacing * prepared_tile_bytes_,
          plan_->prepared_bytes(strip)};
}

float Weights::row_scale(std::size_t row) const {
  if (row_scale_bytes(format()) == 2) return read_number(numbers::f16, row_scales_ + 2 * row);
  float scale = 0;
  std::memcpy(&scale, row_scales_ + sizeof scale * row, sizeof scale);
  return scale;
}

void Weights::row_factors(Range some, float* factors) const {
  const std::size_t count = std::min(some.end, rows()) - some.begin;
  std::fill_n(factors, some.size(), 1.0f);
  if (row_scale_bytes(format()) == sizeof(float)) {
    std::memcpy(factors, row_scales_ + some.begin * sizeof(float), count * sizeof(float));
  } else if (row_scales_) {
    for (std::size_t i = 0; i < count; ++i) factors[i] = row_scale(some.begin + i);
  }
  if (stored_.factors.empty()) return;
  const std::size_t factor_rows = rows() / stored_.factors.size();
  for (std::size_t i = 0; i < count;) {
    const std::size_t index = (some.begin + i) / factor_rows;
    for (const std::size_t end = std::min(count, (index + 1) * factor_rows - some.begin); i < end; ++i)
      factors[i] *= stored_.factors[index];
  }
}

std::size_t Weights::decode_scratch_bytes() const {
  if (!tiles_) return plan_->decoder().scratch_bytes();
  return (strip_columns * (plan_->tile_rows() + 1) + (phases() ? columns() : 0)) * sizeof(float);
}

void Weights::decode(std::size_t first_row, std::size_t rows, float* values, std::byte* scratch,
                     Stores stores) const {
  if (phases()) return decode_shifted({first_row, first_row + rows}, values, scratch);
  const bool has_factors = !factors().empty();
  if (!tiles_)
    plan_->decoder().decode(stored_, first_row, rows, values, has_factors ? Stores::cached : stores, scratch);
  for (std::size_t row = first_row; row < first_row + rows; ++row, values += columns()) {
    if (tiles_) decode_prepared(row, values, scratch);
    const float factor = stored_.factor_of(row);
    for (std::size_t i = 0, end = has_factors ? columns() : 0; i < end; ++i) values[i] *= factor;
  }
}

void Weights::decode_shifted(Range rows, float* values, std::byte* scratch) const {
  float* const shifted = reinterpret_cast<float*>(scratch + decode_scratch_bytes()) - columns();
  for (std::size_t row = rows.begin; row < rows.end; ++row) {
    decode_prepared(phases().shifted_row(row), shifted, scratch);
    values = std::copy_n(shifted + phases().lead(phases().phase_of(row)), phases().columns, values);
  }
}

void Weights::decode_prepared(std::size_t row, float* values, std::byte* scratch) const {
  const RowFormat& format = plan_->rows();
  auto* const padded = reinterpret_cast<float*>(scratch);
  for (std::size_t strip = 0; strip < plan_->strips(); ++strip) {
    const std::size_t first = strip * strip_columns;
    const Pass pass{.format = &format.tiles(),
                    .strip = &plan_->strip(strip),
                    .words = {tiles_ + prepared_offset(row / plan_->tile_rows(), strip)},
                    .end = std::min(strip_columns, format.padded(plan_->columns()) - first),
                    .scratch = scratch + strip_columns * sizeof(float)};
    kernels<FloatKernels>(plan_->isa()).decode_row(pass, row % plan_->tile_rows(), padded);
    if (!column_sources_.empty()) {
      for (std::size_t i = 0; i < pass.end; ++i) {
        if (column_sources_[first + i] != ColumnMap::padding) values[column_sources_[first + i]] = padded[i];
      }
      continue;
    }
    for_each_real_run(format, {first, first + pass.end},
                      [&](std::size_t column, std::size_t at, std::size_t count) {
                        std::copy_n(padded + (at - first), count, values + column);
                      });
  }
  if (!row_scales_) return;
  const float scale = row_scale(row);
  for (std::size_t i = 0; i < columns(); ++i)
    values[i] *= column_scales_.empty() ? scale : scale * column_scales_[i];
}

}  // namespace llmcore::cpu
