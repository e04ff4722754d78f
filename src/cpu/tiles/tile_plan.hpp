#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "cpu/decode/decoder.hpp"
#include "cpu/tiles/format.hpp"
#include "cpu/tiles/strip_plan.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::cpu {

/// How the tiles of all matrices with one format and row length are made, and where their strips lie.
/// Immutable.
class TilePlan {
 public:
  TilePlan(const Format& format, std::size_t columns, Placement placement, Isa isa);

  bool serves(const Format& format, std::size_t columns, Placement placement) const {
    return columns == columns_ && placement == placement_ && format == format_;
  }

  /// They may end inside a block that is stored whole, if its groups need no padding.
  std::size_t columns() const { return columns_; }
  const RowFormat& rows() const { return rows_; }
  const Decoder& decoder() const { return decoder_; }
  Isa isa() const { return isa_; }
  std::size_t tile_rows() const { return word_bytes_ / 4; }
  std::size_t strips() const { return strips_; }
  const Strip& strip(std::size_t index) const { return plan_of(index).strip; }

  bool is_packed() const { return is_packed_; }

  /// The bytes of a prepared tile: all, those before a strip, and the strip's own.
  std::size_t prepared_bytes() const { return prepared_offset(strips_ - 1) + prepared_bytes(strips_ - 1); }
  std::size_t prepared_offset(std::size_t strip) const {
    return period_of(strip) * prepared_offsets_.back() +
           prepared_offsets_[strip - period_of(strip) * period_];
  }
  std::size_t prepared_bytes(std::size_t strip) const { return plan_of(strip).words.size() * word_bytes_; }

  /// For `load`. A multiple of the cache line.
  std::size_t scratch_bytes() const { return loaded_bytes_ + tile_rows() * staged_row_bytes_; }

  /// Makes a strip's words, and returns them. They go to `prepared` if this plan prepares, and else into
  /// `scratch`. It reads nothing outside the view.
  const std::byte* load(const MatrixView& view, std::size_t tile, std::size_t strip, std::uintptr_t ahead,
                        std::byte* scratch, std::byte* prepared = nullptr) const;

 private:
  std::size_t period_of(std::size_t strip) const { return period_ == 1 ? strip : strip / period_; }
  const StripPlan& plan_of(std::size_t strip) const {
    return strip + 1 == strips_ ? plans_.back() : plans_[strip - period_of(strip) * period_];
  }
  void transpose(const MatrixView& view, std::size_t tile, std::size_t strip, std::uintptr_t ahead,
                 std::byte* scratch) const;

  Format format_;
  std::size_t columns_;
  Placement placement_;
  Isa isa_;
  std::size_t word_bytes_;
  const WordKernels& kernels_;
  RowFormat rows_;
  Decoder decoder_;
  std::size_t row_bytes_;
  std::size_t strips_ = 0;
  /// The fewest strips that hold whole blocks.
  std::size_t period_ = 1;
  /// Of a period's strips, as far as the row has them, and of the row's last strip.
  std::vector<StripPlan> plans_;
  bool is_packed_ = true;
  /// Of a period's strips in a prepared tile, and of the next period.
  std::vector<std::size_t> prepared_offsets_{0};
  std::size_t period_stored_bytes_ = 0;
  /// How far into a period any window reaches.
  std::size_t reach_ = 0;
  std::size_t loaded_bytes_ = 0;
  std::size_t staged_row_bytes_ = 0;
  /// 0, 16, 32 and so on.
  std::vector<std::uint32_t> consecutive_windows_;
};

/// The plans that a device made last. Planning takes as long as decoding a small matrix.
class TilePlans {
 public:
  explicit TilePlans(Isa isa) : isa_(isa) {}

  std::shared_ptr<const TilePlan> get(const Format& format, std::size_t columns, Placement placement);

 private:
  Isa isa_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const TilePlan>> plans_;
};

}  // namespace llmcore::cpu
