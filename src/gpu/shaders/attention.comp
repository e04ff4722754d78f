#version 460
// Attention in F32, over `tile_keys` positions at a time.
//
// First the threads share out the keys and their pieces, and score them against every row. Then each takes one piece
// of one row, and adds up the values at every so many positions under an online softmax of its own. At the end, those
// that have the same piece merge their sums.
#include "common.glsl"
#include "paths.glsl"

const uint max_rows = 8u;

shared vec4 staged_queries[256];
shared float partial_sums[2048];  // Each thread's part of a score for each row, and at the end its piece.
shared float scores[512];         // And at the end each thread's peak and total.
shared uint tile_slots[256];

void stage_queries(Task task) {
  const uint i = gl_LocalInvocationID.x;
  if (i >= workgroup_rows * pieces) return;
  const Piece piece = query_piece(task, i / pieces, i % pieces);
  staged_queries[2u * i] = piece.low;
  staged_queries[2u * i + 1u] = piece.high;
}

void score_tile(Task task, uint first) {
  const uint thread = gl_LocalInvocationID.x, threads = gl_WorkGroupSize.x, key_threads = threads / tile_keys;
  const uint slot = slot_at(task, first + thread / key_threads);
  float sums[max_rows];
  [[unroll]] for (uint row = 0u; row < max_rows; ++row) sums[row] = 0.0;
  [[unroll]] for (uint i = 0u; i < pieces; i += key_threads) {
    const uint piece = i + thread % key_threads;
    if (pieces % key_threads != 0u && piece >= pieces) continue;
    const Piece key = cached_piece(task, in_keys, slot, piece);
    [[unroll]] for (uint row = 0u; row < workgroup_rows; ++row) {
      const uint at = 2u * (row * pieces + piece);
      sums[row] += dot(key.low, staged_queries[at]) + dot(key.high, staged_queries[at + 1u]);
    }
  }
  [[unroll]] for (uint row = 0u; row < workgroup_rows; ++row) partial_sums[row * threads + thread] = sums[row];
  barrier();  // The last tile's values have been added too.
  if (thread % key_threads == 0u) tile_slots[thread / key_threads] = slot;
  for (uint row = thread % key_threads; row < workgroup_rows; row += key_threads) {
    const uint key = thread / key_threads;
    float score = 0.0;
    [[unroll]] for (uint i = 0u; i < key_threads; ++i) score += partial_sums[row * threads + key * key_threads + i];
    const bool seen = (seen_bits(task, row_paths[row], first + key) & 1u) != 0u;
    scores[row * tile_keys + key] = seen ? score * args.scale : minus_infinity();
  }
  barrier();
}

float peak, total;
Piece sum;

// How many threads have the same piece of the same row.
uint lanes() { return min(gl_WorkGroupSize.x / (workgroup_rows * pieces), tile_keys); }

void add_values(Task task, uint row, uint piece, uint lane) {
  const float old_peak = peak;
  [[unroll]] for (uint i = 0u; i < tile_keys; i += lanes()) {
    peak = max(peak, scores[row * tile_keys + min(i + lane, tile_keys - 1u)]);
  }
  const float shrink = exp(old_peak - peak);
  total *= shrink;
  sum = Piece(sum.low * shrink, sum.high * shrink);
  [[unroll]] for (uint i = 0u; i < tile_keys; i += lanes()) {
    const uint key = i + lane;
    if (tile_keys % lanes() != 0u && key >= tile_keys) continue;
    const Piece value = cached_piece(task, in_values, tile_slots[key], piece);
    const float weight = exp(scores[row * tile_keys + key] - peak);
    total += weight;
    sum = Piece(sum.low + value.low * weight, sum.high + value.high * weight);
  }
}

void merge_lanes(Task task) {
  const uint thread = gl_LocalInvocationID.x, lane_threads = workgroup_rows * pieces;
  barrier();
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    partial_sums[8u * thread + i] = sum.low[i];
    partial_sums[8u * thread + 4u + i] = sum.high[i];
  }
  scores[2u * thread] = peak;
  scores[2u * thread + 1u] = total;
  barrier();
  for (uint i = thread; i < workgroup_rows * head_width; i += gl_WorkGroupSize.x) {
    const uint row = i / head_width, column = i % head_width, owner = row * pieces + column / 8u;
    float row_peak = lowest_float, row_total = 0.0, row_sum = 0.0;
    [[unroll]] for (uint lane = 0u; lane < lanes(); ++lane) row_peak = max(row_peak, scores[2u * (lane * lane_threads + owner)]);
    [[unroll]] for (uint lane = 0u; lane < lanes(); ++lane) {
      const uint other = lane * lane_threads + owner;
      const float shrink = exp(scores[2u * other] - row_peak);
      row_total += scores[2u * other + 1u] * shrink;
      row_sum += partial_sums[8u * other + column % 8u] * shrink;
    }
    write_column(output_start(task, row), column, row_sum, row_peak, row_total);
  }
}

void main() {
  Task task = locate_rows();
  if (!has_row(task, 0u)) return;
  stage_paths(task);
  stage_queries(task);
  barrier();
  locate_positions(task);

  peak = lowest_float;
  total = 0.0;
  sum = Piece(vec4(0.0), vec4(0.0));
  const uint thread = gl_LocalInvocationID.x, lane = thread / (workgroup_rows * pieces);
  for (uint first = next_seen(task, task.begin); first < task.end; first = next_seen(task, first + tile_keys)) {
    score_tile(task, first);
    if (lane < lanes()) add_values(task, thread / pieces % workgroup_rows, thread % pieces, lane);
  }
  merge_lanes(task);
}
