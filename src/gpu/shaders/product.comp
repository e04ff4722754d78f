#version 460
// A workgroup multiplies `workgroup_rows` rows by a batch, in F32 or, with INTEGER_DOT, in 8-bit parts.
//
// The `row_threads` of a row take different units of it. Neighbouring threads take the same unit of neighbouring
// rows, so together they load consecutive bytes and read the same input from shared memory. The input is staged
// there `thread_units` at a time for each of a row's threads, in groups of 16 columns, at most one from each thread.
// With a fused partner, half of a row's threads work on its matrix.
//
// With `sorts_input`, whole rows of a matrix with sorted columns are staged at once, for one vector. The input is loaded
// in its own order, and sorted in shared memory: gathering it from the buffer takes several times as long.
#ifdef INTEGER_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif
#include "common.glsl"
#include "epilogue.glsl"
#define PAIRED
#include "planar.glsl"
#include "vectors.glsl"

const uint max_batch_size = 16u;
const uint staged_groups = row_threads * thread_units * unit_groups * batch_size;

float sums[max_batch_size];

// Where a group of a vector is staged.
uint slot_of(uint staged_unit, uint group, uint vector) {
  return (staged_unit * unit_groups + group) * batch_size + vector;
}

// A group's four quads have to share the weights' scale too. Where a whole unit has one, they can lie apart, so that
// neighbouring threads load neighbouring quads of the input.
bool interleaves() { return preload != 0u && min(columns_of(scale_run), columns_of(sub_scale_run)) == unit_columns; }
uint quad_of(uint group, uint i) { return interleaves() ? group + i * unit_groups : group * 4u + i; }

#ifdef INTEGER_DOT
#include "product_dot.glsl"
#else
#include "product_f32.glsl"
#endif

uint side_threads() { return partner >= fused_gate ? row_threads / 2u : row_threads; }
uint side_groups() { return side_threads() * thread_units * unit_groups; }
bool stages_partner() { return partner >= fused_gate && gl_LocalInvocationID.x / batch_size >= side_groups(); }

// Where a quad of the group that this thread stages lies, if staging starts at `first_unit`.
uint staged_column(uint first_unit, uint i) {
  const uint group = gl_LocalInvocationID.x / batch_size % side_groups();
  return (first_unit + group / unit_groups) * unit_columns + 4u * quad_of(group % unit_groups, i);
}

// The columns of the planar form that are multiplied. Sorting spreads those of the product over all of them.
uint first_column() { return sorts_input != 0u ? 0u : args.column_begin; }
uint end_column() { return sorts_input != 0u ? (args.row_units + padding_units) * unit_columns : args.column_end; }

struct Group {
  mat4 values, factors;
  uvec4 places[4];
};

Group load_group(uint first_unit, uint start) {
  const bool other = stages_partner();
  Group group;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint column = staged_column(first_unit, i);
    group.places[i] = sorts_input != 0u ? column_places(min(column, end_column() - 1u) / 4u) : uvec4(0u);
    group.values[i] = load_quad(other && normalizes == 0u, start, column);
    group.factors[i] = normalizes != 0u ? norm_gains(column) : vec4(1.0);
    if ((scaled_inputs & (other ? 2u : 1u)) != 0u) {
      group.factors[i] *= column_scales(other, min(column, args.column_end - 1u) / 4u);
    }
  }
  return group;
}

// Returns the sum of the squares that its values had.
float apply_factors(inout Group group, uint first_unit) {
  float squares = 0.0;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint column = staged_column(first_unit, i);
    if (column < args.column_end) squares += dot(group.values[i], group.values[i]);
    group.values[i] = zeroed_outside(group.values[i] * group.factors[i], column);
  }
  return squares;
}

// Every thread calls. Past the last unit there are no places, and a group keeps its zeros.
void sort_group(inout Group group, bool stages) {
  const bool sorts = stages && staged_column(0u, 0u) < end_column();
  if (sorts) {
    [[unroll]] for (uint i = 0u; i < 4u; ++i) scatter_quad(group.places[i], group.values[i]);
  }
  barrier();
  if (sorts) {
    [[unroll]] for (uint i = 0u; i < 4u; ++i) group.values[i] = sorted_quad(staged_column(0u, i));
  }
}

