#version 460
// The log-probability of one target per workgroup, if its row of the head lies in the chunk of rows that is bound.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, writeonly buffer, float, outputs)
BUFFER(2, readonly buffer, float, inputs)
BUFFER(3, readonly buffer, float, normalizers)
BUFFER(4, readonly buffer, uint, from)
BUFFER(5, readonly buffer, uint, targets)
ARGUMENTS(TargetArguments, 5)
#define WEIGHTS_BINDING 6
#include "phases.glsl"
#include "planar.glsl"

void main() {
  const uint item = workgroup_index();
  if (item >= args.count) return;
  const uint row = AT(targets, 0u, item);
  const uint vector = AT(from, 0u, item);
  if (row >= args.matrix_rows || vector >= args.input_count) {
    if (gl_LocalInvocationID.x == 0u) AT(outputs, 0u, item) = uintBitsToFloat(nan_bits);
    return;
  }
  const uvec2 kept = kept_start(args.phases, row);
  if (kept.x < args.chunk_begin || kept.x >= args.chunk_end) return;

  float logit = 0.0;
  for (uint column = gl_LocalInvocationID.x; column < args.columns; column += gl_WorkGroupSize.x) {
    logit += weight_at(kept.x - args.chunk_begin, kept.y + column, args.kept_columns) * AT(inputs, vector, column);
  }
  logit = workgroup_sum(logit);
  if (IS_BOUND(normalizers)) logit -= AT(normalizers, vector, 0u);
  if (gl_LocalInvocationID.x == 0u) AT(outputs, 0u, item) = logit;
}
