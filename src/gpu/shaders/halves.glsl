// Input vectors as F16 for cooperative matrices. Each vector is scaled into F16's range by a power of two.
// With two `input_parts`, the second holds what the first rounded off. A fragment is 16 vectors of 16 columns,
// which lie there as two runs of eight. Within each quad the middle two are swapped, as codes are cheapest to unpack.

// How many units these columns touch. One more, of zeros, follows them.
uint touched_units(uint begin, uint end) { return divide_up(end, unit_columns) - begin / unit_columns; }

// Where a run of a vector lies, counted in runs.
uint locate_run(uint vector, uint units, uint fragment, uint second, uint part) {
  return ((vector / 16u * (units + 1u) * unit_groups + fragment) * input_parts + part) * 32u + second * 16u + vector % 16u;
}

uvec2 pack_quad(vec4 values) { return uvec2(packHalf2x16(values.xz), packHalf2x16(values.yw)); }

// The nearest values with the 11 bits of F16, ties to even. packHalf2x16 may round either way, and AMD's truncates.
vec4 nearest_halves(vec4 values) {
  const uvec4 bits = floatBitsToUint(values);
  const bvec4 unknown = greaterThan(bits & 0x7FFFFFFFu, uvec4(infinity_bits));
  return mix(uintBitsToFloat(bits + 0xFFFu + (bits >> 13 & 1u) & 0xFFFFE000u), values, unknown);
}

uvec4 pack_halves(vec4 first, vec4 second) {
  return uvec4(packHalf2x16(first.xy), packHalf2x16(first.zw), packHalf2x16(second.xy), packHalf2x16(second.zw));
}
