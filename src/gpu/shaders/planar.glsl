// Reads the planar form, which planar_form.hpp describes. The includer defines WEIGHTS_BINDING, and perhaps:
//   BIT_EXACT  to round as decoding must;
//   PAIRED     for a second matrix of the same form, bound after the first one's input.

#ifdef BIT_EXACT
#define ROUNDED precise
#else
#define ROUNDED
#endif

const uint tile_rows = 32u;
const uint unit_columns = 128u;
const uint unit_quads = 32u;
const uint codebook_capacity = 256u;

const uint type_none = 0u, type_u8 = 1u, type_f16 = 2u, type_bf16 = 3u, type_f32 = 4u;

CONSTANT(1) number_type = 0u;  // For plain numbers, which have no codes.
CONSTANT(2) low_bits = 8u;
CONSTANT(3) high_bits = 0u;
CONSTANT(4) multiplier = 1u;  // This and the biases are signed.
CONSTANT(5) code_bias = 0u;
CONSTANT(6) has_codebook = 0u;
CONSTANT(7) has_column_field = 0u;
CONSTANT(8) scale_words = 0u;
CONSTANT(9) min_multiplier_bits = 0u;

// One of a unit's runs of scales: an item for every `span` columns.
struct Run {
  uint type;
  uint span;
  uint first_bit;
  uint bias;
};

#define RUN(name, id)                  \
  CONSTANT(id) name##_type = 0u;       \
  CONSTANT(id + 1) name##_span = 128u; \
  CONSTANT(id + 2) name##_bit = 0u;    \
  CONSTANT(id + 3) name##_bias = 0u;   \
  Run name##_run() { return Run(name##_type, name##_span, name##_bit, name##_bias); }

RUN(scale, 10)
RUN(minimum, 14)
RUN(sub_scale, 18)
RUN(sub_minimum, 22)

// Whether a unit is loaded whole, ahead of its use. Its quads must then be read at constant indices.
CONSTANT(26) preload = 0u;

layout(std430, binding = WEIGHTS_BINDING) read_early Codes { uvec4 codes[]; };
layout(std430, binding = WEIGHTS_BINDING + 1) read_early Scales { uint scales[]; };

#ifdef PAIRED
layout(std430, binding = WEIGHTS_BINDING + 3) read_early OtherCodes { uvec4 other_codes[]; };
layout(std430, binding = WEIGHTS_BINDING + 4) read_early OtherScales { uint other_scales[]; };
uvec4 load_codes(bool other, uint index) { return other ? other_codes[index] : codes[index]; }
uint load_scales(bool other, uint index) { return other ? other_scales[index] : scales[index]; }
#else
uvec4 load_codes(bool other, uint index) { return codes[index]; }
uint load_scales(bool other, uint index) { return scales[index]; }
#endif

struct Row {
  bool other;
  uint first_code;
  uint first_scale;
};

Row locate_row(bool other, uint row, uint row_units) {
  const uint tables = has_codebook * codebook_capacity / 2u + has_column_field * row_units * unit_quads;
  const uint tile_start = row / tile_rows * tile_rows;
  return Row(other, tables + tile_start * row_units * (low_bits + high_bits) + row % tile_rows,
             tile_start * (2u + row_units * scale_words) + row % tile_rows);
}

float row_scale(Row row) { return uintBitsToFloat(load_scales(row.other, row.first_scale)); }
float row_gain(Row row) { return uintBitsToFloat(load_scales(row.other, row.first_scale + tile_rows)); }
vec4 column_field(bool other, uint quad) { return uintBitsToFloat(load_codes(other, quad)); }

// The codebook's values, and after them its integer levels.
uint codebook_word(uint index) { return codes[index / 4u][index % 4u]; }

// A thread has two places to preload a unit into.
uvec4 preloaded_codes[2 * 8];
uint preloaded_scales[2 * 16];

struct Unit {
  Row start;
  uint place;
};

