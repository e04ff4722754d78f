#version 460
// A workgroup multiplies `group_rows` rows by `vectors` vectors, in F32 or, with INTEGER_DOT, in 8-bit parts.
//
// The threads of a row, its slices, take different units of it. Neighbouring threads take the same unit of
// neighbouring rows, so together they load consecutive bytes and read the same input from shared memory.
// The input passes through there a window at a time, in pieces of 16 columns, at most one from each thread.
// With a fused partner, half of the slices work on its matrix.
#ifdef INTEGER_DOT
#extension GL_EXT_spirv_intrinsics : require
#endif
#include "common.glsl"
#include "epilogue.glsl"
#define PAIRED
#include "planar.glsl"
#include "vectors.glsl"

CONSTANT(30) group_rows = 32u;
CONSTANT(31) slices = 4u;
CONSTANT(32) steps = 1u;  // The units that a thread takes from one window: 1 or 2.
CONSTANT(33) vectors = 1u;
CONSTANT(34) aligned_input = 0u;
CONSTANT(35) apply_field = 0u;  // Bit 0 for the product's input, bit 1 for its partner's.

const uint unit_pieces = 8u;
const uint max_vectors = 16u;
const uint window_pieces = slices * steps * unit_pieces * vectors;

float sums[max_vectors];

// The slot of a vector's piece in the window.
uint slot_of(uint window_unit, uint piece, uint vector) {
  return (window_unit * unit_pieces + piece) * vectors + vector;
}

// A piece is four quads under one scale. Where a whole unit has one, they can lie apart, so that
// neighbouring threads load neighbouring quads of the input.
bool interleaves() { return preload != 0u && min(scale_span, sub_scale_span) == unit_columns; }
uint quad_of(uint piece, uint i) { return interleaves() ? piece + i * unit_pieces : piece * 4u + i; }

#ifdef INTEGER_DOT
#include "pieces_dot.glsl"
#else
#include "pieces_f32.glsl"
#endif

uint side_slices() { return partner >= fused_gate ? slices / 2u : slices; }
uint side_pieces() { return side_slices() * steps * unit_pieces; }

// Where a quad of this thread's piece lies, in the window that starts at unit `window`.
uint staged_column(uint window, uint i) {
  const uint piece = gl_LocalInvocationID.x / vectors % side_pieces();
  return (window + piece / unit_pieces) * unit_columns + 4u * quad_of(piece % unit_pieces, i);
}

mat4 load_piece(uint window, uint first_vector) {
  const bool other = partner >= fused_gate && gl_LocalInvocationID.x / vectors >= side_pieces();
  const uint vector = min(first_vector + gl_LocalInvocationID.x % vectors, args.count - 1u);
  const uint start = other ? at(args.other_input_view, vector, 0u) : at(args.input_view, vector, 0u);
  mat4 piece;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    const uint column = staged_column(window, i);
    piece[i] = load_quad(other, start, args.columns, column, aligned_input != 0u);
    if ((apply_field & (other ? 2u : 1u)) != 0u) piece[i] *= column_field(other, min(column, args.columns.y - 1u) / 4u);
  }
  return piece;
}

mat4 within_range(mat4 piece, uint window) {
  [[unroll]] for (uint i = 0u; i < 4u; ++i) piece[i] = zeroed_outside(piece[i], args.columns, staged_column(window, i));
  return piece;
}

void add_unit(const Unit unit, uint index, uint window_unit) {
  if (preload != 0u) {
    // Past the last unit the input is zero. Under a condition, compilers would put off the loads until here.
    [[unroll]] for (uint piece = 0u; piece < unit_pieces; ++piece) add_piece(unit, window_unit, piece);
  } else if (index * unit_columns < args.columns.y) {
    const uint pieces = min(unit_pieces, divide_up(args.columns.y - index * unit_columns, 16u));
    for (uint piece = 0u; piece < pieces; ++piece) add_piece(unit, window_unit, piece);
  }
}

void add_row(Row row, uint slice, uint first_vector) {
  const uint end_unit = divide_up(args.columns.y, unit_columns);
  const bool stages = window_pieces == group_rows * slices || gl_LocalInvocationID.x < window_pieces;
  uint window = args.columns.x / unit_columns;
  do {
    // Both loads start before anything waits. The input is needed first, so it goes first.
    mat4 piece = mat4(0.0);
    if (stages) piece = load_piece(window, first_vector);
    const uint own = window + slice % side_slices() * steps;
    const Unit first = load_unit(row, min(own, end_unit - 1u), 0u);
    if (stages) stage_piece(gl_LocalInvocationID.x, within_range(piece, window));
    barrier();
    const Unit second = steps == 2u ? load_unit(row, min(own + 1u, end_unit - 1u), 1u) : first;
    add_unit(first, own, slice * steps);
    if (steps == 2u) add_unit(second, own + 1u, slice * steps + 1u);
    barrier();
    window += side_slices() * steps;
  } while (window < end_unit);
}

// Leaves the sums in shared memory, four vectors to an element.
void share_sums(float scale) {
  [[unroll]] for (uint v = 0u; v < vectors; v += 4u) {
    const vec4 four = vec4(sums[v], sums[v + 1u], sums[v + 2u], sums[v + 3u]);
    stage[v / 4u * gl_WorkGroupSize.x + gl_LocalInvocationID.x] = floatBitsToUint(four * scale);
  }
  barrier();
}

float side_sum(uint side, uint group_row, uint vector) {
  const uint first = vector / 4u * gl_WorkGroupSize.x + side * side_slices() * group_rows + group_row;
  float sum = 0.0;
  [[unroll]] for (uint i = 0u; i < side_slices(); ++i) {
    sum += uintBitsToFloat(stage[first + i * group_rows][vector % min(vectors, 4u)]);
  }
  return sum;
}

void main() {
  // Groups that read the same rows run side by side, so that the cache serves all but one.
  const uint vector_groups = divide_up(args.count, vectors);
  const uint first_vector = group_index() % vector_groups * vectors;
  const uint first_row = (args.rows.x / group_rows + group_index() / vector_groups) * group_rows;
  if (first_row >= args.rows.y) return;

  const uint group_row = gl_LocalInvocationID.x % group_rows;
  const uint slice = gl_LocalInvocationID.x / group_rows;
  const uint row_index = first_row + group_row;
  const bool other = partner >= fused_gate && slice >= side_slices();
  const Row row = locate_row(other, min(row_index, args.rows.y - 1u), args.row_units);
  const float scale = scale_type == type_none ? row_scale(row) : 1.0;
  const Ending ending = load_ending(row_index);

  [[unroll]] for (uint v = 0u; v < max_vectors; ++v) sums[v] = 0.0;
  stage_tables();
  add_row(row, slice, first_vector);
  share_sums(scale);

  if (row_index < args.rows.x || row_index >= args.rows.y) return;
  for (uint v = slice; v < vectors && first_vector + v < args.count; v += slices) {
    const float other_sum = partner >= fused_gate ? side_sum(1u, group_row, v) : 0.0;
    finish(ending, first_vector + v, side_sum(0u, group_row, v), other_sum);
  }
}
