#version 460
// The log-probability of one target per workgroup, if its row of the head lies in this slab.
#include "common.glsl"
#include "reduce.glsl"

#define WEIGHTS_BINDING 6
#include "planar.glsl"

layout(std430, binding = 1) writeonly buffer Outputs { float outputs[]; };
layout(std430, binding = 2) readonly buffer Hidden { float hidden[]; };
layout(std430, binding = 3) readonly buffer Normalizers { float normalizers[]; };
layout(std430, binding = 4) readonly buffer Slots { uint slots[]; };
layout(std430, binding = 5) readonly buffer Targets { uint targets[]; };

layout(push_constant) uniform Arguments {
  View hidden_view;
  View normalizer_view;
  uint first_output;
  uint first_slot;
  uint first_target;
  uint count;
  uint columns;
  uint has_normalizers;
  uint slab_begin;
  uint slab_end;
} args;

void main() {
  const uint item = group_index();
  if (item >= args.count) return;
  const uint row = targets[args.first_target + item];
  if (row < args.slab_begin || row >= args.slab_end) return;
  const uint slot = slots[args.first_slot + item];

  float logit = 0.0;
  for (uint column = gl_LocalInvocationID.x; column < args.columns; column += gl_WorkGroupSize.x) {
    logit += weight_at(row - args.slab_begin, column, args.columns) * hidden[at(args.hidden_view, slot, column)];
  }
  logit = group_sum(logit);
  if (args.has_normalizers != 0u) logit -= normalizers[at(args.normalizer_view, slot, 0u)];
  if (gl_LocalInvocationID.x == 0u) outputs[args.first_output + item] = logit;
}