Unit load_unit(Row row, uint index, uint place) {
  const Row start = Row(row.other, row.first_code + index * (low_bits + high_bits) * tile_rows,
                        row.first_scale + (2u + index * scale_words) * tile_rows);
  [[unroll]] for (uint i = 0u; i < preload * (low_bits + high_bits); ++i) {
    preloaded_codes[place * 8u + i] = load_codes(row.other, start.first_code + i * tile_rows);
  }
  [[unroll]] for (uint i = 0u; i < preload * scale_words; ++i) {
    preloaded_scales[place * 16u + i] = load_scales(row.other, start.first_scale + i * tile_rows);
  }
  return Unit(start, place);
}

uvec4 code_vector(const Unit unit, uint index) {
  if (preload != 0u) return preloaded_codes[unit.place * 8u + index];
  return load_codes(unit.start.other, unit.start.first_code + index * tile_rows);
}

uint scale_word(const Unit unit, uint index) {
  if (preload != 0u) return preloaded_scales[unit.place * 16u + index];
  return load_scales(unit.start.other, unit.start.first_scale + index * tile_rows);
}

float half_to_float(uint bits) {
#ifdef BIT_EXACT
  // unpackHalf2x16 may flush subnormals.
  if ((bits & 0x7C00u) == 0u) {
    return uintBitsToFloat(floatBitsToUint(float(bits & 0x3FFu) / 16777216.0) | (bits & 0x8000u) << 16);
  }
#endif
  return unpackHalf2x16(bits).x;
}

// The number in the low bits of `word`.
float to_float(uint type, uint word) {
  if (type == type_f16) return half_to_float(word);
  return uintBitsToFloat(type == type_bf16 ? word << 16 : word);
}

// `value - bias`, for a value below 2^22. Converting an integer takes many GPUs four times as long.
float small_difference(uint value, uint bias) {
  return uintBitsToFloat(value | 0x4B000000u) - float(8388608 + int(bias));
}

float run_item(const Unit unit, Run run, uint quad) {
  const uint bits = run.type == type_u8 ? 8u : run.type == type_f32 ? 32u : 16u;
  const uint bit = run.first_bit + quad * 4u / run.span * bits;
  const uint word = scale_word(unit, bit / 32u) >> bit % 32u;
  return run.type == type_u8 ? small_difference(word & 0xFFu, run.bias) : to_float(run.type, word);
}

float quad_scale(const Unit unit, uint quad) {
  if (scale_type == type_none) return 1.0;
  ROUNDED float scale = run_item(unit, scale_run(), quad);
  if (sub_scale_type != type_none) scale *= run_item(unit, sub_scale_run(), quad);
  return scale;
}

float quad_minimum(const Unit unit, uint quad) {
  ROUNDED float minimum = run_item(unit, minimum_run(), quad);
  if (sub_minimum_type != type_none) minimum *= run_item(unit, sub_minimum_run(), quad);
  minimum *= uintBitsToFloat(min_multiplier_bits);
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
  if (has_codebook != 0u) return uintBitsToFloat(codebook_word(code));
  if (multiplier <= 2u) return small_difference(code * multiplier, code_bias);
  return float(int(code * multiplier - code_bias));
}

// Four weights before any scale.
vec4 quad_unscaled(const Unit unit, uint quad) {
  if (number_type != type_none) return quad_numbers(unit, quad);
  const uvec4 code = bytes_of(quad_codes(unit, quad));
  return vec4(code_value(code.x), code_value(code.y), code_value(code.z), code_value(code.w));
}

// Four weights without the row scale and the column field.
vec4 quad_weights(const Unit unit, uint quad) {
  ROUNDED vec4 weights = quad_unscaled(unit, quad);
  if (scale_type != type_none) weights *= quad_scale(unit, quad);
  if (minimum_type != type_none) weights += quad_minimum(unit, quad);
  return weights;
}

// One weight in full, for kernels that look rows up.
float weight_at(uint row_index, uint column, uint columns) {
  const Row row = locate_row(false, row_index, divide_up(columns, unit_columns));
  const uint quad = column / 4u;
  ROUNDED float weight = quad_weights(load_unit(row, quad / unit_quads, 0u), quad % unit_quads)[column % 4u];
  if (number_type != type_none || scale_type != type_none) return weight;
  ROUNDED float scale = row_scale(row);
  if (has_column_field != 0u) scale *= column_field(false, quad)[column % 4u];
  weight *= scale;
  return weight;
}
