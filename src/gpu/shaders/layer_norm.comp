#version 460
// Normalises one vector per workgroup.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, buffer, float, outputs)
BUFFER(2, readonly buffer, float, inputs)
BUFFER(3, readonly buffer, float, gains)
BUFFER(4, readonly buffer, float, biases)
ARGUMENTS(NormArguments, 4)

float input_at(uint index) { return in_place != 0u ? outputs[index] : inputs[index]; }

void main() {
  const uint vector = workgroup_index();
  if (vector >= args.count) return;
  const uint start = INDEX(inputs, vector, 0u);

  float sum = 0.0;
  for (uint i = gl_LocalInvocationID.x; i < args.width; i += gl_WorkGroupSize.x) sum += input_at(start + i);
  const float mean = workgroup_sum(sum) / float(args.width);

  float squares = 0.0;
  for (uint i = gl_LocalInvocationID.x; i < args.width; i += gl_WorkGroupSize.x) {
    const float deviation = input_at(start + i) - mean;
    squares += deviation * deviation;
  }
  const float scale = inversesqrt(workgroup_sum(squares) / float(args.width) + args.epsilon);

  for (uint i = gl_LocalInvocationID.x; i < args.width; i += gl_WorkGroupSize.x) {
    AT(outputs, vector, i) = (input_at(start + i) - mean) * scale * AT(gains, 0u, i) + AT(biases, 0u, i);
  }
}
