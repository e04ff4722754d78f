#version 460
// output[to[v]] = input[from[v]] * scales, a value per thread. Each of the three may be absent.
#include "common.glsl"

BUFFER(1, buffer, uint, outputs)
BUFFER(2, readonly buffer, uint, inputs)
BUFFER(3, readonly buffer, uint, from)
BUFFER(4, readonly buffer, uint, to)
BUFFER(5, readonly buffer, float, scales)
ARGUMENTS(CopyArguments, 5)

void main() {
  const uint vector = thread_index() / args.width;
  const uint column = thread_index() % args.width;
  if (vector >= args.count) return;
  const uint source = IS_BOUND(from) ? AT(from, 0u, vector) : vector;
  const uint target = IS_BOUND(to) ? AT(to, 0u, vector) : vector;
  if (target >= args.output_count) return;
  const uint index = INDEX(inputs, source, column);
  uint bits = nan_bits;
  if (source < args.input_count) bits = in_place != 0u ? outputs[index] : inputs[index];
  if (IS_BOUND(scales)) bits = floatBitsToUint(uintBitsToFloat(bits) * AT(scales, 0u, column));
  AT(outputs, target, column) = bits;
}
