#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "compute/device.hpp"
#include "cpu/tiles/tile_plan.hpp"
#include "io/system/aligned_bytes.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::cpu {

/// A matrix on the CPU, prepared or in place. Any number of threads may use it, and none allocates once it is
/// measured (`rounding_errors`), which only products need.
class Weights final : public compute::DeviceMatrix {
 public:
  /// In place.
  Weights(std::shared_ptr<const compute::Device> device, const MatrixView& view,
          std::shared_ptr<const TilePlan> plan, const ColumnMap& map = {});
  /// Prepared, in `memory` or, if that is null, in its own.
  Weights(std::shared_ptr<const compute::Device> device, const MatrixView& view,
          std::shared_ptr<const TilePlan> plan, std::byte* memory, Executor* executor,
          const ColumnMap& map = {});

  static std::size_t prepared_bytes(const TilePlan& plan, const Format& format, std::size_t rows);

  std::size_t owned_bytes() const override {
    return memory_.size() + (column_scales_.size() + column_sources_.size()) * sizeof(float);
  }

  const TilePlan& plan() const { return *plan_; }
  bool is_in_place() const { return tiles_ == nullptr; }

  /// A factor for each column that the tiles leave out, so that inputs must carry it; null if there is none.
  const float* column_scales() const { return column_scales_.empty() ? nullptr : column_scales_.data(); }

  /// As in `ColumnMap`.
  std::span<const std::uint32_t> column_sources() const { return column_sources_; }

  /// What `measure_rounding` gives. The first call measures.
  const ByLevelWidth<float>& rounding_errors(Executor* executor = nullptr) const;

  /// Writes what the tiles leave out of each row: its own scale and the matrix's factor. The
  /// rows may end in the padding.
  void row_factors(Range some, float* factors) const;

  /// A strip's words, which in place are made in `load_scratch_bytes` of scratch.
  const std::byte* words(std::size_t tile, std::size_t strip, std::byte* scratch) const {
    return tiles_ ? tiles_ + prepared_offset(tile, strip)
                  : plan_->load(stored_, tile, strip, stored_ahead(tile, strip), scratch);
  }
  std::size_t load_scratch_bytes() const { return tiles_ ? 0 : plan_->scratch_bytes(); }

  /// What to load while a strip of `tile` is multiplied, and of a tile `spacing` further on, if that is
  /// not zero.
  Ahead ahead(std::size_t tile, std::size_t spacing, std::size_t strip) const;

  /// Writes the exact values of some rows, one after another.
  void decode(std::size_t first_row, std::size_t rows, float* values, std::byte* scratch,
              Stores stores = Stores::cached) const;
  std::size_t decode_scratch_bytes() const;

 private:
  std::size_t prepared_offset(std::size_t tile, std::size_t strip) const {
    return tile * prepared_tile_bytes_ + plan_->prepared_offset(strip);
  }
  std::uintptr_t stored_ahead(std::size_t tile, std::size_t strip) const;
  float row_scale(std::size_t row) const;
  void decode_shifted(Range rows, float* values, std::byte* scratch) const;
  void decode_prepared(std::size_t row, float* values, std::byte* scratch) const;

  std::shared_ptr<const TilePlan> plan_;
  /// Its bytes are borrowed only in place.
  MatrixView stored_;
  const std::byte* tiles_ = nullptr;
  /// Of a tile, and of one of its strips on average.
  std::size_t stored_tile_bytes_;
  std::size_t stored_strip_bytes_;
  std::size_t prepared_tile_bytes_ = 0;
  /// As stored; null unless the format has a scale for each row.
  const std::byte* row_scales_ = nullptr;
  std::vector<float> column_scales_;
  std::vector<std::uint32_t> column_sources_;
  AlignedBytes memory_;
  mutable std::once_flag measured_;
  mutable ByLevelWidth<float> rounding_errors_{};
};

/// Calls `copy(column, padded_column, count)` for each run of a row's own columns among some padded ones.
template <class Copy>
void for_each_real_run(const RowFormat& format, Range padded, const Copy& copy) {
  const std::size_t length = format.group_columns();
  const std::size_t pitch = format.padded_group_columns();
  if (length == pitch) return copy(padded.begin, padded.begin, padded.size());
  for (std::size_t group = padded.begin / pitch; group * pitch < padded.end; ++group) {
    const std::size_t begin = std::max(group * pitch, padded.begin);
    const std::size_t end = std::min(group * pitch + length, padded.end);
    if (begin < end) copy(begin - group * (pitch - length), begin, end - begin);
  }
}

}  // namespace llmcore::cpu
