#version 460
// Sorts output vectors into batches of one expert each, keeping their order. A workgroup takes an expert, and one
// more takes the ids that are out of range.
//
// With `before` vectors for lower experts, expert e starts at batch before / batch_size + e. That leaves each enough
// room without any knowing how the others are cut, at the price of at most one empty batch for each.
#include "common.glsl"
#include "reduce.glsl"

BUFFER(1, writeonly buffer, uint, routes)
BUFFER(2, readonly buffer, uint, ids)
ARGUMENTS(RouteArguments, 2)

shared uint found[256];

uint expert_of(uint vector) {
  return min(AT(ids, vector / args.outputs_per_token, vector % args.outputs_per_token), args.experts);
}

void main() {
  const uint expert = workgroup_index();
  if (expert > args.experts) return;
  const uint thread = gl_LocalInvocationID.x;
  const uint share = divide_up(args.count, gl_WorkGroupSize.x);
  const uint end = min(args.count, (thread + 1u) * share);

  uint lower = 0u, own = 0u;
  for (uint vector = thread * share; vector < end; ++vector) {
    lower += uint(expert_of(vector) < expert);
    own += uint(expert_of(vector) == expert);
  }
  found[thread] = own;
  const uint before = uint(workgroup_sum(float(lower)));
  const uint total = uint(workgroup_sum(float(own)));

  const uint first_batch = before / batch_size + expert;
  const uint batches = (before + total) / batch_size + expert + 1u - first_batch;
  for (uint i = thread; i < batches; i += gl_WorkGroupSize.x) {
    AT(routes, first_batch + i, 0u) = expert;
    AT(routes, first_batch + i, 1u) = min(batch_size, total - min(total, i * batch_size));
  }
  if (own == 0u) return;
  uint rank = 0u;
  for (uint i = 0u; i < thread; ++i) rank += found[i];
  for (uint vector = thread * share; vector < end; ++vector) {
    if (expert_of(vector) != expert) continue;
    AT(routes, first_batch + rank / batch_size, batch_header + rank % batch_size) = vector;
    ++rank;
  }
}
