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
  if (aligned) return first < width ? load_input(other, (start + first) / 4u) : vec4(0.0);
  vec4 values = vec4(0.0);
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint index = start + first + i;
    if (first + i < width) values[i] = load_input(other, index / 4u)[index % 4u];
  }
  return values;
}
