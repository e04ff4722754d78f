#version 460
// Products on cooperative matrices.
//
// A subgroup of 32 takes a tile, a row per thread, and a batch of a multiple of 16 vectors. It stages a slice at a
// time as F16 in shared memory of its own, so only the final sums need a barrier for the whole workgroup. That holds
// `workgroup_rows`, and the units of each tile are shared among `row_threads` subgroups.
// The vectors are the left operand, which loads from device memory in whole words through either extension.
#include "matrices.glsl"
#include "common.glsl"
#include "epilogue.glsl"
#include "halves.glsl"
#include "planar.glsl"

BUFFER(INPUTS_BINDING, readonly buffer, uvec4, halves)
BUFFER(INPUTS_BINDING + 1, readonly buffer, float, vector_scales)

const uint batch_fragments = (batch_size + 15u) / 16u;
// The odd strides keep neighbouring rows in different banks.
const uint weight_stride = 5u;
const uint sum_stride = 9u;
const uint subgroup_stage = tile_rows * weight_stride;

shared uvec4 stage[workgroup_rows * row_threads * weight_stride];

Sums sums[2][batch_fragments];

vec4 gained_weights(const Unit unit, uint quad, float gain) {
  vec4 weights = quad_unscaled(unit, quad);
  if (is_present(scale_run) || number_type != type_none) weights *= quad_scale(unit, quad) * gain;
  if (is_present(minimum_run)) weights += quad_minimum(unit, quad) * gain;
  return masked(rounds_weights != 0u ? nearest_halves(weights) : weights, unit.column + 4u * quad);
}

// Those of a slice: two for every 16 vectors and each part.
const uint slice_fragments = 2u * batch_fragments * input_parts;
Vectors fragments[slice_fragments];

void load_fragments(uint first_vector_fragment, uint first_column_fragment) {
  [[unroll]] for (uint i = 0u; i < slice_fragments; ++i) {
    const uint start = fragment_start(first_vector_fragment + i / input_parts % batch_fragments,
                                      first_column_fragment + i / input_parts / batch_fragments,
                                      column_fragments(args.column_begin, args.column_end), i % input_parts);
    Vectors fragment;
    load_fragment(fragment, halves, start, 2u, by_rows);
    fragments[i] = fragment;
  }
}

void add_slice(const Unit unit, uint slice, float gain) {
  const uint own = gl_SubgroupID * subgroup_stage;
  [[unroll]] for (uint run = 0u; run < 4u; ++run) {
    const uint quad = slice * 8u + run * 2u;
    stage[own + gl_SubgroupInvocationID * weight_stride + run] =
        pack_halves(gained_weights(unit, quad, gain), gained_weights(unit, quad + 1u, gain));
  }
  subgroupBarrier();
  [[unroll]] for (uint k = 0u; k < 2u; ++k) {
    Weights upper, lower;
    load_fragment(upper, stage, own + 2u * k, weight_stride, by_columns);
    load_fragment(lower, stage, own + 2u * k + 16u * weight_stride, weight_stride, by_columns);
    [[unroll]] for (uint i = 0u; i < batch_fragments * input_parts; ++i) {
      const Vectors x = fragments[k * batch_fragments * input_parts + i];
      sums[0][i / input_parts] = multiply_add(x, upper, sums[0][i / input_parts]);
      sums[1][i / input_parts] = multiply_add(x, lower, sums[1][i / input_parts]);
    }
  }
  subgroupBarrier();
}

// Adds up the subgroups' staged sums for 16 vectors of the batch, and finishes this thread's row of them.
void finish_fragment(Ending ending, Batch batch, uint first_place, uint first_vector, float scale, float factor) {
  const uint lane = gl_SubgroupInvocationID;
  const uint first_subgroup = gl_SubgroupID / row_threads * row_threads;
  for (uint v = gl_SubgroupID % row_threads; v < 16u && first_vector + v < batch.size; v += row_threads) {
    float sum = 0.0;
    [[unroll]] for (uint i = 0u; i < row_threads; ++i) {
      sum += uintBitsToFloat(stage[(first_subgroup + i) * subgroup_stage + v * sum_stride + lane / 4u][lane % 4u]);
    }
    sum = sum * scale * vector_scales[first_place + first_vector + v] * factor;
    finish(ending, output_vector(batch, first_vector + v), sum, 0.0);
  }
}

void main() {
  const Task task = locate_task();
  if (task.is_empty) return;
  const uint first_place = workgroup_index() % batch_count() * batch_size;

  const uint row_index = task.first_row + gl_SubgroupID / row_threads * tile_rows + gl_SubgroupInvocationID;
  const Row row = locate_row(false, min(row_index, task.end - 1u), args.row_units);
  const float gain = row_gain(row);
  const float scale = row_scale(row) / gain;
  const float factor = row_factor(row);
  const Ending ending = load_ending(task, row_index);

  [[unroll]] for (uint i = 0u; i < batch_fragments; ++i) {
    sums[0][i] = Sums(0.0);
    sums[1][i] = Sums(0.0);
  }
  const uint first_unit = args.column_begin / unit_columns;
  const uint units = divide_up(args.column_end, unit_columns) - first_unit;
  for (uint index = gl_SubgroupID % row_threads; index < units; index += row_threads) {
    const Unit unit = load_unit(row, first_unit + index, 0u);
    [[unroll]] for (uint slice = 0u; slice < 4u; ++slice) {
      load_fragments(first_place / 16u, index * 8u + slice * 2u);
      add_slice(unit, slice, gain);
    }
  }

  [[unroll]] for (uint i = 0u; i < batch_fragments; ++i) {
    store_fragment(sums[0][i], stage, gl_SubgroupID * subgroup_stage, sum_stride, by_rows);
    store_fragment(sums[1][i], stage, gl_SubgroupID * subgroup_stage + 4u, sum_stride, by_rows);
    barrier();
    if (row_index >= task.begin && row_index < task.end) {
      finish_fragment(ending, task.batch, first_place, 16u * i, scale, factor);
    }
    barrier();
  }
}
