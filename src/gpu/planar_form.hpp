#pragma once

// The GPU's planar form, which shaders/planar.glsl reads.
//
// A tile is 32 rows. A unit is what a thread loads at once: four slices, or 128 columns, of one row.
// A matrix becomes two arrays, in which the rows of
// a tile alternate, so that 32 threads with a row each load consecutive bytes:
//
//   codes    tables, then [tile][unit][vector of 16 bytes][row]
//   scales   [tile]{row scale [row], gain [row], perhaps factor [row], [unit][word][row]}
//
// Codes are split into a low and a high plane of 1, 2, 4 or 8 bits, each taking that many vectors of a unit.
// Four neighbouring codes, a quad, lie at the same bits of a word's four bytes, so a shift and a mask give
// the operand of an integer dot product. Plain numbers lie in order. The words of scales hold up to four
// runs, still in their stored types. A row's gain is the power of two that brings its weights into the range
// of F16. The tables are a codebook with its integer levels, and column scales or the places of sorted
// columns.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "compute/planar.hpp"
#include "gpu/shader_interface.hpp"
#include "llmcore/quant/matrix_view.hpp"
#include "quant/column_map.hpp"

namespace llmcore::gpu {

inline constexpr std::size_t tile_rows = shader::tile_rows;
inline constexpr std::size_t unit_columns = shader::unit_columns;

enum class ItemType : std::uint32_t {
  none = shader::type_none,
  u8 = shader::type_u8,
  f16 = shader::type_f16,
  bf16 = shader::type_bf16,
  f32 = shader::type_f32
};

/// Where a unit keeps one kind of scale: an item for every so many `columns`.
struct Run {
  ItemType type = ItemType::none;
  std::uint32_t columns = unit_columns;
  std::uint32_t first_bit = 0;
  std::int32_t bias = 0;

  bool present() const { return type != ItemType::none; }
  bool operator==(const Run&) const = default;
};

/// For integer dot products: an unscaled weight is `factor * byte + offset`, with its code, or the code's
/// level in a codebook, in a signed byte. Those of 8 bits have their top bit flipped. A codebook that no byte
/// holds is rounded to levels of two: `low + 256 * high`.
struct ByteForm {
  float factor = 1;
  float offset = 0;
  std::uint32_t level_parts = 1;

  bool operator==(const ByteForm&) const = default;
};

/// All that the kernels know of a format.
struct PlanarForm {
  ItemType number_type = ItemType::none;  ///< For plain numbers. FP8 counts as `u8`.
  std::uint32_t low_bits = 8;
  std::uint32_t high_bits = 0;
  std::int32_t multiplier = 1;
  std::int32_t bias = 0;
  std::vector<float> codebook{};
  /// What a code is, if it is one of the signed 8-bit floats.
  std::optional<NumberLayout> float8{};
  bool has_column_scales = false;
  bool has_factors = false;
  /// Whether a table gives the place of each column, and after those the places of the padding.
  bool has_places = false;
  /// How many units a row has beyond those that its own columns would fill.
  std::uint32_t padding_units = 0;
  bool minimum_is_zero = false;
  float min_multiplier = 1;
  Run scale{}, minimum{}, sub_scale{}, sub_minimum{};
  std::uint32_t scale_words = 0;
  /// Absent where integer dot products cannot serve.
  std::optional<ByteForm> bytes{};

  std::size_t code_vectors() const { return low_bits + high_bits; }
  /// Whether the weights are int8 with a scale for each row.
  bool is_row_scaled() const { return number_type == ItemType::none && !scale.present(); }
  /// Whether F16 holds the weights exactly, but for their range and the scales of rows and columns.
  bool fits_halves() const { return !scale.present() && number_type != ItemType::f32; }
  /// Whether an unscaled weight is its code less a small bias.
  bool has_plain_codes() const {
    return number_type == ItemType::none && codebook.empty() && !float8 && multiplier == 1 && bias >= 0 &&
           bias < 1024;
  }
  /// Whether a weight is that times at most one F16, so that arithmetic in F16 rounds it only once.
  bool has_half_scales_only() const {
    return (!scale.present() || scale.type == ItemType::f16) && !sub_scale.present() && !minimum.present();
  }
  /// Whether a unit fits the registers that planar.glsl sets aside for one.
  bool can_preload() const { return code_vectors() <= 8 && scale_words <= 16; }

  Constants constants() const;

  bool operator==(const PlanarForm&) const = default;
};

/// Regroups one matrix. Any number of threads may call `pack_tile`.
class PlanarPacker {
 public:
  /// Borrows both.
  PlanarPacker(const MatrixView& view, const ColumnMap& map);

  const PlanarForm& form() const { return form_; }
  std::size_t code_words_per_tile() const { return row_units_ * form_.code_vectors() * 4 * tile_rows; }
  std::size_t scale_words_per_tile() const {
    return (header_words() + row_units_ * form_.scale_words) * tile_rows;
  }

  /// What comes before the tiles of codes.
  std::vector<std::uint32_t> tables() const;

  /// Writes into zeroed words.
  void pack_tile(std::size_t tile, std::uint32_t* codes, std::uint32_t* scales) const;
  /// Whether a tile that has been packed has a subnormal F16 among its scales or minimums.
  bool met_subnormal_scale() const { return met_subnormal_scale_; }
  /// Whether one has an 8-bit float, such as a NaN, that changes when its bits are moved into an F16.
  bool met_odd_float8() const { return met_odd_float8_; }

 private:
  struct Row;

  std::size_t header_words() const { return form_.has_factors ? 3 : 2; }
  void choose_bytes();
  float largest_code(const std::uint8_t* codes, std::size_t count) const;
  void read_blocks(std::size_t index, Row& row) const;
  void read_numbers(std::size_t index, Row& row) const;
  void read_row_scaled(std::size_t index, Row& row) const;
  void pack_codes(const Row& row, std::uint32_t* codes) const;
  void pack_scales(const Row& row, std::uint32_t* scales) const;

  const MatrixView& view_;
  const ColumnMap& map_;
  std::size_t row_units_;
  std::unique_ptr<PlanarExtractor> extractor_;
  PlanarForm form_;
  /// For each code of a codebook, its signed byte, and any high one 16 bits above.
  std::vector<std::uint32_t> levels_;
  /// The magnitude of each code's value, or 0 where that is not finite.
  std::vector<float> magnitudes_;
  float largest_code_ = 0;
  std::array<bool, 256> is_odd_float8_{};
  mutable std::atomic<bool> met_subnormal_scale_ = false;
  mutable std::atomic<bool> met_odd_float8_ = false;
};

}  // namespace llmcore::gpu