void add_unit(const Unit unit, uint index, uint staged_unit) {
  if (preload != 0u) {
    // Past the last unit the input is zero. Under a condition, compilers would put off the loads until here.
    [[unroll]] for (uint group = 0u; group < unit_groups; ++group) add_group(unit, staged_unit, group);
  } else if (index * unit_columns < end_column()) {
    const uint groups = min(unit_groups, divide_up(end_column() - index * unit_columns, group_columns));
    for (uint group = 0u; group < groups; ++group) add_group(unit, staged_unit, group);
  }
}

void add_row(Row row, uint row_thread, Batch batch) {
  const uint end_unit = divide_up(end_column(), unit_columns);
  const bool stages = staged_groups == workgroup_rows * row_threads || gl_LocalInvocationID.x < staged_groups;
  const uint vector = input_vector(batch, gl_LocalInvocationID.x % batch_size);
  const uint start = stages_partner() && normalizes == 0u ? INDEX(other_inputs, vector, 0u) : INDEX(inputs, vector, 0u);
  uint first_unit = first_column() / unit_columns;
  float squares = 0.0;
  do {
    // Both loads start before anything waits. The input is needed first, so it goes first.
    Group group = Group(mat4(0.0), mat4(0.0), uvec4[4](uvec4(0u), uvec4(0u), uvec4(0u), uvec4(0u)));
    if (stages) group = load_group(first_unit, start);
    const uint own = first_unit + row_thread % side_threads() * thread_units;
    const Unit first = load_unit(row, min(own, end_unit - 1u), 0u);
    if (stages) squares += apply_factors(group, first_unit);
    if (sorts_input != 0u) sort_group(group, stages);
    if (stages) stage_group(gl_LocalInvocationID.x, group.values);
    if (stages && normalizes != 0u) keep_squares(squares);
    barrier();
    const Unit second = thread_units == 2u ? load_unit(row, min(own + 1u, end_unit - 1u), 1u) : first;
    add_unit(first, own, row_thread * thread_units);
    if (thread_units == 2u) add_unit(second, own + 1u, row_thread * thread_units + 1u);
    barrier();
    first_unit += side_threads() * thread_units;
  } while (first_unit < end_unit);
  if (normalizes != 0u) add_squares();
}

// Leaves the sums in shared memory, four vectors to an element.
void share_sums(float scale, float factor) {
  [[unroll]] for (uint v = 0u; v < batch_size; v += 4u) {
    const vec4 four = vec4(sums[v], sums[v + 1u], sums[v + 2u], sums[v + 3u]);
    stage[v / 4u * gl_WorkGroupSize.x + gl_LocalInvocationID.x] = floatBitsToUint(four * scale * factor);
  }
  barrier();
}

float side_sum(uint side, uint workgroup_row, uint vector) {
  const uint first = vector / 4u * gl_WorkGroupSize.x + side * side_threads() * workgroup_rows + workgroup_row;
  float sum = 0.0;
  [[unroll]] for (uint i = 0u; i < side_threads(); ++i) {
    sum += uintBitsToFloat(stage[first + i * workgroup_rows][vector % min(batch_size, 4u)]);
  }
  return sum;
}

void main() {
  const Task task = locate_task(workgroup_rows);
  if (task.is_empty) return;

  const uint workgroup_row = gl_LocalInvocationID.x % workgroup_rows;
  const uint row_thread = gl_LocalInvocationID.x / workgroup_rows;
  const uint row_index = task.first_row + workgroup_row;
  const bool other = partner >= fused_gate && row_thread >= side_threads();
  const Row row = locate_row(other, min(row_index, task.end - 1u), args.row_units);
  const float scale = row_scale(row);
  const float factor = row_factor(row);
  const Ending ending = load_ending(task, row_index);
  Terms terms = Terms(0.0, 0.0, 0.0);
  if (row_thread < batch_size) terms = load_terms(ending, output_vector(task.batch, row_thread));

  [[unroll]] for (uint v = 0u; v < max_batch_size; ++v) sums[v] = 0.0;
  stage_tables();
  add_row(row, row_thread, task.batch);
  share_sums(scale, factor);

  if (row_index < task.begin || row_index >= task.end) return;
  for (uint v = row_thread; v < task.batch.size; v += row_threads) {
    if (batch_size > row_threads && v != row_thread) terms = load_terms(ending, output_vector(task.batch, v));
    const float norm = normalizes != 0u ? norm_factor(total_squares(v, side_threads() * thread_units)) : 1.0;
    const float other_sum = partner >= fused_gate ? side_sum(1u, workgroup_row, v) * norm : 0.0;
    finish(ending, terms, output_vector(task.batch, v), side_sum(0u, workgroup_row, v) * norm, other_sum);
  }
}
