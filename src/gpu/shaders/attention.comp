#version 460
// One head of one query per workgroup. The threads score a stretch of the path, a key each, and then each
// adds up one column of the values, rescaling its sum whenever the greatest score so far grows.
#include "common.glsl"

layout(std430, binding = 1) writeonly buffer Outputs { float outputs[]; };
layout(std430, binding = 2) readonly buffer Queries { float queries[]; };
layout(std430, binding = 3) readonly buffer Keys { float keys[]; };
layout(std430, binding = 4) readonly buffer Values { float values[]; };
layout(std430, binding = 5) readonly buffer Slots { uint slots[]; };
layout(std430, binding = 6) readonly buffer Bounds { uint bounds[]; };

layout(push_constant) uniform Arguments {
  View output_view;
  View query_view;
  View key_view;
  View value_view;
  uint first_slot;
  uint first_bound;
  uint count;
  uint heads;
  uint head_width;
  float scale;
} args;

shared float scores[128];
shared uint value_starts[128];

void score_key(uint vector, uint head_start, uint slot) {
  const uint query = at(args.query_view, vector, head_start);
  const uint key = at(args.key_view, slot, head_start);
  float score = 0.0;
  for (uint i = 0u; i < args.head_width; ++i) score += queries[query + i] * keys[key + i];
  scores[gl_LocalInvocationID.x] = score * args.scale;
  value_starts[gl_LocalInvocationID.x] = at(args.value_view, slot, head_start);
}

float attend(uint vector, uint head_start, uint column) {
  const uint begin = bounds[args.first_bound + 2u * vector];
  const uint end = bounds[args.first_bound + 2u * vector + 1u];
  float peak = -3.0e38;
  float total = 0.0;
  float sum = 0.0;
  for (uint first = begin; first < end; first += gl_WorkGroupSize.x) {
    const uint stretch = min(end - first, gl_WorkGroupSize.x);
    barrier();
    if (gl_LocalInvocationID.x < stretch) {
      score_key(vector, head_start, slots[args.first_slot + first + gl_LocalInvocationID.x]);
    }
    barrier();
    const float old_peak = peak;
    for (uint i = 0u; i < stretch; ++i) peak = max(peak, scores[i]);
    const float shrink = exp(max(old_peak - peak, -100.0));
    total *= shrink;
    sum *= shrink;
    for (uint i = 0u; i < stretch; ++i) {
      const float weight = exp(scores[i] - peak);
      total += weight;
      sum += weight * values[value_starts[i] + column];
    }
  }
  return sum / total;
}

void main() {
  const uint vector = group_index() / args.heads;
  if (vector >= args.count) return;
  const uint head_start = group_index() % args.heads * args.head_width;
  for (uint first = 0u; first < args.head_width; first += gl_WorkGroupSize.x) {
    const uint column = first + gl_LocalInvocationID.x;
    const float value = attend(vector, head_start, min(column, args.head_width - 1u));
    if (column < args.head_width) outputs[at(args.output_view, vector, head_start + column)] = value;
  }
}
