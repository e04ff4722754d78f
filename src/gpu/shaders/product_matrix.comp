#version 460
// Products on cooperative matrices, with the vectors as the left operand.
//
// The `row_threads` of a row take different units of it. In each of a unit's eight steps, every thread decodes one
// group of 16 columns into shared memory and helps to copy the vectors' matching columns there, while the subgroups
// multiply those of the step before. A subgroup takes `subgroup_rows` and `subgroup_vectors` of them. If that leaves
// subgroups over, they share out the groups too. The vectors are loaded `steps_ahead`, and the weights a unit ahead.
// With a fused partner, which has the same input, the second half of the rows are its.
#include "matrices.glsl"
#include "common.glsl"
#include "epilogue.glsl"
#include "halves.glsl"
#define PAIRED
#include "planar.glsl"

BUFFER(INPUTS_BINDING, readonly buffer, uvec4, halves)
BUFFER(INPUTS_BINDING + 1, readonly buffer, float, vector_scales)

const uint threads = workgroup_rows * row_threads;
const uint task_rows = partner >= fused_gate ? (workgroup_rows + 1u) / 2u : workgroup_rows;
const uint row_fragments = (subgroup_rows + 15u) / 16u, vector_fragments = (subgroup_vectors + 15u) / 16u;
const uint row_subgroups = workgroup_rows / subgroup_rows, vector_subgroups = batch_size / subgroup_vectors;
const uint column_subgroups = threads / 32u / row_subgroups / vector_subgroups;

// The stage has a line for each row, and then for each part of each vector. A line holds two steps, in runs of eight
// values, or one if every subgroup multiplies just what it has staged itself. The odd strides keep neighbouring lines
// in different banks.
const uint sides = workgroup_rows == 32u && column_subgroups == row_threads ? 1u : 2u;
const uint step_runs = 2u * row_threads;
const uint line_stride = sides * step_runs + 1u;
const uint sum_stride = workgroup_rows / 4u + 1u;
const uint input_runs = batch_size * input_parts * step_runs;
const uint thread_runs = (input_runs + threads - 1u) / threads;

shared uvec4 stage[stage_size];

Sums sums[vector_fragments * row_fragments];
uvec4 loaded_runs[steps_ahead * thread_runs];

uint subgroup_row() { return gl_SubgroupID % row_subgroups * subgroup_rows; }
uint subgroup_vector() { return gl_SubgroupID / row_subgroups % vector_subgroups * subgroup_vectors; }
uint subgroup_column() { return gl_SubgroupID / row_subgroups / vector_subgroups; }

// Four weights in the order of halves.glsl.
uvec2 quad_halves(const Unit unit, uint quad, float gain) {
  const float scale = is_present(scale_run) || number_type != type_none ? quad_scale(unit, quad) * gain : 1.0;
  const float minimum = is_present(minimum_run) ? quad_minimum(unit, quad) * gain : 0.0;
  if (half_arithmetic != 0u) {
    const uint four = quad_codes(unit, quad);
    const float bias = float(int(code_bias));
    return uvec2(weigh_codes(four, bias, scale, minimum), weigh_codes(four >> 8, bias, scale, minimum));
  }
  vec4 weights = quad_unscaled(unit, quad) * scale;
  if (is_present(minimum_run)) weights += minimum;
  return pack_quad(masked(rounds_weights != 0u ? nearest_halves(weights) : weights, unit.column + 4u * quad));
}

// One of the runs of the vectors that this thread copies in each step.
struct Run {
  uint vector, part, row_thread, second;
};

Run run_of(uint i) {
  const uint index = i * threads + gl_LocalInvocationID.x, fragment = index / 32u;
  return Run(fragment / row_threads / input_parts * 16u + index % 16u, fragment / row_threads % input_parts,
             fragment % row_threads, index / 16u % 2u);
}

uint unit_count() { return touched_units(args.column_begin, args.column_end); }

// `step` may run on into the next units.
void load_runs(Batch batch, uint first_place, uint first_unit, uint step) {
  [[unroll]] for (uint i = 0u; i < thread_runs; ++i) {
    const Run run = run_of(i);
    const uint unit = min(first_unit + step / unit_groups * row_threads + run.row_thread, unit_count());
    const uint place = first_place + min(run.vector, batch.size - 1u);
    const uint start = locate_run(place, unit_count(), unit * unit_groups, run.second, run.part);
    loaded_runs[step % steps_ahead * thread_runs + i] = halves[start + locate_run(0u, 0u, step % unit_groups, 0u, 0u)];
  }
}

void stage_step(const Unit unit, uint step, float gain) {
  const uint side = step % sides * step_runs, thread = gl_LocalInvocationID.x;
  [[unroll]] for (uint i = 0u; i < 2u; ++i) {
    const uint quad = step % unit_groups * 4u + 2u * i;
    stage[thread % workgroup_rows * line_stride + side + thread / workgroup_rows * 2u + i] =
        uvec4(quad_halves(unit, quad, gain), quad_halves(unit, quad + 1u, gain));
  }
  [[unroll]] for (uint i = 0u; i < thread_runs; ++i) {
    const Run run = run_of(i);
    if (input_runs % threads != 0u && run.vector >= batch_size) continue;
    const uint line = workgroup_rows + run.part * batch_size + run.vector;
    stage[line * line_stride + side + 2u * run.row_thread + run.second] = loaded_runs[step % steps_ahead * thread_runs + i];
  }
}

