#version 460
// For one vector of logits per workgroup, writes one of: its log-softmax, the logarithm of its softmax's
// denominator, or the index of its greatest value.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, buffer, uint, outputs)
BUFFER(2, readonly buffer, float, logits)
ARGUMENTS(VectorArguments, 2)

shared uint indices[256];

float logit_at(uint index) { return in_place != 0u ? uintBitsToFloat(outputs[index]) : logits[index]; }

// The lowest of the threads' indices. Only thread 0 gets it.
uint lowest_index(uint index) {
  indices[gl_LocalInvocationID.x] = index;
  barrier();
  if (gl_LocalInvocationID.x == 0u) {
    for (uint thread = 1u; thread < gl_WorkGroupSize.x; ++thread) index = min(index, indices[thread]);
  }
  return index;
}

void main() {
  const uint vector = workgroup_index();
  if (vector >= args.count) return;
  const uint thread = gl_LocalInvocationID.x;
  const uint start = INDEX(logits, vector, 0u);
  const uint target = INDEX(outputs, vector, 0u);

  float own_peak = logit_at(start);
  uint own_index = 0u;
  for (uint i = thread; i < args.width; i += gl_WorkGroupSize.x) {
    const float logit = logit_at(start + i);
    if (logit > own_peak) {
      own_peak = logit;
      own_index = i;
    }
  }
  const float peak = workgroup_max(own_peak);
  if (softmax_result == best_index) {
    const uint index = lowest_index(own_peak < peak ? args.width - 1u : own_index);
    if (thread == 0u) outputs[target] = index;
    return;
  }

  float sum = 0.0;
  for (uint i = thread; i < args.width; i += gl_WorkGroupSize.x) sum += exp(logit_at(start + i) - peak);
  const float log_sum = log(workgroup_sum(sum));
  if (softmax_result == log_normalizer) {
    if (thread == 0u) outputs[target] = floatBitsToUint(peak + log_sum);
    return;
  }
  for (uint i = thread; i < args.width; i += gl_WorkGroupSize.x) {
    outputs[target + i] = floatBitsToUint(logit_at(start + i) - peak - log_sum);
  }
}
