#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "llmcore/base/range.hpp"
#include "llmcore/base/result.hpp"
#include "llmcore/quant/format.hpp"
#include "llmcore/quant/validation.hpp"
#include "llmcore/quant/walker.hpp"

namespace llmcore {

/// A stored matrix. It borrows the bytes, which may have any alignment, and the factors. It keeps no file
/// open.
struct MatrixView {
  Format format{};
  std::size_t rows = 0;
  std::size_t columns = 0;
  /// Exactly `format.matrix_bytes(rows, columns)` of them.
  std::span<const std::byte> bytes{};
  /// Scales that are stored apart, and multiply each decoded value: none, one for the whole matrix, or one
  /// for each of as many equal runs of rows, such as stacked experts.
  std::span<const float> factors{};

  /// Requires a valid view.
  float factor_of(std::size_t row) const {
    return factors.empty() ? 1 : factors[row / (rows / factors.size())];
  }
};

namespace detail {

inline Result<void> require(bool condition, const char* message) {
  if (condition) return {};
  return Error{ErrorCode::invalid_argument, message};
}

inline Result<void> validate_format(const Format& format) {
  if (const BlockLayout* layout = format.layout()) return validate(*layout);
  if (const NumberLayout* number = format.number()) {
    const bool integer = is_integer_up_to(*number, 64) && number->bits() % 8 == 0;
    return require(
        integer || *number == numbers::f64 || (!number->is_integer() && is_field_number(*number)),
        "invalid format: plain numbers must be floats of llmcore::numbers or integers of whole bytes");
  }
  if (const RowScaledLayout* layout = format.row_scaled()) {
    return require(layout->scale == numbers::f16 || layout->scale == numbers::f32,
                   "invalid format: row scales must be F16 or F32");
  }
  const BlockDecoder& decoder = *format.decoder();
  return require(decoder.unpack && decoder.block_bytes > 0 && decoder.elements > 0 &&
                     decoder.elements <= BlockDecoder::max_elements &&
                     decoder.elements % BlockDecoder::group_elements == 0,
                 "invalid format: a decoder needs a function, a size, and 1 to 16 groups of 16 elements");
}

inline std::string shape_text(std::size_t rows, std::size_t columns) {
  return std::to_string(rows).append("x").append(std::to_string(columns));
}

inline Error matrix_error(const MatrixView& view, const std::string& reason) {
  return {ErrorCode::invalid_argument,
          std::string("matrix of ").append(shape_text(view.rows, view.columns)).append(": ").append(reason)};
}

inline void decode_scaled_row(const MatrixView& view, std::size_t row, float* out) {
  const RowScaledLayout& layout = *view.format.row_scaled();
  const std::byte* codes = view.bytes.data() + row * view.columns;
  const std::byte* row_scales = view.bytes.data() + layout.row_scales_offset(view.rows, view.columns);
  const std::byte* field = view.bytes.data() + layout.column_field_offset(view.rows, view.columns);
  const float row_scale = read_number(layout.scale, row_scales + row * layout.scale.bytes());
  for (std::size_t i = 0; i < view.columns; ++i) {
    const float scale =
        layout.column_field ? strict_product(row_scale, read_number(numbers::f16, field + 2 * i)) : row_scale;
    out[i] = strict_product(static_cast<std::int8_t>(codes[i]), scale);
  }
}

inline void decode_unpacked(const BlockDecoder& decoder, const std::byte* block, float* out) {
  std::array<std::int8_t, BlockDecoder::max_elements> codes{};
  std::array<float, BlockDecoder::max_elements / BlockDecoder::group_elements> scales{};
  decoder.unpack(block, codes.data(), scales.data());
  for (std::size_t i = 0; i < decoder.elements; ++i) {
    out[i] = strict_product(codes[i], scales[i / BlockDecoder::group_elements]);
  }
}

inline void decode_stored_row(const MatrixView& view, std::size_t row, float* out) {
  const Format& format = view.format;
  if (format.row_scaled()) return decode_scaled_row(view, row, out);
  const std::byte* block = view.bytes.data() + row * format.row_bytes(view.columns);
  for (std::size_t i = 0; i < view.columns; i += format.block_elements(), block += format.block_bytes()) {
    if (format.layout()) decode_block(*format.layout(), block, out + i);
    if (format.decoder()) decode_unpacked(*format.decoder(), block, out + i);
    if (format.number()) out[i] = read_number(*format.number(), block);
  }
}

/// Decodes one row of a valid view.
inline void decode_row(const MatrixView& view, std::size_t row, float* out) {
  decode_stored_row(view, row, out);
  if (view.factors.empty()) return;
  const float factor = view.factor_of(row);
  for (std::size_t i = 0; i < view.columns; ++i) out[i] = strict_product(out[i], factor);
}

}  // namespace detail

/// Checks the format, that rows are whole blocks, and the numbers of factors and bytes. Empty matrices are
/// valid.
inline Result<void> validate(const MatrixView& view) {
  if (Result<void> valid = detail::validate_format(view.format); !valid) return valid;
  if (view.columns % view.format.block_elements() != 0) {
    return detail::matrix_error(view,
                                std::string("the row length must be a multiple of the format's block of ")
                                    .append(std::to_string(view.format.block_elements())));
  }
  if (!view.factors.empty() && view.rows % view.factors.size() != 0) {
    return detail::matrix_error(view, std::string("its rows cannot be shared equally among ")
                                          .append(std::to_string(view.factors.size()))
                                          .append(" factors"));
  }
  const auto size = view.format.matrix_bytes(view.rows, view.columns);
  if (!size || (view.columns != 0 && view.rows > SIZE_MAX / sizeof(float) / view.columns)) {
    return detail::matrix_error(view, "its size overflows");
  }
  if (*size == view.bytes.size()) return {};
  return detail::matrix_error(view, std::string("expected ")
                                        .append(std::to_string(*size))
                                        .append(" bytes, found ")
                                        .append(std::to_string(view.bytes.size())));
}

/// Writes the exact values of some rows to `output`, which holds just that many. This is the reference: it
/// needs no linking, and `Backend::decode` gives the same bits many times faster.
inline Result<void> decode(const MatrixView& view, std::span<float> output, Range rows = {}) {
  if (Result<void> valid = validate(view); !valid) return valid;
  if (rows.end == Range::to_end) rows.end = view.rows;
  if (rows.begin > rows.end || rows.end > view.rows) {
    return detail::matrix_error(view, std::string("cannot decode rows ")
                                          .append(std::to_string(rows.begin))
                                          .append(":")
                                          .append(std::to_string(rows.end)));
  }
  if (output.size() != rows.size() * view.columns) {
    return detail::matrix_error(view, std::string("expected an output of ")
                                          .append(std::to_string(rows.size() * view.columns))
                                          .append(" floats, found ")
                                          .append(std::to_string(output.size())));
  }
  for (std::size_t row = 0; row < rows.size() && view.columns > 0; ++row) {
    detail::decode_row(view, rows.begin + row, output.data() + row * view.columns);
  }
  return {};
}

}  // namespace llmcore
