#version 460
// Writes one vector of a batch per workgroup in the form of halves.glsl.
#include "common.glsl"
#include "halves.glsl"
#include "reduce.glsl"

BUFFER(1, writeonly buffer, uvec4, halves)
BUFFER(2, writeonly buffer, float, vector_scales)
BUFFER(3, readonly buffer, uint, routes)
#define INPUTS_BINDING 4
BUFFER(6, readonly buffer, vec4, column_scales)
ARGUMENTS(ProductArguments, 5)
#include "batches.glsl"
#include "vectors.glsl"

shared uint peak;
float squares;

vec4 quad_at(uint start, uint quad) {
  const uint column = args.column_begin / unit_columns * unit_columns + 4u * quad;
  vec4 values = load_quad(false, start, column);
  if (normalizes != 0u) {
    if (column < args.column_end) squares += dot(values, values);
    values *= norm_gains(column);
  }
  if (scaled_inputs != 0u) values *= column_scales[column / 4u];
  return zeroed_outside(values, column);
}

void main() {
  const uint place = workgroup_index();
  if (place >= args.count) return;
  const Batch batch = locate_batch(place / batch_size);
  if (place % batch_size >= batch.size) return;
  const uint start = INDEX(inputs, input_vector(batch, place % batch_size), 0u);
  const uint units = touched_units(args.column_begin, args.column_end), runs = units * unit_columns / 8u;

  for (uint i = gl_LocalInvocationID.x; i < 2u * unit_groups * input_parts; i += gl_WorkGroupSize.x) {
    halves[locate_run(place, units, units * unit_groups + i / 2u % unit_groups, i % 2u, i / 2u / unit_groups)] = uvec4(0u);
  }
  if (gl_LocalInvocationID.x == 0u) peak = 0u;
  uint own_peak = 0u;
  squares = 0.0;
  for (uint run = gl_LocalInvocationID.x; run < runs; run += gl_WorkGroupSize.x) {
    own_peak = max(own_peak, max(peak_bits(quad_at(start, 2u * run)), peak_bits(quad_at(start, 2u * run + 1u))));
  }
  barrier();
  atomicMax(peak, own_peak);
  barrier();
  const float norm = normalizes != 0u ? norm_factor(workgroup_sum(squares)) : 1.0;

  // Brings the peak to between 2^14 and 2^15.
  const uint exponent = max(peak >> 23, 15u) - 14u;
  const float gain = uintBitsToFloat((254u - exponent) << 23);
  if (gl_LocalInvocationID.x == 0u) vector_scales[place] = uintBitsToFloat(exponent << 23) * norm;

  for (uint run = gl_LocalInvocationID.x; run < runs; run += gl_WorkGroupSize.x) {
    vec4 first = quad_at(start, 2u * run) * gain;
    vec4 second = quad_at(start, 2u * run + 1u) * gain;
    [[unroll]] for (uint part = 0u; part < input_parts; ++part) {
      const vec4 low = nearest_halves(first), high = nearest_halves(second);
      halves[locate_run(place, units, run / 2u, run % 2u, part)] = uvec4(pack_quad(low), pack_quad(high));
      first -= low;
      second -= high;
    }
  }
}
