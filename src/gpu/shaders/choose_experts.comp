#version 460
// Chooses the experts of one token per workgroup. An expert's place is the number of those that beat it.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, writeonly buffer, uint, ids)
BUFFER(2, writeonly buffer, float, weights)
BUFFER(3, readonly buffer, float, logits)
ARGUMENTS(ChoiceArguments, 3)

shared uint ranks[1024];
shared uint chosen[1024];

// Ordered like the logit, with both zeros alike. Unlike floats, these have an order even with a NaN among them.
uint rank_of(float logit) {
  const uint bits = floatBitsToUint(logit), magnitude = bits & 0x7FFFFFFFu;
  return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

void main() {
  const uint token = workgroup_index();
  if (token >= args.count) return;
  const uint thread = gl_LocalInvocationID.x, threads = gl_WorkGroupSize.x;
  for (uint expert = thread; expert < args.experts; expert += threads) ranks[expert] = rank_of(AT(logits, token, expert));
  barrier();
  for (uint expert = thread; expert < args.experts; expert += threads) {
    uint place = 0u;
    for (uint other = 0u; other < args.experts; ++other) place += uint(ranks[other] > ranks[expert]);
    for (uint other = 0u; other < expert; ++other) place += uint(ranks[other] == ranks[expert]);
    chosen[place] = expert;
  }
  barrier();

  const float peak = AT(logits, token, chosen[0]);
  float total = 0.0;
  for (uint place = thread; place < args.experts; place += threads) {
    const float term = exp(AT(logits, token, chosen[place]) - peak);
    if (place < args.summed || is_nan(term)) total += term;
  }
  total = workgroup_sum(total);
  for (uint place = thread; place < args.used; place += threads) {
    AT(ids, token, place) = chosen[place];
    AT(weights, token, place) = exp(AT(logits, token, chosen[place]) - peak) / total;
  }
}
