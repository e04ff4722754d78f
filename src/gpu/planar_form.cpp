#include "gpu/planar_form.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

#include "base/arithmetic.hpp"

namespace llmcore::gpu {
namespace {

static_assert(TopExponent{shader::top_ieee} == TopExponent::ieee &&
              TopExponent{shader::top_last_is_nan} == TopExponent::last_is_nan &&
              TopExponent{shader::top_minus_zero_is_nan} == TopExponent::minus_zero_is_nan);

std::uint32_t bits_of(ItemType type) { return type == ItemType::u8 ? 8 : type == ItemType::f32 ? 32 : 16; }

ItemType item_type(ScaleType type) {
  if (type == ScaleType::u8) return ItemType::u8;
  return type == ScaleType::f16 ? ItemType::f16 : type == ScaleType::bf16 ? ItemType::bf16 : ItemType::f32;
}

float to_float(ItemType type, std::uint32_t bits) {
  if (type == ItemType::u8) return static_cast<float>(bits);
  if (type == ItemType::f32) return std::bit_cast<float>(bits);
  const auto half = static_cast<std::uint16_t>(bits);
  return type == ItemType::f16 ? f16_to_float(half) : bf16_to_float(half);
}

/// The signed 8-bit float that the elements of a format are, if any.
std::optional<NumberLayout> float8_of(const Format& format) {
  const NumberLayout* number = format.layout() ? &format.layout()->element.number : format.number();
  if (!number || number->is_integer() || !number->is_signed() || number->bits() != 8) return std::nullopt;
  return *number;
}

int exponent_bias_of(const NumberLayout& number) {
  return number.exponent_bias.value_or((1 << (number.exponent_bits - 1)) - 1);
}

/// Whether `float8_values` in planar.glsl gives the value of this code.
bool moves_into_half(const NumberLayout& number, unsigned code) {
  if (number.mantissa_bits < 2) return false;
  const auto half =
      static_cast<std::uint16_t>((code & 0x80) << 8 | (code & 0x7F) << (10 - number.mantissa_bits));
  return std::ldexp(f16_to_float(half), 15 - exponent_bias_of(number)) == to_float(number, code);
}

/// A unit whose multiples of two bytes come as near to every value as the 11 bits of F16 would, if there is
/// one. That keeps the bound of `high` whichever codes a matrix uses.
std::optional<float> rounding_unit(const std::vector<float>& codebook, float peak) {
  constexpr int tries = 1024;
  for (int i = 0; i < tries; ++i) {
    const float unit = peak / (127 * 256) * (1 + static_cast<float>(i) / tries);
    const auto is_near = [&](float value) {
      return std::abs(std::remainder(value, unit)) <= 0x1p-11F * std::abs(value);
    };
    if (std::isnormal(unit) && std::all_of(codebook.begin(), codebook.end(), is_near)) return unit;
  }
  return std::nullopt;
}

PlanarForm form_of_blocks(const PlanarFormat& format) {
  PlanarForm form{.multiplier = format.multiplier,
                  .bias = format.bias,
                  .codebook = format.codebook,
                  .minimum_is_zero = format.minimum_is_zero,
                  .min_multiplier = format.min_multiplier};
  const auto bits = static_cast<std::uint32_t>(format.code_bits == 7 ? 8 : format.code_bits);
  form.low_bits = std::bit_floor(bits);
  form.high_bits = bits - form.low_bits;

  std::uint32_t end = 0;
  const auto place = [&](ItemType type, std::size_t length, std::int32_t bias) {
    const auto columns = static_cast<std::uint32_t>(std::gcd(length, unit_columns));
    const Run run{type, columns, static_cast<std::uint32_t>(round_up(end, bits_of(type))), bias};
    end = run.first_bit + unit_columns / run.columns * bits_of(type);
    return run;
  };
  form.scale = place(item_type(format.scale_type), format.block_length, 0);
  if (format.minimum_type) form.minimum = place(item_type(*format.minimum_type), format.block_length, 0);
  if (format.has_sub_scales) form.sub_scale = place(ItemType::u8, format.group_length, format.sub_scale_bias);
  if (format.has_sub_minimums) {
    form.sub_minimum = place(ItemType::u8, format.group_length, format.sub_minimum_bias);
  }
  form.scale_words = divide_up(end, 32);
  return form;
}

/// Other numbers, and blocks whose groups cut through a quad, are held as their F32 values.
PlanarForm form_of_numbers(const Format& format) {
  const ItemType type = format == numbers::f16                 ? ItemType::f16
                        : format == numbers::bf16              ? ItemType::bf16
                        : format.number() && float8_of(format) ? ItemType::u8
                                                               : ItemType::f32;
  return {.number_type = type, .low_bits = bits_of(type)};
}

/// Multiplies F16 values by a power of two, so that no driver finds a subnormal one to flush, and returns its
/// inverse. Where the greatest forbids that, those that stay subnormal are under 2^-29 of it.
float scale_up(std::span<std::uint16_t> halves) {
  constexpr unsigned top = 0x7C00;
  unsigned greatest = 0;
  for (const unsigned half : halves) greatest = std::max(greatest, (half & top) == top ? 0 : half & top);
  const unsigned shift = std::min(10U, 30 - (greatest >> 10));
  const auto gain = static_cast<float>(1U << shift);
  for (std::uint16_t& half : halves) {
    if ((half & top) == 0) {
      half = float_to_f16(f16_to_float(half) * gain);
    } else if ((half & top) != top) {
      half += shift << 10;
    }
  }
  return 1 / gain;
}

/// The power of two that brings `peak` to between 2^14 and 2^15.
float gain_for(float peak) {
  const std::uint32_t exponent = std::max(std::bit_cast<std::uint32_t>(peak) >> 23, 15U) - 14;
  return std::bit_cast<float>((254 - exponent) << 23);
}

float greater_finite(float peak, float value) {
  return detail::is_finite(value) ? std::max(peak, value) : peak;
}

/// Word `index` of a row's unit, among the codes of its tile.
std::size_t code_word(std::size_t index) { return index / 4 * 4 * tile_rows + index % 4; }

template <std::uint32_t bits>
void pack_plane(const std::uint32_t* quads, std::uint32_t shift, std::uint32_t* vectors) {
  constexpr std::uint32_t mask = 0x01010101U * ((1U << bits) - 1);
  for (std::size_t word = 0; word < 4 * bits; ++word) {
    std::uint32_t packed = 0;
    for (std::uint32_t i = 0; i < 8 / bits; ++i) packed |= (*quads++ >> shift & mask) << i * bits;
    vectors[code_word(word)] = packed;
  }
}

void pack_plane(std::uint32_t bits, const std::uint32_t* quads, std::uint32_t shift, std::uint32_t* vectors) {
  if (bits == 1) pack_plane<1>(quads, shift, vectors);
  if (bits == 2) pack_plane<2>(quads, shift, vectors);
  if (bits == 4) pack_plane<4>(quads, shift, vectors);
}

}  // namespace

Constants PlanarForm::constants() const {
  const auto packed = [](const Run& run) {
    return static_cast<std::uint32_t>(run.type) | run.columns << 8 | run.first_bit << 16;
  };
  const NumberLayout number = float8.value_or(NumberLayout{});
  return {.number_type = number_type,
          .low_bits = low_bits,
          .high_bits = high_bits,
          .multiplier = multiplier,
          .code_bias = bias,
          .has_codebook = !codebook.empty(),
          .float8_mantissa_bits = float8 ? number.mantissa_bits : 0,
          .float8_exponent_bias = float8 ? exponent_bias_of(number) : 0,
          .float8_top = number.top,
          .has_column_scales = has_column_scales,
          .has_factors = has_factors,
          .has_places = has_places,
          .padding_units = padding_units,
          .minimum_is_zero = minimum_is_zero,
          .scale_words = scale_words,
          .min_multiplier_bits = std::bit_cast<std::uint32_t>(min_multiplier),
          .scale_run = packed(scale),
          .minimum_run = packed(minimum),
          .sub_scale_run = packed(sub_scale),
          .sub_minimum_run = packed(sub_minimum),
          .sub_scale_bias = sub_scale.bias,
          .sub_minimum_bias = sub_minimum.bias,
          .byte_factor_bits = std::bit_cast<std::uint32_t>(bytes.value_or(ByteForm{}).factor),
          .byte_offset_bits = std::bit_cast<std::uint32_t>(bytes.value_or(ByteForm{}).offset),
          .level_parts = bytes.value_or(ByteForm{}).level_parts,
          .level_count = std::max<std::size_t>(1, codebook.size())};
}

/// One row on its way into a tile.
struct PlanarPacker::Row {
  /// A byte for each code, or else the numbers, padded to whole units.
  std::vector<std::uint32_t> words{};
  std::vector<std::uint32_t> scales{}, minimums{};
  std::vector<std::uint8_t> sub_scales{}, sub_minimums{};
  std::vector<std::uint16_t> halves{};
  std::vector<float> values{};
  float scale = 1;
  float gain = 1;
  float factor = 1;
};

PlanarPacker::PlanarPacker(const MatrixView& view, const ColumnMap& map)
    : view_(view),
      map_(map),
      row_units_(divide_up(view.columns, unit_columns)),
      extractor_(make_planar_extractor(view.format)) {
  if (extractor_ && extractor_->format().group_length % 4 != 0) extractor_ = nullptr;
  if (const RowScaledLayout* layout = view.format.row_scaled()) {
    form_ = {.bias = 128, .has_column_scales = layout->column_field, .bytes = ByteForm{}};
  } else {
    form_ = extractor_ ? form_of_blocks(extractor_->format()) : form_of_numbers(view.format);
  }
  form_.has_factors = !view.factors.empty();
  form_.has_places = !map.sources.empty();
  if (map.columns != 0) form_.padding_units = row_units_ - divide_up(map.columns, unit_columns);
  if (form_.low_bits == 8) form_.float8 = float8_of(view.format);
  if (form_.float8) form_.codebook.clear();
  // Codes of 7 bits take 8, which is more than their codebook has.
  const auto codes =
      static_cast<std::int32_t>(form_.low_bits > 8       ? 0
                                : form_.codebook.empty() ? std::size_t{1} << form_.code_vectors()
                                                         : form_.codebook.size());
  for (std::int32_t code = 0; code < codes; ++code) {
    const float value = form_.float8              ? to_float(*form_.float8, code)
                        : !form_.codebook.empty() ? form_.codebook[code]
                                                  : static_cast<float>(form_.multiplier * code - form_.bias);
    magnitudes_.push_back(greater_finite(0, std::abs(value)));
    is_odd_float8_[code] = form_.float8 && !moves_into_half(*form_.float8, code);
  }
  largest_code_ = std::accumulate(magnitudes_.begin(), magnitudes_.end(), 0.0F, greater_finite);
  if (extractor_ && !form_.float8 && extractor_->format().group_length % shader::group_columns == 0)
    choose_bytes();
}

void PlanarPacker::choose_bytes() {
  if (form_.codebook.empty()) {
    const std::int32_t flipped = form_.low_bits == 8 ? 128 * form_.multiplier : 0;
    form_.bytes = {static_cast<float>(form_.multiplier), static_cast<float>(flipped - form_.bias)};
  } else if (const auto levels = integer_levels_of(form_.codebook)) {
    form_.bytes = {levels->unit, levels->unit * (128 - levels->zero)};
    for (const std::uint8_t level : levels->levels) levels_.push_back(level ^ 0x80U);
  } else if (const auto unit = rounding_unit(form_.codebook, largest_code_);
             unit && !form_.minimum.present()) {
    // A minimum could cancel all of a weight but its error.
    form_.bytes = {.factor = *unit, .level_parts = 2};
    for (const float value : form_.codebook) {
      const auto level = static_cast<std::uint32_t>(std::lround(double{value} / *unit));
      levels_.push_back((level & 0xFF) | ((level + 128) & 0xFF00) << 8);
    }
  }
}

std::vector<std::uint32_t> PlanarPacker::tables() const {
  std::vector<std::uint32_t> words;
  if (!form_.codebook.empty()) {
    words.resize(std::size_t{2} * shader::codebook_capacity);
    std::memcpy(words.data(), form_.codebook.data(), form_.codebook.size() * sizeof(float));
    std::copy(levels_.begin(), levels_.end(), words.begin() + shader::codebook_capacity);
  } else if (form_.has_column_scales) {
    words.resize(row_units_ * unit_columns);
    const std::byte* scales =
        view_.bytes.data() + view_.format.row_scaled()->column_field_offset(view_.rows, view_.columns);
    for (std::size_t i = 0; i < view_.columns; ++i) {
      words[i] = std::bit_cast<std::uint32_t>(read_number(numbers::f16, scales + 2 * i));
    }
  }
  if (!form_.has_places) return words;
  const std::size_t first = words.size();
  words.resize(first + row_units_ * unit_columns);
  std::iota(words.begin() + static_cast<std::ptrdiff_t>(first), words.end(), 0);
  for (std::uint32_t place = 0, spare = map_.columns; place < map_.sources.size(); ++place)
    words[first + (map_.sources[place] == ColumnMap::padding ? spare++ : map_.sources[place])] = place;
  return words;
}

/// A bound on the magnitude of these codes' values. It is tight for floats, whose range would else exceed
/// F16's. It also notes any odd one among them.
float PlanarPacker::largest_code(const std::uint8_t* codes, std::size_t count) const {
  if (!form_.float8 && form_.codebook.size() < shader::codebook_capacity) return largest_code_;
  float largest = 0;
  bool is_odd = false;
  for (const std::uint8_t code : std::span(codes, count)) {
    largest = std::max(largest, magnitudes_[code]);
    is_odd |= is_odd_float8_[code];
  }
  if (is_odd) met_odd_float8_ = true;
  return largest;
}

void PlanarPacker::read_blocks(std::size_t index, Row& row) const {
  const PlanarFormat& format = extractor_->format();
  const std::size_t blocks = view_.columns / format.block_length;
  const std::size_t groups = format.block_length / format.group_length;
  row.scales.resize(blocks);
  row.minimums.resize(blocks);
  row.sub_scales.resize(blocks * groups);
  row.sub_minimums.resize(blocks * groups);
  auto* const codes = reinterpret_cast<std::uint8_t*>(row.words.data());
  extractor_->extract(
      view_.bytes.data() + index * view_.format.row_bytes(view_.columns), view_.columns,
      {codes, row.sub_scales.data(), row.sub_minimums.data(), row.scales.data(), row.minimums.data()});

  bool has_subnormal = false;
  const auto magnitude = [&](const Run& run, std::uint32_t bits, const Run& sub_run,
                             const std::uint8_t* sub_codes) {
    if (!run.present()) return 0.0F;
    has_subnormal |= run.type == ItemType::f16 && (bits & 0x7C00) == 0 && (bits & 0x3FF) != 0;
    int largest = 1;
    for (std::size_t i = 0; sub_run.present() && i < groups; ++i) {
      largest = std::max(largest, std::abs(sub_codes[i] - sub_run.bias));
    }
    return std::abs(to_float(run.type, bits)) * static_cast<float>(largest);
  };
  float peak = 0;
  for (std::size_t i = 0; i < blocks; ++i) {
    const float code = largest_code(codes + i * format.block_length, format.block_length);
    const float scale = magnitude(form_.scale, row.scales[i], form_.sub_scale, &row.sub_scales[i * groups]);
    const float minimum =
        magnitude(form_.minimum, row.minimums[i], form_.sub_minimum, &row.sub_minimums[i * groups]);
    peak = greater_finite(
        peak, code * scale + (form_.minimum_is_zero ? scale : std::abs(form_.min_multiplier)) * minimum);
  }
  row.gain = gain_for(peak);
  if (has_subnormal) met_subnormal_scale_ = true;
}

void PlanarPacker::read_numbers(std::size_t index, Row& row) const {
  const std::size_t row_bytes = view_.format.row_bytes(view_.columns);
  const std::byte* const stored = view_.bytes.data() + index * row_bytes;
  if (form_.number_type == ItemType::f16) {
    row.halves.resize(view_.columns);
    std::memcpy(row.halves.data(), stored, row_bytes);
    row.scale = scale_up(row.halves);
    std::memcpy(row.words.data(), row.halves.data(), row_bytes);
    return;
  }
  if (form_.number_type != ItemType::f32) std::memcpy(row.words.data(), stored, row_bytes);
  if (form_.float8) {
    row.gain = gain_for(largest_code(reinterpret_cast<const std::uint8_t*>(stored), view_.columns));
    return;
  }
  row.values.resize(view_.columns);
  detail::decode_stored_row(view_, index, row.values.data());
  if (form_.number_type == ItemType::f32) {
    std::memcpy(row.words.data(), row.values.data(), view_.columns * sizeof(float));
  }
  float peak = 0;
  for (const float value : row.values) peak = greater_finite(peak, std::abs(value));
  row.gain = gain_for(peak);
}

void PlanarPacker::read_row_scaled(std::size_t index, Row& row) const {
  const RowScaledLayout& layout = *view_.format.row_scaled();
  const std::byte* const bytes = view_.bytes.data();
  row.words[(view_.columns - 1) / 4] = 0;
  std::memcpy(row.words.data(), bytes + index * view_.columns, view_.columns);
  for (std::size_t i = 0; i < divide_up(view_.columns, 4); ++i) row.words[i] ^= 0x80808080U;
  row.scale = read_number(layout.scale, bytes + layout.row_scales_offset(view_.rows, view_.columns) +
                                            index * layout.scale.bytes());
}

void PlanarPacker::pack_codes(const Row& row, std::uint32_t* codes) const {
  constexpr std::size_t vector_stride = 4 * tile_rows;
  if (form_.low_bits >= 8) {
    for (std::size_t i = 0; i < row.words.size(); i += 4)
      std::memcpy(codes + code_word(i), &row.words[i], 16);
    return;
  }
  for (std::size_t unit = 0; unit < row_units_; ++unit, codes += form_.code_vectors() * vector_stride) {
    const std::uint32_t* quads = &row.words[unit * shader::unit_quads];
    pack_plane(form_.low_bits, quads, 0, codes);
    pack_plane(form_.high_bits, quads, form_.low_bits, codes + form_.low_bits * vector_stride);
  }
}

void PlanarPacker::pack_scales(const Row& row, std::uint32_t* scales) const {
  scales[0] = std::bit_cast<std::uint32_t>(row.scale);
  scales[tile_rows] = std::bit_cast<std::uint32_t>(row.gain);
  if (form_.has_factors) scales[2 * tile_rows] = std::bit_cast<std::uint32_t>(row.factor);
  if (!extractor_) return;
  const auto pack_run = [&](const Run& run, const auto& items, std::size_t length) {
    if (!run.present()) return;
    const std::size_t bits = bits_of(run.type);
    const int shift = std::countr_zero(run.columns);
    std::size_t column = 0;
    for (const std::uint32_t item : items) {
      for (const std::size_t end = column + length; column < end; column += run.columns) {
        const std::size_t bit = run.first_bit + (column % unit_columns >> shift) * bits;
        scales[(header_words() + column / unit_columns * form_.scale_words + bit / 32) * tile_rows] |=
            item << bit % 32;
      }
    }
  };
  const PlanarFormat& format = extractor_->format();
  pack_run(form_.scale, row.scales, format.block_length);
  pack_run(form_.minimum, row.minimums, format.block_length);
  pack_run(form_.sub_scale, row.sub_scales, format.group_length);
  pack_run(form_.sub_minimum, row.sub_minimums, format.group_length);
}

void PlanarPacker::pack_tile(std::size_t tile, std::uint32_t* codes, std::uint32_t* scales) const {
  Row row;
  row.words.resize(row_units_ * std::max(shader::unit_quads, 4 * form_.low_bits));
  for (std::size_t i = 0, index = tile * tile_rows; i < tile_rows && index < view_.rows; ++i, ++index) {
    if (extractor_) {
      read_blocks(index, row);
    } else if (form_.is_row_scaled()) {
      read_row_scaled(index, row);
    } else {
      read_numbers(index, row);
    }
    row.factor = view_.factor_of(index);
    pack_codes(row, codes + 4 * i);
    pack_scales(row, scales + i);
  }
}

}  // namespace llmcore::gpu
