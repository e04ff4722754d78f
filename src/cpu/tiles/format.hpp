#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <vector>

#include "cpu/simd/isa.hpp"
#include "cpu/tiles/rounding.hpp"
#include "cpu/tiles/tile.hpp"
#include "llmcore/quant/format.hpp"

namespace llmcore::cpu {

/// Any format, as rows that a strip can be planned from: blocks of a layout, or F32, F16 or BF16.
class RowFormat {
 public:
  /// Writes up to a strip's columns of a stored row, from column `first` on.
  using Convert =
      std::function<void(const std::byte* row, std::size_t first, std::size_t columns, std::byte* converted)>;

  RowFormat(const Format& format, Isa isa);
  RowFormat(const RowFormat&) = delete;
  RowFormat& operator=(const RowFormat&) = delete;

  const TileFormat& tiles() const { return tiles_; }
  const ByLevelWidth<std::optional<TileFormat>>& rounded() const { return rounded_; }
  bool can_round() const { return rounded_[0] || rounded_[1]; }

  /// Nothing for plain floats. It may lack a scale, and a row may end inside a block.
  const std::optional<BlockLayout>& layout() const { return layout_; }
  std::size_t number_bytes() const { return tiles_.element.kind == NumberType::Kind::f32 ? 4 : 2; }

  /// Empty if the stored rows are such rows already.
  const Convert& convert() const { return convert_; }

  /// A row's columns are padded group by group.
  std::size_t group_columns() const { return layout_ ? layout_->group_elements() : least_group_columns; }
  std::size_t padded_group_columns() const;
  std::size_t padded(std::size_t column) const;

 private:
  void describe_plain(const Format& format, Isa isa);
  void describe_decoder(const BlockDecoder& decoder);
  void describe_layout(bool has_levels, Isa isa);
  void describe_levels(Isa isa);
  NumberType type_of(const NumberLayout& number, std::int32_t bias = 0);

  TileFormat tiles_;
  ByLevelWidth<std::optional<TileFormat>> rounded_;
  std::optional<BlockLayout> layout_;
  Convert convert_;
  /// What `tiles_` points to.
  std::list<std::vector<float>> tables_;
};

}  // namespace llmcore::cpu