void multiply_step(uint step) {
  [[unroll]] for (uint group = 0u; group < row_threads; group += column_subgroups) {
    const uint first = step % sides * step_runs + 2u * (group + subgroup_column());
    Right weights[row_fragments];
    [[unroll]] for (uint r = 0u; r < row_fragments; ++r) {
      Right fragment;
      load_right(fragment, stage, (subgroup_row() + 16u * r) * line_stride + first, line_stride, by_columns);
      weights[r] = fragment;
    }
    [[unroll]] for (uint i = 0u; i < vector_fragments * input_parts; ++i) {
      const uint v = i / input_parts;
      const uint line = workgroup_rows + i % input_parts * batch_size + subgroup_vector() + 16u * v;
      Left vectors;
      load_left(vectors, stage, line * line_stride + first, line_stride);
      [[unroll]] for (uint r = 0u; r < row_fragments; ++r) {
        sums[v * row_fragments + r] = multiply_add(vectors, weights[r], sums[v * row_fragments + r]);
      }
    }
  }
}

Unit own_unit(Row row, uint first_unit, uint place) {
  const uint index = min(first_unit + gl_LocalInvocationID.x / workgroup_rows, unit_count() - 1u);
  return load_unit(row, args.column_begin / unit_columns + index, place);
}

void add_rows(Row row, float gain, Batch batch, uint first_place) {
  [[unroll]] for (uint step = 0u; step < steps_ahead; ++step) load_runs(batch, first_place, 0u, step);
  Unit unit = own_unit(row, 0u, 0u);
  stage_step(unit, 0u, gain);
  load_runs(batch, first_place, 0u, steps_ahead);
  for (uint first_unit = 0u; first_unit < unit_count(); first_unit += row_threads) {
    const Unit next = own_unit(row, first_unit + row_threads, 1u);
    [[unroll]] for (uint step = 1u; step <= unit_groups; ++step) {
      if (sides == 1u) subgroupBarrier(); else barrier();
      multiply_step(step - 1u);
      if (sides == 1u) subgroupBarrier();
      if (step == unit_groups) unit = moved_unit(next, 0u);
      stage_step(unit, step, gain);
      load_runs(batch, first_place, first_unit, step + steps_ahead);
    }
  }
}

// Stages every subgroup's sums for its `fragment`th 16 vectors, as a line for each vector.
void stage_sums(uint fragment) {
  [[unroll]] for (uint i = 0u; i < vector_fragments * row_fragments; ++i) {
    const uint start = gl_SubgroupID / row_subgroups * 16u * sum_stride + subgroup_row() / 4u + i % row_fragments * 4u;
    if (i / row_fragments == fragment) store_sums(sums[i], stage, start, sum_stride);
  }
}

const uint line_step = threads / task_rows;
const uint thread_lines = (16u * vector_subgroups + line_step - 1u) / line_step;
const uint lines_at_once = thread_lines < 16u ? thread_lines : 16u;

float staged_sum(uint line, uint row) {
  float sum = 0.0;
  [[unroll]] for (uint i = 0u; i < column_subgroups; ++i) {
    sum += uintBitsToFloat(stage[(i * 16u * vector_subgroups + line) * sum_stride + row / 4u][row % 4u]);
  }
  return sum;
}

// A thread finishes its own row of every so many lines. It loads what several need before it writes any.
// `row_scales` and `factors` are those of the row in the matrix and in its partner.
void finish_lines(Ending ending, Batch batch, uint first_place, uint fragment, uint first, vec2 row_scales, vec2 factors) {
  const uint row = gl_LocalInvocationID.x % task_rows;
  uint vectors[lines_at_once];
  vec2 finished[lines_at_once];
  Terms terms[lines_at_once];
  [[unroll]] for (uint i = 0u; i < lines_at_once; ++i) {
    const uint line = (first + i) * line_step + gl_LocalInvocationID.x / task_rows;
    const uint staged = min(line, 16u * vector_subgroups - 1u);
    vectors[i] = line / 16u * subgroup_vectors + 16u * fragment + line % 16u;
    const vec2 both = vec2(staged_sum(staged, row), partner >= fused_gate ? staged_sum(staged, task_rows + row) : 0.0);
    finished[i] = both * row_scales * vector_scales[first_place + min(vectors[i], batch.size - 1u)] * factors;
    terms[i] = load_terms(ending, output_vector(batch, vectors[i]));
  }
  [[unroll]] for (uint i = 0u; i < lines_at_once; ++i) {
    if (vectors[i] < batch.size) finish(ending, terms[i], output_vector(batch, vectors[i]), finished[i].x, finished[i].y);
  }
}

void main() {
  const Task task = locate_task(task_rows);
  if (task.is_empty) return;
  const uint first_place = workgroup_index() % batch_count() * batch_size;
  const uint row_index = task.first_row + gl_LocalInvocationID.x % task_rows;
  const bool decodes_other = partner >= fused_gate && gl_LocalInvocationID.x % workgroup_rows >= task_rows;
  const Row row = locate_row(decodes_other, min(row_index, task.end - 1u), args.row_units);
  const Row own = Row(false, row.first_code, row.first_scale);
  const Row other = Row(partner >= fused_gate, row.first_code, row.first_scale);
  const vec2 row_scales = vec2(row_scale(own) / row_gain(own), row_scale(other) / row_gain(other));
  const vec2 factors = vec2(row_factor(own), row_factor(other));
  const Ending ending = load_ending(task, row_index);

  [[unroll]] for (uint i = 0u; i < vector_fragments * row_fragments; ++i) sums[i] = Sums(0.0);
  add_rows(row, row_gain(row), task.batch, first_place);

  [[dont_unroll]] for (uint fragment = 0u; fragment < vector_fragments; ++fragment) {
    barrier();
    stage_sums(fragment);
    barrier();
    if (row_index < task.begin || row_index >= task.end) continue;
    [[dont_unroll]] for (uint first = 0u; first < thread_lines; first += lines_at_once) {
      finish_lines(ending, task.batch, first_place, fragment, first, row_scales, factors);
    }
  }
}
