// What the product kernels share: their buffers, the work of a workgroup, and all that happens to a finished sum.

BUFFER(1, buffer, float, outputs)
BUFFER(2, readonly buffer, float, residuals)
BUFFER(3, read_early, float, biases)
BUFFER(4, read_early, float, partners)  // The finished gate, or else the other product's bias.
BUFFER(5, readonly buffer, uint, routes)
#define INPUTS_BINDING 14
#define WEIGHTS_BINDING 16
ARGUMENTS(ProductArguments, 15)

#include "batches.glsl"

#define COPY(n)                                                                                 \
  BUFFER(6 + 2 * n, writeonly buffer, float, copies##n)                                         \
  BUFFER(7 + 2 * n, read_early, float, copy_scales##n)                                          \
  float copy_scale##n(uint row) {                                                               \
    return (scaled_copies >> n & 1u) != 0u ? copy_scales##n[locate(views[6 + 2 * n], 0u, row)] : 1.0; \
  }

COPY(0)
COPY(1)
COPY(2)
COPY(3)

struct Task {
  Batch batch;
  uint expert;      // The last stands in for one that is out of range, and `finish` drops its result.
  uint origin;      // The row of the matrix that gives a vector's first output.
  uint begin, end;  // The rows to multiply, counted from the first that is bound.
  uint first_row;   // Of the workgroup, likewise.
  bool is_empty;
};

// Workgroups that read the same rows run side by side, so that the cache serves all but one.
Task locate_task() {
  Task task;
  task.batch = locate_batch(workgroup_index() % batch_count());
  task.expert = routing == unrouted ? 0u : min(task.batch.expert, args.experts - 1u);
  task.origin = args.row_begin + task.expert * args.expert_rows;
  task.begin = clamp(task.origin, args.chunk_begin, args.chunk_end) - args.chunk_begin;
  task.end = clamp(task.origin + args.row_end - args.row_begin, args.chunk_begin, args.chunk_end) - args.chunk_begin;
  task.first_row = (task.begin / workgroup_rows + workgroup_index() / batch_count()) * workgroup_rows;
  task.is_empty = max(task.first_row, task.begin) >= task.end || task.batch.size == 0u;
  return task;
}

float times_sigmoid(float x, float argument) { return x / (1.0 + exp(min(-argument, 87.0))); }

// The normal distribution's tail beyond |x|, by formula 7.1.26 of Abramowitz and Stegun.
float normal_tail(float x) {
  const float t = 1.0 / (1.0 + 0.3275911 * 0.70710678 * abs(x));
  const float series =
      t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  return 0.5 * series * exp(-0.5 * x * x);
}

float activate(uint kind, float x) {
  if (kind == no_activation) return x;
  if (kind == gelu) return x * (x < 0.0 ? normal_tail(x) : 1.0 - normal_tail(x));
  if (kind == gelu_tanh) return times_sigmoid(x, 1.5957691216 * (x + 0.044715 * x * x * x));
  return times_sigmoid(x, x);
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
  Ending ending = Ending(row, 0.0, 0.0, vec4(copy_scale0(row), copy_scale1(row), copy_scale2(row), copy_scale3(row)),
                         task.batch.expert == task.expert);
  if (resumes == 0u && IS_BOUND(biases)) ending.bias = AT(biases, task.expert, row);
  if (partner >= fused_gate && IS_BOUND(partners)) ending.other_bias = AT(partners, task.expert, row);
  return ending;
}

// Finishes one value of the output. `other_sum` is that of a fused partner.
void finish(Ending ending, uint vector, float sum, float other_sum) {
  const uint row = ending.row;
  const float unknown = uintBitsToFloat(nan_bits);
  float value = activate(args.activation, sum + (resumes != 0u ? AT(biases, vector, row) : ending.bias));
  if (partner == finished_gate) value *= AT(partners, vector, row);
  if (partner >= fused_gate) {
    const float other_value = activate(args.other_activation, other_sum + ending.other_bias);
    if (partner == fused_gate) value *= other_value;
    if (partner == fused_product) AT(copies0, vector, row) = ending.has_expert ? other_value : unknown;
  }
  if (IS_BOUND(residuals)) value += AT(residuals, vector, row);
  if (args.adds_to_output != 0u) value += AT(outputs, vector, row);
  if (!ending.has_expert) value = unknown;
  AT(outputs, vector, row) = value;
  if (copies > 0u) AT(copies0, vector, row) = value * ending.copy_scales.x;
  if (copies > 1u) AT(copies1, vector, row) = value * ending.copy_scales.y;
  if (copies > 2u) AT(copies2, vector, row) = value * ending.copy_scales.z;
  if (copies > 3u) AT(copies3, vector, row) = value * ending.copy_scales.w;
}
