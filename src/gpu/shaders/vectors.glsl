// Reads a product's input vectors. They are bound as vec4, which serves those that are not aligned as well.

layout(std430, binding = INPUTS_BINDING) readonly buffer Inputs { vec4 inputs[]; };

#ifdef PAIRED
layout(std430, binding = INPUTS_BINDING + 3) readonly buffer OtherInputs { vec4 other_inputs[]; };
vec4 load_input(bool other, uint index) { return other ? other_inputs[index] : inputs[index]; }
#else
vec4 load_input(bool other, uint index) { return inputs[index]; }
#endif

// The values for the four columns of the matrix from `column`, with zeros outside of `range`. The vector
// starts at element `start`. `aligned` promises that it and the ends of the range are multiples of 4.
vec4 input_quad(bool other, uint start, uvec2 range, uint column, bool aligned) {
  const uint width = range.y - range.x;
  const uint first = column - range.x;  // Wraps around before the range.
  // No branch, so that all loads are under way together.
  if (aligned) return mix(vec4(0.0), load_input(other, (start + min(first, width - 4u)) / 4u), bvec4(first < width));
  vec4 values;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint index = start + min(first + i, width - 1u);
    values[i] = mix(0.0, load_input(other, index / 4u)[index % 4u], first + i < width);
  }
  return values;
}
