#pragma once

// A weight whose codes, scales and zeros are separate tensors, as in GPTQ, AWQ, MLX or bitsandbytes.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "llmcore/quant/matrix_view.hpp"

namespace llmcore {

namespace numbers {
/// The OCP's FP4: 0, 0.5, 1, 1.5, 2, 3, 4, 6, and their negatives.
inline constexpr NumberLayout e2m1{Sign::sign_bit, 2, 1, {}, TopExponent::finite};
}  // namespace numbers

/// A grid of numbers in borrowed bytes of any alignment. Each of its items serves a tile of the matrix.
///
/// The items lie in streams of little-endian 32-bit words, each stream from bit 0 of its first word. Strides
/// are in bytes. A plain row-major tensor needs only `bytes`, `number` and `stream_stride`.
struct CompositePart {
  enum class Streams : std::uint8_t {
    rows,     ///< One for each row of the grid.
    columns,  ///< One for each column.
    flat,     ///< One in all. Weight `i` of the flattened matrix has item `i / tile_columns`.
  };
  /// As the extent of a tile: all rows, or all columns.
  static constexpr std::size_t whole = SIZE_MAX;

  std::span<const std::byte> bytes{};
  /// An integer of up to 32 bits, or a float of `numbers` other than F64.
  NumberLayout number{};
  /// Subtracted from an integer.
  std::int32_t bias = 0;
  /// If not empty, an F32 for each bit pattern of an item of at most 8 bits, which is then its value.
  std::span<const std::byte> codebook{};

  /// The tiles at the edges are cut short.
  std::size_t tile_rows = 1;
  std::size_t tile_columns = 1;

  Streams streams = Streams::rows;
  std::size_t stream_stride = 0;
  std::size_t word_stride = 4;
  /// From one stacked matrix to the next.
  std::size_t matrix_stride = 0;
  /// If not, each word holds as many items as fit, and its highest bits are unused.
  bool crosses_words = true;
  /// The place of each item among every eight of a stream.
  std::array<std::uint8_t, 8> order{0, 1, 2, 3, 4, 5, 6, 7};
  /// Added to each word, and then to each item's bits. Both sums wrap around.
  std::uint32_t word_addend = 0;
  std::uint32_t item_addend = 0;
};

/// Says, as plain data, how the parts of a weight join:
///
///     s = scale,  or scale * outer_scale + scale_addend
///     value = ((code - zero) * s + minimum) * factor
///
/// Each operation is rounded to F32, in that order, and those of absent parts are left out.
struct CompositeView {
  static constexpr std::size_t max_extent = INT32_MAX;

