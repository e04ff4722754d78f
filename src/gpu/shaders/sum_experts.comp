#version 460
// The weighted sum of a token's experts, a value per thread.
#include "common.glsl"

BUFFER(1, buffer, float, outputs)
BUFFER(2, readonly buffer, float, inputs)
BUFFER(3, readonly buffer, float, weights)
BUFFER(4, readonly buffer, float, residuals)
ARGUMENTS(ExpertSumArguments, 4)

void main() {
  const uint token = thread_index() / args.width;
  const uint column = thread_index() % args.width;
  if (token >= args.count) return;
  float sum = 0.0;
  for (uint k = 0u; k < args.used; ++k) sum += AT(weights, token, k) * AT(inputs, token * args.used + k, column);
  if (IS_BOUND(residuals)) sum += AT(residuals, token, column);
  if (in_place != 0u) sum += AT(outputs, token, column);
  AT(outputs, token, column) = sum;
}
