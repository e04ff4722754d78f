#version 460
// Normalises one vector per workgroup. A thread takes `thread_values` at a time, and starts all their loads at once.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, buffer, float, outputs)
BUFFER(2, readonly buffer, float, inputs)
BUFFER(3, readonly buffer, float, gains)
BUFFER(4, readonly buffer, float, biases)
#define COPIES_BINDING 5
ARGUMENTS(NormArguments, 12)
#include "copies.glsl"

const uint thread_values = 4u;

uint column_of(uint first, uint i) { return first + i * gl_WorkGroupSize.x; }

// Zero past the end.
vec4 deviations(uint vector, uint first, float mean) {
  vec4 values;
  [[unroll]] for (uint i = 0u; i < thread_values; ++i) {
    const uint index = INDEX(inputs, vector, min(column_of(first, i), args.width - 1u));
    const float value = in_place != 0u ? outputs[index] : inputs[index];
    values[i] = column_of(first, i) < args.width ? value - mean : 0.0;
  }
  return values;
}

float summed(uint vector, float mean, bool squares) {
  vec4 sums = vec4(0.0);
  for (uint first = gl_LocalInvocationID.x; first < args.width; first = column_of(first, thread_values)) {
    const vec4 values = deviations(vector, first, mean);
    sums += squares ? values * values : values;
  }
  return workgroup_sum(sums.x + sums.y + sums.z + sums.w);
}

void main() {
  const uint vector = workgroup_index();
  if (vector >= args.count) return;
  const float mean = args.subtracts_mean != 0u ? summed(vector, 0.0, false) / float(args.width) : 0.0;
  const float scale = inversesqrt(summed(vector, mean, true) / float(args.width) + args.epsilon);

  for (uint first = gl_LocalInvocationID.x; first < args.width; first = column_of(first, thread_values)) {
    vec4 values = deviations(vector, first, mean) * scale;
    [[unroll]] for (uint i = 0u; i < thread_values; ++i) {
      const uint column = min(column_of(first, i), args.width - 1u);
      values[i] *= AT(gains, 0u, column);
      if (IS_BOUND(biases)) values[i] += AT(biases, 0u, column);
    }
    [[unroll]] for (uint i = 0u; i < thread_values; ++i) {
      const uint column = column_of(first, i);
      if (column >= args.width) continue;
      AT(outputs, vector, column) = values[i];
      write_copies(vector, column, values[i], load_copy_scales(column));
    }
  }
}
