// The arithmetic of product.comp in F32.

shared uvec4 stage[1024];

void stage_tables() {}

void stage_piece(uint slot, mat4 piece) {
  [[unroll]] for (uint i = 0u; i < 4u; ++i) stage[i * window_pieces + slot] = floatBitsToUint(piece[i]);
}

void add_piece(const Unit unit, uint window_unit, uint piece) {
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const vec4 w = quad_weights(unit, quad_of(piece, i));
    [[unroll]] for (uint v = 0u; v < vectors; ++v) {
      const vec4 x = uintBitsToFloat(stage[i * window_pieces + slot_of(window_unit, piece, v)]);
      sums[v] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sums[v]))));
    }
  }
}
