// Reads a product's input vectors. They are bound as vec4, which serves those that are not aligned as well.

layout(std430, binding = INPUTS_BINDING) readonly buffer Inputs { vec4 inputs[]; };

#ifdef PAIRED
layout(std430, binding = INPUTS_BINDING + 3) readonly buffer OtherInputs { vec4 other_inputs[]; };
vec4 load_input(bool other, uint index) { return other ? other_inputs[index] : inputs[index]; }
#else
vec4 load_input(bool other, uint index) { return inputs[index]; }
#endif

// The values for the four columns of the matrix from `column`. A vector holds those of `range`, from element
// `start` on; any other column gets the last value, so that no load waits for a branch. `aligned` promises
// that the start and the ends of the range are multiples of 4.
vec4 load_quad(bool other, uint start, uvec2 range, uint column, bool aligned) {
  const uint width = range.y - range.x;
  const uint first = column - range.x;  // Wraps around before the range.
  if (aligned) return load_input(other, (start + min(first, width - 4u)) / 4u);
  vec4 values;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint index = start + min(first + i, width - 1u);
    values[i] = load_input(other, index / 4u)[index % 4u];
  }
  return values;
}

vec4 zeroed_outside(vec4 values, uvec2 range, uint column) {
  return mix(vec4(0.0), values, lessThan(column - range.x + uvec4(0u, 1u, 2u, 3u), uvec4(range.y - range.x)));
}
