#version 460
// Merges the summaries of a vector's parts. A workgroup then writes the log-softmax of a part or, without `logits`,
// the vector's best index and the logarithm of its softmax's denominator, if they are bound.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, buffer, float, outputs)
BUFFER(2, writeonly buffer, uint, best_indices)
BUFFER(3, readonly buffer, float, summaries)
BUFFER(4, readonly buffer, float, logits)
ARGUMENTS(SoftmaxArguments, 4)

float summary(uint vector, uint part, uint word) { return AT(summaries, vector, summary_words * part + word); }

void main() {
  const uint workgroups = IS_BOUND(logits) ? args.parts : 1u;
  const uint vector = workgroup_index() / workgroups;
  if (vector >= args.count) return;
  const uint thread = gl_LocalInvocationID.x, threads = gl_WorkGroupSize.x;

  float peak = lowest_float;
  for (uint part = thread; part < args.parts; part += threads) peak = max(peak, summary(vector, part, 0u));
  peak = workgroup_max(peak);
  float sum = 0.0, best_part = 1.0 - float(args.parts);  // Negated.
  for (uint part = thread; part < args.parts; part += threads) {
    sum += summary(vector, part, 1u) * exp(summary(vector, part, 0u) - peak);
    if (summary(vector, part, 0u) == peak) best_part = max(best_part, -float(part));
  }
  const float log_sum = log(workgroup_sum(sum));

  if (!IS_BOUND(logits)) {
    const uint part = uint(-workgroup_max(best_part));
    if (thread != 0u) return;
    if (IS_BOUND(outputs)) AT(outputs, vector, 0u) = peak + log_sum;
    if (IS_BOUND(best_indices)) AT(best_indices, vector, 0u) = part * threads * thread_logits + uint(summary(vector, part, 2u));
    return;
  }
  const uint first = workgroup_index() % workgroups * threads * thread_logits;
  for (uint i = first + thread; i < min(args.width, first + threads * thread_logits); i += threads) {
    const uint index = INDEX(logits, vector, i);
    AT(outputs, vector, i) = (in_place != 0u ? outputs[index] : logits[index]) - peak - log_sum;
  }
}
