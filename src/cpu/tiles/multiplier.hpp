#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "cpu/ops/activations.hpp"
#include "cpu/tiles/weights.hpp"
#include "llmcore/compute/product.hpp"

namespace llmcore::cpu {

/// Multiplies some columns of a matrix at one precision: first `quantize` each vector, then take the `sums`
/// of any rows. A sum has the same bits whichever other rows and vectors are taken with it. All sizes are
/// multiples of the cache line, and all memory starts on one.
class Multiplier {
 public:
  /// Uses the matrix, the columns and the precision of a checked product, and whether its input is folded.
  explicit Multiplier(const Product& product);
  /// `tiles` are those of the weights' format, or one of its rounded forms. This one ignores `phases`.
  Multiplier(const Weights& weights, const TileFormat& tiles, Precision precision, Range columns);

  std::size_t tile_rows() const { return tile_rows_; }
  /// How many times an input is quantized, and so how many times the rows it takes to fill a tile.
  std::size_t shifts() const { return std::max<std::size_t>(phases_.count, 1); }

  std::size_t input_bytes() const;
  std::size_t quantize_scratch_bytes() const;
  void quantize(const float* values, std::byte* input, std::byte* scratch) const;
  bool quantizes_like(const Multiplier& other) const;

  std::size_t sums_scratch_bytes(std::size_t rows, std::size_t vectors) const;
  /// The result lies in `scratch`.
  Vectors<float> sums(Range rows, std::span<const std::byte* const> inputs, std::byte* scratch) const;

 private:
  // For the matrix as it is kept, shifted or not.
  void quantize_once(const float* values, std::byte* input, std::byte* scratch) const;
  Vectors<float> tile_sums(Range rows, std::span<const std::byte* const> inputs, std::byte* scratch) const;

  const Weights& weights_;
  const RowFormat& format_;
  const TileFormat& tiles_;
  std::size_t tile_rows_;
  Method method_;
  Range columns_;
  Range padded_;
  Range slices_;
  /// Null unless inputs must still be multiplied by them.
  const float* column_scales_;
  /// If there are any, the ranges above span the shifted form, and no longer say what the product takes.
  RowPhases phases_{};
  Range product_columns_{};
};

}  // namespace llmcore::cpu
