// What the product kernels share: their buffers, the work of a workgroup, and all that happens to a finished sum.

BUFFER(1, buffer, float, outputs)
BUFFER(2, readonly buffer, float, residuals)
BUFFER(3, read_early, float, biases)
BUFFER(4, readonly buffer, float, partners)  // The finished gate, or else the other product's bias.
BUFFER(5, readonly buffer, uint, routes)
#define COPIES_BINDING 6
#define INPUTS_BINDING 14
#define WEIGHTS_BINDING 16
ARGUMENTS(ProductArguments, 15)

#include "activations.glsl"
#include "batches.glsl"
#include "copies.glsl"

struct Task {
  Batch batch;
  uint expert;      // The last stands in for one that is out of range, and `finish` drops its result.
  uint origin;      // The row of the matrix that gives a vector's first output.
  uint begin, end;  // The rows to multiply, counted from the first that is bound.
  uint first_row;   // Of the workgroup, likewise.
  bool is_empty;
};

// Workgroups that read the same rows run side by side, so that the cache serves all but one.
Task locate_task(uint rows) {
  Task task;
  task.batch = locate_batch(workgroup_index() % batch_count());
  task.expert = routing == unrouted ? 0u : min(task.batch.expert, args.experts - 1u);
  task.origin = args.row_begin + task.expert * args.expert_rows;
  task.begin = clamp(task.origin, args.chunk_begin, args.chunk_end) - args.chunk_begin;
  task.end = clamp(task.origin + args.row_end - args.row_begin, args.chunk_begin, args.chunk_end) - args.chunk_begin;
  task.first_row = (task.begin / rows + workgroup_index() / batch_count()) * rows;
  task.is_empty = max(task.first_row, task.begin) >= task.end || task.batch.size == 0u;
  return task;
}

// What finishing a row needs that is the same for all vectors.
struct Ending {
  uint row;  // Of the output.
  float bias;
  float other_bias;
  vec4 copy_scales;
  bool has_expert;
};

// For a row among those that are bound, or the nearest that has an output.
Ending load_ending(Task task, uint bound_row) {
  const uint row = clamp(bound_row, task.begin, task.end - 1u) + args.chunk_begin - task.origin;
  Ending ending = Ending(row, 0.0, 0.0, load_copy_scales(row), task.batch.expert == task.expert);
  if (resumes == 0u && IS_BOUND(biases)) ending.bias = AT(biases, task.expert, row);
  if (partner >= fused_gate && IS_BOUND(partners)) ending.other_bias = AT(partners, task.expert, row);
  return ending;
}

// And what differs between them.
struct Terms {
  float bias, gate, residual;
};

Terms load_terms(Ending ending, uint vector) {
  Terms terms = Terms(resumes != 0u ? AT(biases, vector, ending.row) : ending.bias, 1.0, 0.0);
  if (partner == finished_gate) terms.gate = AT(partners, vector, ending.row);
  if (in_place != 0u) terms.residual = AT(outputs, vector, ending.row);
  if (may_add != 0u && IS_BOUND(residuals)) terms.residual = AT(residuals, vector, ending.row);
  return terms;
}

// Finishes one value of the output. `other_sum` is that of a fused partner.
void finish(Ending ending, Terms terms, uint vector, float sum, float other_sum) {
  const float unknown = uintBitsToFloat(nan_bits);
  float value = activate(args.activation, sum + terms.bias) * terms.gate;
  if (partner >= fused_gate) {
    const float other_value = activate(args.other_activation, other_sum + ending.other_bias);
    if (partner == fused_gate) value *= other_value;
    if (partner == fused_product) AT(copies0, vector, ending.row) = ending.has_expert ? other_value : unknown;
  }
  value = ending.has_expert ? value + terms.residual : unknown;
  AT(outputs, vector, ending.row) = value;
  write_copies(vector, ending.row, value, ending.copy_scales);
}
