// The arithmetic of product.comp in F32.

shared uvec4 stage[1024];

void stage_tables() {}

// It has no shared memory left for a norm, or for sorting.
void keep_squares(float squares) {}
void add_squares() {}
float total_squares(uint vector, uint units) { return 0.0; }
void scatter_quad(uvec4 places, vec4 values) {}
vec4 sorted_quad(uint column) { return vec4(0.0); }

void stage_group(uint slot, mat4 values) {
  [[unroll]] for (uint i = 0u; i < 4u; ++i) stage[i * staged_groups + slot] = floatBitsToUint(values[i]);
}

void add_group(const Unit unit, uint staged_unit, uint group) {
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const vec4 w = masked(quad_weights(unit, quad_of(group, i)), unit.column + 4u * quad_of(group, i));
    [[unroll]] for (uint v = 0u; v < batch_size; ++v) {
      const vec4 x = uintBitsToFloat(stage[i * staged_groups + slot_of(staged_unit, group, v)]);
      sums[v] = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sums[v]))));
    }
  }
}