  /// Those of all the matrices, which have an equal share each.
  std::size_t rows = 0;
  std::size_t columns = 0;
  /// How many are stacked, such as experts.
  std::size_t matrices = 1;
  /// One for each weight, of at most 8 bits.
  CompositePart codes{};
  CompositePart scales{};
  /// At most one of these two.
  std::optional<CompositePart> zeros{};
  std::optional<CompositePart> minimums{};
  /// For scales that are quantized themselves.
  std::optional<CompositePart> outer_scales{};
  float scale_addend = 0;
  /// One row of integers below `groups`. The four parts above are then read at a column's group instead of at
  /// the column.
  std::optional<CompositePart> group_of_column{};
  std::size_t groups = 0;
  /// As in `MatrixView`.
  std::span<const float> factors{};
};

namespace detail {

/// Where an item starts: the offset of a word, and a bit of that.
struct ItemPlace {
  std::size_t word = 0;
  std::uint32_t bit = 0;
};

constexpr ItemPlace place_in_stream(const CompositePart& part, std::size_t item) {
  const std::size_t bits = part.number.bits();
  const std::size_t slot = item - item % 8 + part.order[item % 8];
  const std::size_t bit =
      part.crosses_words ? slot * bits : slot / (32 / bits) * 32 + slot % (32 / bits) * bits;
  return {bit / 32 * part.word_stride, static_cast<std::uint32_t>(bit % 32)};
}

constexpr ItemPlace place_of(const CompositeView& view, const CompositePart& part, std::size_t row,
                             std::size_t column) {
  const std::size_t height = view.rows / view.matrices;
  const std::size_t i = row % height / part.tile_rows;
  const std::size_t j = column / part.tile_columns;
  const bool by_rows = part.streams == CompositePart::Streams::rows;
  const bool flat = part.streams == CompositePart::Streams::flat;
  ItemPlace place = place_in_stream(part, flat ? (row % height * view.columns + column) / part.tile_columns
                                          : by_rows ? j
                                                    : i);
  place.word += row / height * part.matrix_stride + (flat ? 0 : (by_rows ? i : j) * part.stream_stride);
  return place;
}

/// A tensor may end inside its last word.
constexpr std::uint32_t word_at(std::span<const std::byte> bytes, std::size_t offset) {
  std::uint32_t word = 0;
  for (std::size_t i = 0; i < 4 && offset + i < bytes.size(); ++i)
    word |= static_cast<std::uint32_t>(bytes[offset + i]) << 8 * i;
  return word;
}

constexpr std::uint32_t item_bits(const CompositePart& part, ItemPlace place) {
  std::uint64_t window = std::uint32_t{word_at(part.bytes, place.word) + part.word_addend};
  if (place.bit + part.number.bits() > 32)
    window |= std::uint64_t{word_at(part.bytes, place.word + part.word_stride) + part.word_addend} << 32;
  const std::uint64_t mask = (std::uint64_t{1} << part.number.bits()) - 1;
  return static_cast<std::uint32_t>(((window >> place.bit) + part.item_addend) & mask);
}

constexpr float item_value(const CompositePart& part, std::uint32_t bits) {
  if (!part.codebook.empty()) return std::bit_cast<float>(word_at(part.codebook, std::size_t{4} * bits));
  if (!part.number.is_integer()) return to_float(part.number, bits);
  return static_cast<float>(to_integer(part.number, bits) - part.bias);
}

/// Where the scales of a column are read.
constexpr std::int64_t group_of(const CompositeView& view, std::size_t column) {
  if (!view.group_of_column) return static_cast<std::int64_t>(column);
  const CompositePart& part = *view.group_of_column;
  return to_integer(part.number, item_bits(part, place_of(view, part, 0, column))) - part.bias;
}

constexpr float part_value(const CompositeView& view, const CompositePart& part, std::size_t row,
                           std::size_t column) {
  return opaque(item_value(part, item_bits(part, place_of(view, part, row, column))));
}

constexpr float composite_scale(const CompositeView& view, std::size_t row, std::size_t group) {
  const float scale = part_value(view, view.scales, row, group);
  if (!view.outer_scales) return scale;
  return opaque(strict_product(scale, part_value(view, *view.outer_scales, row, group)) +
                opaque(view.scale_addend));
}

constexpr float composite_value(const CompositeView& view, std::size_t row, std::size_t column) {
  const auto group = static_cast<std::size_t>(group_of(view, column));
  float value = part_value(view, view.codes, row, column);
  if (view.zeros) value = opaque(value - part_value(view, *view.zeros, row, group));
  value = strict_product(value, composite_scale(view, row, group));
  if (view.minimums) value = opaque(value + part_value(view, *view.minimums, row, group));
  if (view.factors.empty()) return value;
  return strict_product(value, view.factors[row / (view.rows / view.factors.size())]);
}

/// What is wrong with a part of `size` bytes that is read for `rows` by `columns`, or nothing.
inline std::string_view part_fault(const CompositeView& view, const CompositePart& part, std::size_t size,
                                   std::size_t rows, std::size_t columns) {
  const NumberLayout& number = part.number;
  const bool is_stored_float = is_field_number(number) && number.bits() % 8 == 0;
  if (!is_integer_up_to(number, 32) && !is_stored_float && number != numbers::e2m1)
    return "are of no supported kind of number";
  if (part.bias != 0 && (!number.is_integer() || !part.codebook.empty())) return "cannot have a bias";
  if (constant_fault("", "", part.bias)) return "need a bias from -32767 to 32767";
  if (!part.codebook.empty() &&
      (number.bits() > 8 || part.codebook.size() != std::size_t{4} << number.bits()))
    return "need an F32 in their codebook for each bit pattern";
  for (std::uint32_t bits = 0; bits < part.codebook.size() / 4; ++bits) {
    if (!is_finite(item_value(part, bits))) return "have a codebook that is not finite";
  }
  if (part.tile_rows == 0 || part.tile_columns == 0) return "have empty tiles";
  if (!std::is_permutation(part.order.begin(), part.order.end(), CompositePart{}.order.data()))
    return "need an order of 0 to 7";
  if (part.streams > CompositePart::Streams::flat) return "have an unknown kind of streams";
  const bool flat = part.streams == CompositePart::Streams::flat;
  if (flat && (part.tile_rows != 1 || view.group_of_column))
    return "are flat, so cannot have tall tiles or groups";
  if (rows == 0 || columns == 0) return {};

  // In double, which cannot overflow, and is exact for all that memory can hold.
  const std::size_t height = std::min(rows, view.rows / view.matrices);
  const std::size_t last_row = (height - 1) / part.tile_rows;
  const std::size_t last_column = ((flat ? height : 1) * columns - 1) / part.tile_columns;
  const bool by_columns = part.streams == CompositePart::Streams::columns;
  const auto reach = [](std::size_t steps, std::size_t stride) {
    return static_cast<double>(steps) * static_cast<double>(stride);
  };
  const double start = reach(rows / height - 1, part.matrix_stride) + reach(flat         ? 0
                                                                            : by_columns ? last_column
                                                                                         : last_row,
                                                                            part.stream_stride);
  CompositePart dense = part;
  dense.word_stride = 1;
  const std::size_t last = by_columns ? last_row : last_column;
  for (std::size_t item = last - last % 8; item <= last; ++item) {
    const ItemPlace place = place_in_stream(dense, item);
    const std::size_t last_bit = place.bit + number.bits() - 1;
    const double word = start + reach(place.word + last_bit / 32, part.word_stride);
    if (word + reach(last_bit % 32 / 8, 1) >= reach(size, 1)) return "need more bytes than they have";
  }
  return {};
}

/// `validate`, for codes of `code_bytes` that need not be in memory.
inline Result<void> validate_composite(const CompositeView& view, std::size_t code_bytes) {
  const auto fault = [&](std::string_view subject, std::string_view reason) {
    return matrix_error({{}, view.rows, view.columns}, std::string(subject).append(" ").append(reason));
  };
  if (std::max(view.rows, view.columns) > CompositeView::max_extent ||
      (view.columns != 0 && view.rows > SIZE_MAX / 64 / view.columns))
    return fault("it", "is too large");
  if (view.matrices == 0 || view.rows % view.matrices != 0)
    return fault("its matrices", "cannot share its rows");
  if (!view.factors.empty() && view.rows % view.factors.size() != 0)
    return fault("its factors", "cannot share its rows");
  if (view.codes.number.bits() > 8 || view.codes.tile_rows != 1 || view.codes.tile_columns != 1)
    return fault("its codes", "must have at most 8 bits, and serve one weight each");
  if (view.zeros && view.minimums) return fault("it", "cannot have both zeros and minimums");
  if (const auto reason = part_fault(view, view.codes, code_bytes, view.rows, view.columns); !reason.empty())
    return fault("its codes", reason);

  if (const auto& part = view.group_of_column) {
    if (!part->number.is_integer() || !part->codebook.empty() || view.groups > CompositeView::max_extent)
      return fault("its group indices", "must be integers of 32 bits");
    const auto reason = part_fault(view, *part, part->bytes.size(), view.rows > 0 ? 1 : 0, view.columns);
    if (!reason.empty()) return fault("its group indices", reason);
    for (std::size_t column = 0; column < view.columns && view.rows > 0; ++column) {
      const std::int64_t group = group_of(view, column);
      if (group >= 0 && group < static_cast<std::int64_t>(view.groups)) continue;
      return fault(std::string("the group index ").append(std::to_string(group)),
                   std::string("of column ")
                       .append(std::to_string(column))
                       .append(" is out of range: the number of groups is ")
                       .append(std::to_string(view.groups)));
    }
  }
  const std::pair<std::string_view, std::optional<CompositePart>> terms[] = {
      {"its scales", view.scales},
      {"its zeros", view.zeros},
      {"its minimums", view.minimums},
      {"its outer scales", view.outer_scales}};
  for (const auto& [name, part] : terms) {
    if (!part) continue;
    const std::size_t columns = view.group_of_column ? view.groups : view.columns;
    if (const auto reason = part_fault(view, *part, part->bytes.size(), view.rows, columns); !reason.empty())
      return fault(name, reason);
  }
  return {};
}

/// Resolves `rows`, and checks that the output holds just those.
inline Result<void> select_rows(const CompositeView& view, Range& rows, std::size_t output_size) {
  if (rows.end == Range::to_end) rows.end = view.rows;
  if (rows.begin > rows.end || rows.end > view.rows)
    return matrix_error({{}, view.rows, view.columns}, "the rows to decode are out of range");
  if (output_size == rows.size() * view.columns) return {};
  return matrix_error({{}, view.rows, view.columns}, std::string("expected an output of ")
                                                         .append(std::to_string(rows.size() * view.columns))
                                                         .append(" floats, found ")
                                                         .append(std::to_string(output_size)));
}

}  // namespace detail

/// Checks that every part holds the items that are read from it, and that group indices are in range.
inline Result<void> validate_composite(const CompositeView& view) {
  return detail::validate_composite(view, view.codes.bytes.size());
}

/// Writes the exact values of some rows to `output`, which holds just that many. This is the reference: it
/// needs no linking, and `Backend::decode_composite` gives the same values many times faster.
inline Result<void> decode_composite(const CompositeView& view, std::span<float> output, Range rows = {}) {
  if (Result<void> valid = validate_composite(view); !valid) return valid;
  if (Result<void> valid = detail::select_rows(view, rows, output.size()); !valid) return valid;
  for (std::size_t i = 0; i < output.size(); ++i)
    output[i] = detail::composite_value(view, rows.begin + i / view.columns, i % view.columns);
  return {};
}

}  // namespace llmcore
