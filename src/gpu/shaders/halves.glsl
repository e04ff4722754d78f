// Input vectors as F16 for cooperative matrices. Each vector is scaled into F16's range by a power of two.
// With two `parts`, the second holds what the first rounded off. A fragment is 16 vectors of 16 columns.

// Where a fragment starts, counted in runs of eight values.
uint fragment_start(uint vector_tile, uint column_tile, uint column_tiles, uint part, uint parts) {
  return ((vector_tile * column_tiles + column_tile) * parts + part) * 32u;
}

uvec4 pack_halves(vec4 first, vec4 second) {
  return uvec4(packHalf2x16(first.xy), packHalf2x16(first.zw), packHalf2x16(second.xy), packHalf2x16(second.zw));
}
