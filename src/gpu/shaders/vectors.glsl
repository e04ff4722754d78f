// Reads a product's input vectors. They are bound as vec4, which serves those that are not aligned as well.

BUFFER(INPUTS_BINDING, readonly buffer, vec4, inputs)
BUFFER(INPUTS_BINDING + 1, readonly buffer, vec4, other_inputs)  // A fused partner's, or the gains of a norm.

vec4 load_input(bool other, uint index) { return other ? other_inputs[index] : inputs[index]; }

// The values for the four columns of the matrix from `column`, of the vector that starts at element `start`.
// A column outside the product's gets the last value, so that no load waits for a branch. `aligned_input` promises
// that the start and the ends of the product's columns are multiples of 4.
vec4 load_quad(bool other, uint start, uint column) {
  const uint width = args.column_end - args.column_begin;
  const uint first = column - args.column_begin;  // Wraps around before them.
  if (aligned_input != 0u) return load_input(other, (start + min(first, width - 4u)) / 4u);
  vec4 values;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint index = start + min(first + i, width - 1u);
    values[i] = load_input(other, index / 4u)[index % 4u];
  }
  return values;
}

// With `normalizes`, the input is that of an RMS norm, which the product applies itself so as not to wait for it:
// the gains to the values, and the factor to the sums.
vec4 norm_gains(uint column) { return load_quad(true, INDEX(other_inputs, 0u, 0u), column); }
float norm_factor(float squares) { return inversesqrt(squares / float(args.column_end - args.column_begin) + args.epsilon); }
