#version 460
// Writes one vector of a batch per workgroup in the form of halves.glsl, padded with zeros to whole units.
#include "common.glsl"
#include "halves.glsl"

BUFFER(1, writeonly buffer, uvec4, halves)
BUFFER(2, writeonly buffer, float, vector_scales)
BUFFER(3, readonly buffer, uint, routes)
#define INPUTS_BINDING 4
BUFFER(5, readonly buffer, vec4, column_scales)
ARGUMENTS(ProductArguments, 4)
#include "batches.glsl"
#include "vectors.glsl"

shared uint peak;

vec4 quad_at(uint start, uint quad) {
  const uint column = args.column_begin / unit_columns * unit_columns + 4u * quad;
  vec4 values = load_quad(false, start, column);
  if (scaled_inputs != 0u) values *= column_scales[column / 4u];
  return zeroed_outside(values, column);
}

void main() {
  const uint place = workgroup_index();
  if (place >= args.count) return;
  const Batch batch = locate_batch(place / batch_size);
  if (place % batch_size >= batch.size) return;
  const uint start = INDEX(inputs, input_vector(batch, place % batch_size), 0u);
  const uint runs = 2u * column_fragments(args.column_begin, args.column_end);

  if (gl_LocalInvocationID.x == 0u) peak = 0u;
  uint own_peak = 0u;
  for (uint run = gl_LocalInvocationID.x; run < runs; run += gl_WorkGroupSize.x) {
    own_peak = max(own_peak, max(peak_bits(quad_at(start, 2u * run)), peak_bits(quad_at(start, 2u * run + 1u))));
  }
  barrier();
  atomicMax(peak, own_peak);
  barrier();

  // Brings the peak to between 2^14 and 2^15.
  const uint exponent = max(peak >> 23, 15u) - 14u;
  const float gain = uintBitsToFloat((254u - exponent) << 23);
  if (gl_LocalInvocationID.x == 0u) vector_scales[place] = uintBitsToFloat(exponent << 23);

  for (uint run = gl_LocalInvocationID.x; run < runs; run += gl_WorkGroupSize.x) {
    vec4 first = quad_at(start, 2u * run) * gain;
    vec4 second = quad_at(start, 2u * run + 1u) * gain;
    [[unroll]] for (uint part = 0u; part < input_parts; ++part) {
      const vec4 low = nearest_halves(first), high = nearest_halves(second);
      const uint fragment = fragment_start(place / 16u, run / 2u, runs / 2u, part);
      halves[fragment + place % 16u * 2u + run % 2u] = pack_halves(low, high);
      first -= low;
      second -= high;
    }
  }
}
