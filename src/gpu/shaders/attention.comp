#version 460
// One head of one query per workgroup. The threads score a chunk of the path, a key each, and then each
// adds up one column of the values, rescaling its sum whenever the greatest score so far grows.
#include "common.glsl"

BUFFER(1, writeonly buffer, float, outputs)
BUFFER(2, readonly buffer, float, queries)
BUFFER(3, readonly buffer, float, keys)
BUFFER(4, readonly buffer, float, values)
BUFFER(5, readonly buffer, uint, slots)
BUFFER(6, readonly buffer, uint, bounds)
ARGUMENTS(AttentionArguments, 6)

shared float scores[128];
shared uint value_starts[128];

void score_key(uint vector, uint head_start, uint slot) {
  const uint query = INDEX(queries, vector, head_start);
  const uint key = INDEX(keys, slot, head_start);
  float score = 0.0;
  for (uint i = 0u; i < args.head_width; ++i) score += queries[query + i] * keys[key + i];
  scores[gl_LocalInvocationID.x] = score * args.scale;
  value_starts[gl_LocalInvocationID.x] = INDEX(values, slot, head_start);
}

float attend(uint vector, uint head_start, uint column) {
  const uint trunk = AT(bounds, vector, 0u);
  const uint begin = AT(bounds, vector, 1u);
  const uint end = trunk + AT(bounds, vector, 2u) - begin;
  float peak = -3.0e38;
  float total = 0.0;
  float sum = 0.0;
  for (uint first = 0u; first < end; first += gl_WorkGroupSize.x) {
    const uint scored = min(end - first, gl_WorkGroupSize.x);
    barrier();
    if (gl_LocalInvocationID.x < scored) {
      const uint position = first + gl_LocalInvocationID.x;
      score_key(vector, head_start, AT(slots, 0u, position < trunk ? position : position - trunk + begin));
    }
    barrier();
    const float old_peak = peak;
    for (uint i = 0u; i < scored; ++i) peak = max(peak, scores[i]);
    const float shrink = exp(max(old_peak - peak, -100.0));
    total *= shrink;
    sum *= shrink;
    for (uint i = 0u; i < scored; ++i) {
      const float weight = exp(scores[i] - peak);
      total += weight;
      sum += weight * values[value_starts[i] + column];
    }
  }
  return sum / total;
}

void main() {
  const uint vector = workgroup_index() / args.heads;
  if (vector >= args.count) return;
  const uint head_start = workgroup_index() % args.heads * args.head_width;
  for (uint first = 0u; first < args.head_width; first += gl_WorkGroupSize.x) {
    const uint column = first + gl_LocalInvocationID.x;
    const float value = attend(vector, head_start, min(column, args.head_width - 1u));
    if (column < args.head_width) AT(outputs, vector, head_start + column) = value;
  }
}
