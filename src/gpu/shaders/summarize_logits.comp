#version 460
// The first step of a softmax: each workgroup summarises a part of a vector as its greatest value, the sum of the
// exponentials of the differences from that, and the lowest index that has it.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, writeonly buffer, float, summaries)
BUFFER(2, readonly buffer, float, logits)
ARGUMENTS(SoftmaxArguments, 2)

void main() {
  const uint vector = workgroup_index() / args.parts, part = workgroup_index() % args.parts;
  if (vector >= args.count) return;
  const uint first = part * gl_WorkGroupSize.x * thread_logits;

  float values[thread_logits];
  float own_peak = lowest_float;
  [[unroll]] for (uint i = 0u; i < thread_logits; ++i) {
    const uint index = first + i * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    const float logit = AT(logits, vector, min(index, args.width - 1u));
    values[i] = index < args.width ? logit : minus_infinity();
    if (values[i] > own_peak) own_peak = values[i];
  }
  const float peak = workgroup_max(own_peak);

  float sum = 0.0, best = lowest_float;  // The index within the part, negated.
  [[unroll]] for (uint i = 0u; i < thread_logits; ++i) {
    sum += exp(values[i] - peak);
    if (values[i] == peak) best = max(best, -float(i * gl_WorkGroupSize.x + gl_LocalInvocationID.x));
  }
  sum = workgroup_sum(sum);
  best = workgroup_max(best);
  if (gl_LocalInvocationID.x != 0u) return;
  AT(summaries, vector, summary_words * part) = peak;
  AT(summaries, vector, summary_words * part + 1u) = sum;
  AT(summaries, vector, summary_words * part + 2u) = best == lowest_float ? 0.0 : -best;
}
