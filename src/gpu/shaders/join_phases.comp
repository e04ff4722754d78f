#version 460
// Puts the sums of a shifted matrix's phases into the order of its rows and finishes them, a value per thread.
#include "common.glsl"
#include "activations.glsl"
#include "phases.glsl"

BUFFER(1, buffer, float, outputs)
BUFFER(2, readonly buffer, float, residuals)
BUFFER(3, readonly buffer, float, biases)
BUFFER(4, readonly buffer, float, gates)
BUFFER(5, readonly buffer, uint, ids)
BUFFER(6, readonly buffer, float, sums)
#define COPIES_BINDING 7
ARGUMENTS(JoinArguments, 14)
#include "copies.glsl"

void main() {
  const uint vector = thread_index() / args.width;
  const uint element = thread_index() % args.width;
  if (vector >= args.count) return;
  const uint expert = IS_BOUND(ids) ? AT(ids, vector / args.outputs_per_token, vector % args.outputs_per_token) : 0u;
  if (IS_BOUND(ids) && expert >= args.experts) {
    AT(outputs, vector, element) = uintBitsToFloat(nan_bits);
    return;
  }
  const uint row = expert * args.expert_rows + args.row_begin + element;
  const uint place = place_of(args.phases, row) - expert * args.expert_places - args.first_place;
  float value = AT(sums, vector * args.phases.count + phase_of(args.phases, row), place);
  if (IS_BOUND(biases)) value += AT(biases, expert, element);
  value = activate(args.activation, value);
  if (IS_BOUND(gates)) value *= AT(gates, vector, element);
  if (in_place != 0u) value += AT(outputs, vector, element);
  if (IS_BOUND(residuals)) value += AT(residuals, vector, element);
  AT(outputs, vector, element) = value;
  write_copies(vector, element, value, load_copy_scales(element));
}
