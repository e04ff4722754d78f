// Reads the planar form, which planar_form.hpp describes. The includer defines WEIGHTS_BINDING, and perhaps:
//   BIT_EXACT  to round as decoding must;
//   PAIRED     for a second matrix of the same form, bound after the first.

#ifdef BIT_EXACT
#define ROUNDED precise
#else
#define ROUNDED
#endif

BUFFER(WEIGHTS_BINDING, read_early, uvec4, codes)
BUFFER(WEIGHTS_BINDING + 1, read_early, uint, scales)

#ifdef PAIRED
BUFFER(WEIGHTS_BINDING + 2, read_early, uvec4, other_codes)
BUFFER(WEIGHTS_BINDING + 3, read_early, uint, other_scales)
uvec4 load_codes(bool other, uint index) { return other ? other_codes[index] : codes[index]; }
uint load_scales(bool other, uint index) { return other ? other_scales[index] : scales[index]; }
#else
uvec4 load_codes(bool other, uint index) { return codes[index]; }
uint load_scales(bool other, uint index) { return scales[index]; }
#endif

bool is_present(uint run) { return (run & 0xFFu) != type_none; }
uint columns_of(uint run) { return run >> 8 & 0xFFu; }

const uint row_header = 2u + has_factors;

struct Row {
  bool other;
  uint first_code;
  uint first_scale;
};

Row locate_row(bool other, uint row, uint filled_units) {
  const uint row_units = filled_units + padding_units;
  const uint tables = has_codebook * codebook_capacity / 2u + (has_column_scales + has_places) * row_units * unit_quads;
  const uint tile_start = row / tile_rows * tile_rows;
  return Row(other, tables + tile_start * row_units * (low_bits + high_bits) + row % tile_rows,
             tile_start * (row_header + row_units * scale_words) + row % tile_rows);
}

float header_word(Row row, uint index) {
  return uintBitsToFloat(load_scales(row.other, row.first_scale + index * tile_rows));
}

bool has_row_scales() { return !is_present(scale_run) && (number_type == type_none || number_type == type_f16); }
float row_scale(Row row) { return has_row_scales() ? header_word(row, 0u) : 1.0; }
float row_gain(Row row) { return header_word(row, 1u); }
float row_factor(Row row) { return has_factors != 0u ? header_word(row, 2u) : 1.0; }
vec4 column_scales(bool other, uint quad) { return uintBitsToFloat(load_codes(other, quad)); }

// The codebook's values, and after them its integer levels.
uint codebook_word(uint index) { return codes[index / 4u][index % 4u]; }

uvec4 column_places(uint quad) { return codes[has_codebook * codebook_capacity / 2u + quad]; }

// With `preload`, a unit is loaded whole into one of two places, and its quads are read at constant indices.
uvec4 preloaded_codes[2 * 8];
uint preloaded_scales[2 * 16];

struct Unit {
  Row start;
  uint place;
  uint column;
};

Unit load_unit(Row row, uint index, uint place) {
  const Row start = Row(row.other, row.first_code + index * (low_bits + high_bits) * tile_rows,
                        row.first_scale + (row_header + index * scale_words) * tile_rows);
  [[unroll]] for (uint i = 0u; i < preload * (low_bits + high_bits); ++i) {
    preloaded_codes[place * 8u + i] = load_codes(row.other, start.first_code + i * tile_rows);
  }
  [[unroll]] for (uint i = 0u; i < preload * scale_words; ++i) {
    preloaded_scales[place * 16u + i] = load_scales(row.other, start.first_scale + i * tile_rows);
  }
  return Unit(start, place, index * unit_columns);
}

Unit moved_unit(const Unit unit, uint place) {
  [[unroll]] for (uint i = 0u; i < preload * (low_bits + high_bits); ++i) {
    preloaded_codes[place * 8u + i] = preloaded_codes[unit.place * 8u + i];
  }
  [[unroll]] for (uint i = 0u; i < preload * scale_words; ++i) {
    preloaded_scales[place * 16u + i] = preloaded_scales[unit.place * 16u + i];
  }
  return Unit(unit.start, place, unit.column);
}

uvec4 code_vector(const Unit unit, uint index) {
  if (preload != 0u) return preloaded_codes[unit.place * 8u + index];
  return load_codes(unit.start.other, unit.start.first_code + index * tile_rows);
}

uint scale_word(const Unit unit, uint index) {
  if (preload != 0u) return preloaded_scales[unit.place * 16u + index];
  return load_scales(unit.start.other, unit.start.first_scale + index * tile_rows);
}

// `value - bias`, for a value below 2^22. Converting an integer takes many GPUs four times as long.
float small_difference(uint value, uint bias) {
  return uintBitsToFloat(value | 0x4B000000u) - float(8388608 + int(bias));
}

// The number in the low bits of `word`. A driver may flush subnormals in unpackHalf2x16.
float to_float(uint type, uint word) {
  if (type != type_f16) return uintBitsToFloat(type == type_bf16 ? word << 16 : word);
  if (keeps_subnormals == 0u) return unpackHalf2x16(word).x;
  const float subnormal = uintBitsToFloat(word & 0x3FFu | 0x3F000000u) - 0.5;
  return (word & 0x7C00u) == 0u ? uintBitsToFloat(floatBitsToUint(subnormal) | (word & 0x8000u) << 16)
                                : unpackHalf2x16(word).x;
}

