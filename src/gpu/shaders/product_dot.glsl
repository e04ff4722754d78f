// The arithmetic of product.comp in integers. Each group of the input is quantized with a scale of its own,
// to one signed byte per value, or to two: value = scale * (256 * coarse + fine).

// OpSDot on packed bytes. Spelled out, because older compilers lack GL_EXT_integer_dot_product.
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(uint a, uint b, spirv_literal int format);

shared uvec4 stage[stage_size];
shared vec2 scales_and_sums[staged_groups];
shared uint levels[level_count];

// For a norm: the squares of all that each thread has staged, and then their sums for each staged unit.
shared float group_squares[staged_groups];
shared float unit_squares[staged_groups / unit_groups + 1u];

void keep_squares(float squares) { group_squares[gl_LocalInvocationID.x] = squares; }

void add_squares() {
  const uint thread = gl_LocalInvocationID.x;
  if (thread >= staged_groups / unit_groups) return;
  float sum = 0.0;
  [[unroll]] for (uint i = 0u; i < unit_groups; ++i) sum += group_squares[slot_of(thread / batch_size, i, thread % batch_size)];
  unit_squares[thread] = sum;
}

float total_squares(uint vector, uint units) {
  float sum = 0.0;
  [[unroll]] for (uint i = 0u; i < units; ++i) sum += unit_squares[i * batch_size + vector];
  return sum;
}

shared float sorted[sorts_input * staged_groups * group_columns + 1u];

// Keeps the same quad of neighbouring groups in different banks.
uint sorted_index(uint column) { return column ^ column >> 3 & 12u; }

void scatter_quad(uvec4 places, vec4 values) {
  [[unroll]] for (uint i = 0u; i < 4u; ++i) sorted[sorted_index(places[i])] = values[i];
}

vec4 sorted_quad(uint column) {
  const uint first = sorted_index(column) / 4u * 4u;
  return vec4(sorted[first], sorted[first + 1u], sorted[first + 2u], sorted[first + 3u]);
}

void stage_tables() {
  if (has_codebook == 0u) return;
  for (uint code = gl_LocalInvocationID.x; code < level_count; code += gl_WorkGroupSize.x) {
    levels[code] = codebook_word(codebook_capacity + code);
  }
}

int dot16(uvec4 a, uvec4 b) {
  return packed_dot(a.x, b.x, 0) + packed_dot(a.y, b.y, 0) + packed_dot(a.z, b.z, 0) + packed_dot(a.w, b.w, 0);
}

uint pack_bytes(uvec4 v) {
  return bitfieldInsert(bitfieldInsert(bitfieldInsert(v.x, v.y, 8, 8), v.z, 16, 8), v.w, 24, 8);
}

int combine(int coarse, int fine) { return input_parts == 2u ? coarse * 256 + fine : coarse; }

void stage_group(uint slot, mat4 values) {
  const uint peak = max(max(peak_bits(values[0]), peak_bits(values[1])),
                        max(peak_bits(values[2]), peak_bits(values[3])));
  // The floor keeps the reciprocal finite. An infinite peak makes the sum NaN below.
  const float step_size = uintBitsToFloat(max(peak, 0x08800000u)) / float(combine(127, 0));
  const float reciprocal = 1.0 / step_size;
  uvec4 coarse, fine;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const uvec4 rounded = floatBitsToUint(values[i] * reciprocal + 12582912.0);
    coarse[i] = pack_bytes(input_parts == 2u ? rounded + 128u >> 8 : rounded);
    fine[i] = pack_bytes(rounded);
  }
  stage[slot] = coarse;
  if (input_parts == 2u) stage[staged_groups + slot] = fine;
  const int sum = combine(dot16(coarse, uvec4(0x01010101u)), dot16(fine, uvec4(0x01010101u)));
  scales_and_sums[slot] = vec2(peak < infinity_bits ? step_size : uintBitsToFloat(nan_bits), float(sum));
}

// The signed bytes of four weights, and with two `level_parts` also those that count 256 times.
uvec2 signed_codes(const Unit unit, uint quad) {
  const uint four = quad_codes(unit, quad);
  if (has_codebook == 0u) return uvec2(low_bits == 8u ? four ^ 0x80808080u : four, 0u);
  const uvec4 code = bytes_of(four);
  const uint first = levels[code.x] + levels[code.y] * 0x100u;
  if (level_parts == 1u) return uvec2(first + levels[code.z] * 0x10000u + levels[code.w] * 0x1000000u, 0u);
  const uint second = levels[code.z] + levels[code.w] * 0x100u;
  return uvec2(bitfieldInsert(first, second, 16, 16), bitfieldInsert(second, first >> 16, 0, 16));
}

float staged_dot(uvec4 w, uint slot) {
  const int fine = input_parts == 2u ? dot16(w, stage[staged_groups + slot]) : 0;
  return float(combine(dot16(w, stage[slot]), fine));
}

void add_group(const Unit unit, uint staged_unit, uint group) {
  uvec4 low, high;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uvec2 both = signed_codes(unit, quad_of(group, i));
    low[i] = both.x;
    high[i] = both.y;
  }
  const uint quad = quad_of(group, 0u);
  const uint column = unit.column + 4u * quad;
  const float scale = is_present(scale_run) ? masked(vec4(quad_scale(unit, quad)), column).x : 1.0;
  const float minimum = is_present(minimum_run) ? masked(vec4(quad_minimum(unit, quad)), column).x : 0.0;
  [[unroll]] for (uint v = 0u; v < batch_size; ++v) {
    const uint slot = slot_of(staged_unit, group, v);
    const vec2 x = scales_and_sums[slot];
    float sum = staged_dot(low, slot);
    if (level_parts == 2u) sum = fma(staged_dot(high, slot), 256.0, sum);
    sum *= uintBitsToFloat(byte_factor_bits);
    if (byte_offset_bits != 0u) sum = fma(x.y, uintBitsToFloat(byte_offset_bits), sum);
    sum *= scale;
    if (is_present(minimum_run)) sum = fma(x.y, minimum, sum);
    sums[v] = fma(sum, x.x, sums[v]);
  }
}
