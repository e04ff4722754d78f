#pragma once

// Turns a weight of several tensors into what every backend takes: the blocks of a layout.
//
//   block   │ codes, as one stream, padded to whole words │ scale │ zero or minimum │
//
// A block's columns share their terms. Where a row's own order does not give such blocks, as with scattered
// groups, its columns are sorted by group, and each group is padded to whole blocks.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "llmcore/quant/composite.hpp"
#include "quant/block_terms.hpp"
#include "quant/column_map.hpp"

namespace llmcore {

/// Immutable but for `set_code_window`, so any number of threads may share it.
class Lowering {
 public:
  /// Rows are read this many at a time, so ranges of rows are best cut at its multiples.
  static constexpr std::size_t band_rows = BlockTerms::band_rows;

  /// The view is valid and not empty. Its bytes are borrowed.
  explicit Lowering(const CompositeView& view);

  /// The lowered matrix, without its bytes. It is F32 if groups are so short that blocks would be larger.
  const MatrixView& shape() const { return shape_; }
  ColumnMap column_map() const { return shape_.format.layout() ? map_ : ColumnMap{}; }
  /// Whether the lowered blocks alone give the values, as those of any stored matrix do.
  bool gives_stored_blocks() const;

  /// Writes the stored bytes of some rows of the lowered matrix.
  void lower(Range rows, std::byte* bytes) const;
  /// Writes the exact values of some rows.
  void decode(Range rows, float* values) const;

  /// The bytes of the codes' tensor, of `size`, that hold some rows. Only those need be in memory, as a
  /// window.
  Range code_window(Range rows, std::size_t size) const;
  void set_code_window(std::size_t first_byte, std::span<const std::byte> bytes);

 private:
  /// The same word of each row of a band.
  using Word = std::array<std::uint32_t, band_rows>;
  struct Band;

  /// Part of a code, on its way from a stream to a block: `stream[from] >> right & mask << left`.
  struct Move {
    std::uint32_t from, right, mask, left;
  };

  void plan_blocks(std::size_t term_bits);
  void plan_moves();
  void add_move(const Move& move);

  template <class Use>
  void for_each_band(Range rows, const Use& use) const;
  std::size_t row_stride() const;
  std::size_t row_start(std::size_t row) const;
  void load_streams(Band& band) const;
  void load_across_streams(Band& band) const;
  void load_one_by_one(Band& band) const;
  void move_codes(Band& band) const;
  void lower_terms(Range rows, BlockTerms::Band& terms, std::byte* bytes) const;
  void decode(Range rows, float* values, bool with_factors) const;

  CompositeView view_;
  std::size_t window_start_ = 0;
  MatrixView shape_;
  ColumnMap map_;

  std::size_t block_columns_ = 0;
  std::size_t block_words_ = 0;
  /// The column, or the group, at which each block's terms are read.
  std::vector<std::size_t> term_columns_;
  BlockTerms terms_;
  /// How blocks hold them: as they are stored, or else as F32.
  NumberLayout scale_number_, offset_number_;

  /// Whether a band takes the stored words of each row as they are. Otherwise it is given plain streams.
  bool copies_streams_ = false;
  /// Whether a block takes a run of stored bytes as it is, so that lowering needs no band.
  bool copies_blocks_ = false;
  std::size_t stream_words_ = 0;
  /// Empty if the words of a stream are those of the blocks. Otherwise, for each word of the blocks, its
  /// moves.
  std::vector<Move> moves_;
  std::vector<std::size_t> move_ends_;
  std::array<float, Codebook::capacity> code_values_{};
};

}  // namespace llmcore
