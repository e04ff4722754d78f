#include "quant/row_phases.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/arithmetic.hpp"

namespace llmcore {
namespace {

/// Longer blocks would save few scales, and need more phases.
constexpr std::size_t longest_shifted_block = 64;

/// The columns that share all their terms, or 0 unless the weight is one plain stream of finite codes.
std::size_t flat_block(const CompositeView& view) {
  const CompositePart& codes = view.codes;
  const bool is_finite = codes.number.is_integer() || codes.number == numbers::e2m1;
  if (!is_finite || !codes.crosses_words || codes.word_stride != 4 || codes.word_addend != 0) return 0;
  std::size_t block = codes.streams == CompositePart::Streams::flat ? longest_shifted_block : 1;
  for (const auto& part : {std::optional(view.scales), view.zeros, view.minimums, view.outer_scales}) {
    if (part) block = std::gcd(block, part->streams == CompositePart::Streams::flat ? part->tile_columns : 1);
  }
  return block >= 32 && view.factors.empty() ? block : 0;
}

}  // namespace

ShiftedRows::ShiftedRows(const CompositeView& view) : view_(view) {
  const std::size_t block = flat_block(view);
  if (block == 0) return;
  const std::size_t piece = std::gcd(block, view.columns);
  const RowPhases phases{block / piece, block, view.rows, view.columns, view.rows / view.matrices};
  const std::size_t rows = phases.count * phases.phase_rows();
  const std::size_t columns = view.columns + block - piece;
  // Unshifted, blocks are cut into the pieces that all rows share, and those are padded to 16 columns.
  const auto bits = [&](std::size_t length) { return round_up(length, 16) * view.codes.number.bits() + 32; };
  if (rows * divide_up(columns, block) * bits(block) >= view.rows * (view.columns / piece) * bits(piece))
    return;

  phases_ = phases;
  view_ = {.rows = rows, .columns = columns};
  view_.codes = shifted_codes(view);
  view_.scales = shifted_terms(
      [&](std::size_t row, std::size_t column) { return detail::composite_scale(view, row, column); });
  if (const auto& offsets = view.zeros ? view.zeros : view.minimums) {
    (view.zeros ? view_.zeros : view_.minimums) = shifted_terms(
        [&](std::size_t row, std::size_t column) { return detail::part_value(view, *offsets, row, column); });
  }
}

/// A block starts on a word, so a row is a run of stored bytes. Its neighbours' codes in that meet zeros.
CompositePart ShiftedRows::shifted_codes(const CompositeView& stored) {
  CompositePart codes = stored.codes;
  const std::size_t block_bytes = phases_.block * codes.number.bits() / 8;
  codes.streams = CompositePart::Streams::rows;
  codes.stream_stride = divide_up(view_.columns, phases_.block) * block_bytes;
  std::vector<std::byte>& bytes = memory_.emplace_back(view_.rows * codes.stream_stride);
  for (std::size_t row = 0; row < phases_.rows; ++row) {
    const std::span<const std::byte> rest =
        stored.codes.bytes.subspan(row / phases_.height * stored.codes.matrix_stride +
                                   row % phases_.height * phases_.columns / phases_.block * block_bytes);
    std::copy_n(rest.begin(), std::min(rest.size(), codes.stream_stride),
                &bytes[phases_.shifted_row(row) * codes.stream_stride]);
  }
  codes.bytes = bytes;
  return codes;
}

/// An F32 for each block, which is 0 where the block has none of the row's own columns.
template <class Value>
CompositePart ShiftedRows::shifted_terms(const Value& value_at) {
  const std::size_t stride = divide_up(view_.columns, phases_.block) * sizeof(float);
  std::vector<std::byte>& bytes = memory_.emplace_back(view_.rows * stride);
  for (std::size_t row = 0; row < phases_.rows; ++row) {
    const std::size_t lead = phases_.lead(phases_.phase_of(row));
    std::byte* to = &bytes[phases_.shifted_row(row) * stride];
    for (std::size_t at = 0; at < lead + phases_.columns; at += phases_.block, to += sizeof(float)) {
      const float value = value_at(row, std::max(at, lead) - lead);
      std::memcpy(to, &value, sizeof value);
    }
  }
  return {.bytes = bytes, .number = numbers::f32, .tile_columns = phases_.block, .stream_stride = stride};
}

}  // namespace llmcore
