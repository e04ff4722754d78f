#version 460
// Decodes rows of one slab of a matrix, a value per thread: from stored blocks if STORED, else planar ones.
#include "common.glsl"

#define WEIGHTS_BINDING 3
#define BIT_EXACT
#ifdef STORED
#include "stored.glsl"
#else
#include "planar.glsl"
#endif

layout(std430, binding = 1) buffer Outputs { float outputs[]; };
layout(std430, binding = 2) readonly buffer Ids { uint ids[]; };

layout(push_constant) uniform Arguments {
  View output_view;
  uint count;
  uint columns;
  uint has_ids;
  uint first;  // Of the ids, or else of the rows.
  uint accumulate;
  uint matrix_rows;
  uint slab_begin;
  uint slab_end;
} args;

void main() {
  const uint vector = thread_index() / args.columns;
  const uint column = thread_index() % args.columns;
  if (vector >= args.count) return;
  const uint row = args.has_ids != 0u ? ids[args.first + vector] : args.first + vector;
  const uint index = at(args.output_view, vector, column);
  if (row >= args.matrix_rows) {
    outputs[index] = uintBitsToFloat(nan_bits);
  } else if (row >= args.slab_begin && row < args.slab_end) {
    const float weight = weight_at(row - args.slab_begin, column, args.columns);
    outputs[index] = args.accumulate != 0u ? outputs[index] + weight : weight;
  }
}
