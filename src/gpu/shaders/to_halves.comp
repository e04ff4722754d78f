#version 460
// Writes one input vector per workgroup in the form of halves.glsl, padded with zeros to whole units.
#include "common.glsl"
#include "halves.glsl"
#define INPUTS_BINDING 3
#include "vectors.glsl"

CONSTANT(1) parts = 1u;
CONSTANT(2) aligned_input = 0u;
CONSTANT(3) apply_field = 0u;

layout(std430, binding = 1) writeonly buffer Halves { uvec4 halves[]; };
layout(std430, binding = 2) writeonly buffer VectorScales { float vector_scales[]; };
layout(std430, binding = 4) readonly buffer Field { vec4 field[]; };

layout(push_constant) uniform Arguments {
  uvec2 columns;
  View input_view;
  uint first_column;  // Of the first unit.
  uint column_tiles;
  uint count;
} args;

shared uint peak;

vec4 quad_at(uint vector, uint quad) {
  const uint column = args.first_column + 4u * quad;
  vec4 values = load_quad(false, at(args.input_view, vector, 0u), args.columns, column, aligned_input != 0u);
  if (apply_field != 0u) values *= field[column / 4u];
  return zeroed_outside(values, args.columns, column);
}

// What F16 holds exactly. Converting there and back would not do: compilers drop such a pair.
vec4 leading_bits(vec4 values) { return uintBitsToFloat(floatBitsToUint(values) & 0xFFFFE000u); }

void main() {
  const uint vector = group_index();
  if (vector >= args.count) return;
  if (gl_LocalInvocationID.x == 0u) peak = 0u;
  uint own_peak = 0u;
  for (uint run = gl_LocalInvocationID.x; run < 2u * args.column_tiles; run += gl_WorkGroupSize.x) {
    own_peak = max(own_peak, max(peak_bits(quad_at(vector, 2u * run)), peak_bits(quad_at(vector, 2u * run + 1u))));
  }
  barrier();
  atomicMax(peak, own_peak);
  barrier();

  // Brings the peak to between 2^14 and 2^15.
  const uint exponent = max(peak >> 23, 15u) - 14u;
  const float gain = uintBitsToFloat((254u - exponent) << 23);
  if (gl_LocalInvocationID.x == 0u) vector_scales[vector] = uintBitsToFloat(exponent << 23);

  for (uint run = gl_LocalInvocationID.x; run < 2u * args.column_tiles; run += gl_WorkGroupSize.x) {
    vec4 first = quad_at(vector, 2u * run) * gain;
    vec4 second = quad_at(vector, 2u * run + 1u) * gain;
    [[unroll]] for (uint part = 0u; part < parts; ++part) {
      const vec4 low = part + 1u < parts ? leading_bits(first) : first;
      const vec4 high = part + 1u < parts ? leading_bits(second) : second;
      const uint start = fragment_start(vector / 16u, run / 2u, args.column_tiles, part, parts);
      halves[start + vector % 16u * 2u + run % 2u] = pack_halves(low, high);
      first -= low;
      second -= high;
    }
  }
}
