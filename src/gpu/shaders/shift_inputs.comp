#version 460
// Turns each output vector of a product with a shifted matrix into a token that goes to every phase, as to an
// expert. It writes that token's inputs, a value per thread, and its ids.
#include "common.glsl"
#include "phases.glsl"

BUFFER(1, writeonly buffer, float, outputs)
BUFFER(2, writeonly buffer, uint, phase_ids)
BUFFER(3, readonly buffer, float, inputs)
BUFFER(4, readonly buffer, uint, ids)
ARGUMENTS(ShiftArguments, 4)

void main() {
  const uint shifted = thread_index() / args.width;
  const uint vector = shifted / args.phases.count;
  const uint phase = shifted % args.phases.count;
  if (vector >= args.count) return;
  const uint column = thread_index() % args.width;
  const uint source = column - lead_of(args.phases, phase) - args.column_begin;
  const bool counts = source < args.column_end - args.column_begin;
  AT(outputs, shifted, column) = counts ? AT(inputs, vector / args.outputs_per_input, source) : 0.0;
  if (column > 0u) return;
  const uint used = args.outputs_per_token;
  const uint expert = IS_BOUND(ids) ? min(AT(ids, vector / used, vector % used), args.experts - 1u) : 0u;
  AT(phase_ids, vector, phase) = phase * args.experts + expert;
}
