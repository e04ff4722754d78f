#include "cpu/tiles/tile_plan.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/arithmetic.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {

TilePlan::TilePlan(const Format& format, std::size_t columns, Placement placement, Isa isa)
    : format_(format),
      columns_(columns),
      placement_(placement),
      isa_(isa),
      word_bytes_(tile_height * vector_bytes_of(isa)),
      kernels_(kernels<WordKernels>(isa)),
      rows_(format, isa),
      decoder_(format, isa),
      row_bytes_(format.row_bytes(round_up(columns, format.block_elements()))) {
  const std::size_t slices = divide_up(rows_.padded(columns), slice_columns);
  strips_ = divide_up(slices, strip_slices);
  const std::optional<BlockLayout>& layout = rows_.layout();
  const std::size_t block_columns = layout ? rows_.padded(layout->elements) : 1;
  period_ = std::lcm(block_columns, strip_columns) / strip_columns;
  period_stored_bytes_ =
      period_ * strip_columns / block_columns * (layout ? layout->block_bytes : rows_.number_bytes());
  const auto add_plan = [&](std::size_t strip, std::size_t length) {
    plans_.push_back(layout ? plan_strip(*layout, rows_.tiles(), strip % period_ * strip_columns, length,
                                         placement, word_bytes_)
                            : plan_plain_strip(rows_.number_bytes(), length, placement, word_bytes_));
  };
  for (std::size_t strip = 0; strip < std::min(strips_ - 1, period_); ++strip) {
    add_plan(strip, strip_slices);
    prepared_offsets_.push_back(prepared_offsets_.back() + plans_.back().words.size() * word_bytes_);
  }
  add_plan(strips_ - 1, slices - (strips_ - 1) * strip_slices);

  std::size_t windows = 0;
  for (const StripPlan& plan : plans_) {
    is_packed_ = is_packed_ && plan.strip.is_packed;
    reach_ = std::max(reach_, *std::max_element(plan.windows.begin(), plan.windows.end()) + window_bytes);
    windows = std::max(windows, plan.windows.size());
    loaded_bytes_ = std::max(
        loaded_bytes_, round_up((4 * plan.windows.size() + plan.words.size()) * word_bytes_, cache_line));
  }
  for (std::uint32_t i = 0; i < windows; ++i) consecutive_windows_.push_back(i * window_bytes);
  staged_row_bytes_ =
      round_up(rows_.convert() ? std::max(reach_, period_stored_bytes_) : windows * window_bytes, cache_line);
}

const std::byte* TilePlan::load(const MatrixView& view, std::size_t tile, std::size_t strip,
                                std::uintptr_t ahead, std::byte* scratch, std::byte* prepared) const {
  const StripPlan& plan = plan_of(strip);
  transpose(view, tile, strip, ahead, scratch);
  if (!plan.words.empty()) {
    kernels_.assemble(plan.words.data(), plan.words.size(), plan.moves.data(), scratch,
                      prepared ? prepared : scratch + 4 * plan.windows.size() * word_bytes_);
  }
  return prepared ? prepared : scratch;
}

void TilePlan::transpose(const MatrixView& view, std::size_t tile, std::size_t strip, std::uintptr_t ahead,
                         std::byte* scratch) const {
  const std::vector<std::uint32_t>& windows = plan_of(strip).windows;
  const std::size_t first_row = tile * tile_rows();
  const std::size_t rows = std::min(tile_rows(), view.rows - first_row);
  const std::size_t start = first_row * row_bytes_ + period_of(strip) * period_stored_bytes_;
  // A window may reach into the next row, whose bytes then go unused, but not past the matrix.
  if (!rows_.convert() && rows == tile_rows() &&
      start + (rows - 1) * row_bytes_ + reach_ <= view.bytes.size())
    return kernels_.load(view.bytes.data() + start, row_bytes_, windows.data(), windows.size(), ahead,
                         scratch);

  std::byte* const staged = scratch + loaded_bytes_;
  if (const RowFormat::Convert& convert = rows_.convert()) {
    const std::size_t first = strip * strip_columns;
    const std::size_t columns = std::min(strip_columns, columns_ - first);
    if (rows < tile_rows() || columns < strip_columns)
      std::memset(staged, 0, tile_rows() * staged_row_bytes_);
    for (std::size_t row = 0; row < rows; ++row)
      convert(view.bytes.data() + (first_row + row) * row_bytes_, first, columns,
              staged + row * staged_row_bytes_);
    return kernels_.load(staged, staged_row_bytes_, windows.data(), windows.size(), ahead, scratch);
  }
  std::memset(staged, 0, tile_rows() * staged_row_bytes_);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t i = 0; i < windows.size(); ++i) {
      const std::size_t at = std::min(start + row * row_bytes_ + windows[i], view.bytes.size());
      std::byte* const to = staged + row * staged_row_bytes_ + i * window_bytes;
      const std::size_t left = view.bytes.size() - at;
      left >= window_bytes ? std::memcpy(to, &view.bytes[at], window_bytes)
                           : std::memcpy(to, view.bytes.data() + at, left);
    }
  }
  kernels_.load(staged, staged_row_bytes_, consecutive_windows_.data(), windows.size(), ahead, scratch);
}

std::shared_ptr<const TilePlan> TilePlans::get(const Format& format, std::size_t columns,
                                               Placement placement) {
  constexpr std::size_t capacity = 64;  // More kinds of row than a model has.
  const std::lock_guard lock(mutex_);
  for (const auto& plan : plans_) {
    if (plan->serves(format, columns, placement)) return plan;
  }
  if (plans_.size() == capacity) plans_.erase(plans_.begin());
  return plans_.emplace_back(std::make_shared<const TilePlan>(format, columns, placement, isa_));
}

}  // namespace llmcore::cpu
