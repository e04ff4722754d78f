// Input vectors as F16 for cooperative matrices. Each vector is scaled into F16's range by a power of two.
// With two `input_parts`, the second holds what the first rounded off. A fragment is 16 vectors of 16 columns.

// How many fragments cover the units that these columns touch.
uint column_fragments(uint begin, uint end) {
  return (divide_up(end, unit_columns) - begin / unit_columns) * unit_columns / 16u;
}

// Where a fragment starts, counted in runs of eight values.
uint fragment_start(uint vector_fragment, uint column_fragment, uint row_fragments, uint part) {
  return ((vector_fragment * row_fragments + column_fragment) * input_parts + part) * 32u;
}

// The nearest values with the 11 bits of F16, ties to even. packHalf2x16 may round either way, and AMD's truncates.
vec4 nearest_halves(vec4 values) {
  const uvec4 bits = floatBitsToUint(values);
  return mix(uintBitsToFloat(bits + 0xFFFu + (bits >> 13 & 1u) & 0xFFFFE000u), values, isnan(values));
}

uvec4 pack_halves(vec4 first, vec4 second) {
  return uvec4(packHalf2x16(first.xy), packHalf2x16(first.zw), packHalf2x16(second.xy), packHalf2x16(second.zw));
}