float float8_value(uint code) {
  const uint magnitude = code & 0x7Fu;
  const float normal = uintBitsToFloat((magnitude << 23u - float8_mantissa_bits) + (127u - float8_exponent_bias << 23));
  // The second is the lesser just where the exponent is 0, and there it takes the leading 1 away.
  uint bits = floatBitsToUint(min(normal, 2.0 * normal - uintBitsToFloat(128u - float8_exponent_bias << 23)));
  const uint infinity = 0x80u - (1u << float8_mantissa_bits);
  if (float8_top == top_ieee && magnitude >= infinity) bits = magnitude == infinity ? infinity_bits : nan_bits;
  if (float8_top == top_last_is_nan && magnitude == 0x7Fu) bits = nan_bits;
  if (float8_top == top_minus_zero_is_nan && code == 0x80u) bits = nan_bits;
  return uintBitsToFloat(bits | (code & 0x80u) << 24);
}

// With `float8_as_halves`. Moved into an F16, a number differs only by the bias of its exponent.
vec4 float8_values(uint four) {
  const uvec2 tops = uvec2(four << 8, four);
  const uvec2 pairs = tops & 0x80008000u | (tops & 0x7F007F00u) >> float8_mantissa_bits - 2u;
  const vec2 even = unpackHalf2x16(pairs.x), odd = unpackHalf2x16(pairs.y);
  return vec4(even.x, odd.x, even.y, odd.y) * uintBitsToFloat(127u + 15u - float8_exponent_bias << 23);
}

float run_item(const Unit unit, uint run, uint bias, uint quad) {
  const uint type = run & 0xFFu;
  const uint bits = type == type_u8 ? 8u : type == type_f32 ? 32u : 16u;
  const uint bit = (run >> 16) + quad * 4u / columns_of(run) * bits;
  const uint word = scale_word(unit, bit / 32u) >> bit % 32u;
  return type == type_u8 ? small_difference(word & 0xFFu, bias) : to_float(type, word);
}

float quad_scale(const Unit unit, uint quad) {
  if (!is_present(scale_run)) return 1.0;
  ROUNDED float scale = run_item(unit, scale_run, 0u, quad);
  if (is_present(sub_scale_run)) scale *= run_item(unit, sub_scale_run, sub_scale_bias, quad);
  return scale;
}

float quad_minimum(const Unit unit, uint quad) {
  ROUNDED float minimum = run_item(unit, minimum_run, 0u, quad);
  if (is_present(sub_minimum_run)) minimum *= run_item(unit, sub_minimum_run, sub_minimum_bias, quad);
  minimum *= uintBitsToFloat(min_multiplier_bits);
  if (minimum_is_zero != 0u) minimum *= quad_scale(unit, quad);
  return minimum;
}

uint plane_quad(const Unit unit, uint first_vector, uint bits, uint quad) {
  const uint word = quad * bits / 8u;
  const uint mask = 0x01010101u * ((1u << bits) - 1u);
  return code_vector(unit, first_vector + word / 4u)[word % 4u] >> quad * bits % 8u & mask;
}

// Four codes, a byte each.
uint quad_codes(const Unit unit, uint quad) {
  const uint low = plane_quad(unit, 0u, low_bits, quad);
  return high_bits == 0u ? low : low | plane_quad(unit, low_bits, high_bits, quad) << low_bits;
}

vec4 quad_numbers(const Unit unit, uint quad) {
  if (number_type == type_f32) return uintBitsToFloat(code_vector(unit, quad));
  const uvec4 eight = code_vector(unit, quad / 2u);
  const uvec2 four = quad % 2u == 0u ? eight.xy : eight.zw;
  return vec4(to_float(number_type, four.x), to_float(number_type, four.x >> 16),
              to_float(number_type, four.y), to_float(number_type, four.y >> 16));
}

float code_value(uint code) {
  if (float8_mantissa_bits != 0u) return float8_value(code);
  if (has_codebook != 0u) return uintBitsToFloat(codebook_word(code));
  if (multiplier <= 2u) return small_difference(code * multiplier, code_bias);
  return float(int(code * multiplier - code_bias));
}

// Four weights before any scale.
vec4 quad_unscaled(const Unit unit, uint quad) {
  if (low_bits > 8u) return quad_numbers(unit, quad);
  if (float8_as_halves != 0u) return float8_values(quad_codes(unit, quad));
  const uvec4 code = bytes_of(quad_codes(unit, quad));
  return vec4(code_value(code.x), code_value(code.y), code_value(code.z), code_value(code.w));
}

// Four weights without the scales of their row and columns, and without the factor.
vec4 quad_weights(const Unit unit, uint quad) {
  ROUNDED vec4 weights = quad_unscaled(unit, quad);
  if (minimum_is_zero != 0u) weights -= run_item(unit, minimum_run, 0u, quad);
  if (is_present(scale_run)) weights *= quad_scale(unit, quad);
  if (is_present(minimum_run) && minimum_is_zero == 0u) weights += quad_minimum(unit, quad);
  return weights;
}

// One weight in full, for kernels that look rows up.
float weight_at(uint row_index, uint column, uint columns) {
  const Row row = locate_row(false, row_index, divide_up(columns, unit_columns));
  if (has_places != 0u) column = column_places(column / 4u)[column % 4u];
  const uint quad = column / 4u;
  ROUNDED float weight = quad_weights(load_unit(row, quad / unit_quads, 0u), quad % unit_quads)[column % 4u];
  ROUNDED float scale = row_scale(row);
  if (has_column_scales != 0u) scale *= column_scales(false, quad)[column % 4u];
  if (has_row_scales()) weight *= scale;
  if (has_factors != 0u) weight *= row_factor(row);
  return weight;
}
