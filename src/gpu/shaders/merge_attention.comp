#version 460
// Merges what the splits of an attention found, a value per thread. For each head, each split has left its greatest
// score, the total of its weights relative to that, and its weighted sum of the values.
#include "common.glsl"

BUFFER(1, writeonly buffer, float, outputs)
BUFFER(2, readonly buffer, float, partials)
ARGUMENTS(VectorArguments, 2)

void main() {
  const uint query = thread_index() / args.width, element = thread_index() % args.width;
  if (query >= args.count) return;
  const uint stride = split_header + head_width;
  const uint start = INDEX(partials, query, element / head_width * splits * stride);
  float peak = lowest_float, total = 0.0, sum = 0.0;
  [[unroll]] for (uint split = 0u; split < splits; ++split) peak = max(peak, partials[start + split * stride]);
  [[unroll]] for (uint split = 0u; split < splits; ++split) {
    const uint at = start + split * stride;
    const float shrink = exp(partials[at] - peak);
    total += partials[at + 1u] * shrink;
    sum += partials[at + split_header + element % head_width] * shrink;
  }
  AT(outputs, query, element) = weighted_mean(sum, total);
}
