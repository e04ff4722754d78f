#version 460
// Decodes those of the wanted rows that lie in the chunk of rows that is bound, a value per thread.
#include "common.glsl"

BUFFER(1, buffer, float, outputs)
BUFFER(2, readonly buffer, uint, ids)
ARGUMENTS(GatherArguments, 2)
#define WEIGHTS_BINDING 3
#define BIT_EXACT
#include "phases.glsl"
#include "planar.glsl"

void main() {
  const uint vector = thread_index() / args.columns;
  const uint column = thread_index() % args.columns;
  if (vector >= args.count) return;
  const uint row = IS_BOUND(ids) ? AT(ids, 0u, vector) : args.first_row + vector;
  const uint index = INDEX(outputs, vector, column);
  const uvec2 kept = kept_start(args.phases, row);
  if (row >= args.matrix_rows) {
    outputs[index] = uintBitsToFloat(nan_bits);
  } else if (kept.x >= args.chunk_begin && kept.x < args.chunk_end) {
    const float weight = weight_at(kept.x - args.chunk_begin, kept.y + column, args.kept_columns);
    outputs[index] = args.accumulate != 0u ? outputs[index] + weight : weight;
  }
}
