#version 460
// Attention on cooperative matrices, for heads of a multiple of 16 values.
//
// The workgroup stages 32 keys and values at a time as F16. Each subgroup has 16 rows, whose queries and sums stay in
// its matrices. Which thread holds which element of those is unknown, so scores pass through shared memory, where two
// threads take each row, and so do the factors by which the online softmax shrinks the sums.
#include "matrices.glsl"
#include "common.glsl"
#include "halves.glsl"
#include "paths.glsl"

const uint fragments = (head_width + 15u) / 16u;
// The odd strides keep neighbouring rows in different banks.
const uint head_stride = pieces + 1u, score_stride = 9u, weight_stride = 5u;
const uint threads = 2u * workgroup_rows;
const uint thread_pieces = (32u * pieces + threads - 1u) / threads;

shared uvec4 heads[64u * head_stride];  // The keys and then the values. At first, the queries.
shared uvec4 scores[workgroup_rows * score_stride];
shared uvec4 weights[workgroup_rows * weight_stride];
shared uint tile_slots[2][32];

Left own_queries[fragments];
Sums sums[fragments];
float peak, total;
Stored next_keys[thread_pieces], next_values[thread_pieces];

uvec4 halves_of(Piece piece) { return pack_halves(nearest_halves(piece.low), nearest_halves(piece.high)); }

uvec4 halves_of(Stored stored) { return half_cache != 0u ? stored.low : halves_of(piece_of(stored)); }

uint own_slot(Task task, uint first) { return gl_LocalInvocationID.x < 32u ? slot_at(task, first + gl_LocalInvocationID.x) : 0u; }

void stage_slot(uint slot, uint side) {
  if (gl_LocalInvocationID.x < 32u) tile_slots[side][gl_LocalInvocationID.x] = slot;
}

void load_tile(Task task, uint side) {
  [[unroll]] for (uint i = 0u; i < thread_pieces; ++i) {
    const uint index = min(i * threads + gl_LocalInvocationID.x, 32u * pieces - 1u);
    next_keys[i] = load_stored(task, in_keys, tile_slots[side][index / pieces], index % pieces);
    next_values[i] = load_stored(task, in_values, tile_slots[side][index / pieces], index % pieces);
  }
}

void stage_tile(uint side) {
  [[unroll]] for (uint i = 0u; i < thread_pieces; ++i) {
    const uint index = i * threads + gl_LocalInvocationID.x;
    if (32u * pieces % threads != 0u && index >= 32u * pieces) continue;
    const uint slot = tile_slots[side][index / pieces];
    heads[index / pieces * head_stride + index % pieces] = halves_of(checked(next_keys[i], in_keys, slot));
    heads[(32u + index / pieces) * head_stride + index % pieces] = halves_of(checked(next_values[i], in_values, slot));
  }
}

void score_tile() {
  [[unroll]] for (uint part = 0u; part < 2u; ++part) {
    Sums products = Sums(0.0);
    [[unroll]] for (uint i = 0u; i < fragments; ++i) {
      Right tile;
      load_right(tile, heads, 16u * part * head_stride + 2u * i, head_stride, by_columns);
      products = multiply_add(own_queries[i], tile, products);
    }
    store_sums(products, scores, 16u * gl_SubgroupID * score_stride + 4u * part, score_stride);
  }
  subgroupBarrier();
}

// Turns this thread's half of a row of scores into weights, and leaves the row's factor in their place.
void weigh(Task task, uint first, uint row, uint part) {
  const uint seen = seen_bits(task, row_paths[row], first) >> 16u * part;
  vec4 own[4];
  float tile_peak = peak;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    own[i] = uintBitsToFloat(scores[row * score_stride + 4u * part + i]);
    [[unroll]] for (uint j = 0u; j < 4u; ++j) {
      own[i][j] = (seen >> 4u * i + j & 1u) != 0u ? own[i][j] * args.scale : minus_infinity();
      tile_peak = max(tile_peak, own[i][j]);
    }
  }
  tile_peak = max(tile_peak, subgroupShuffleXor(tile_peak, 1u));
  const float shrink = exp(peak - tile_peak);
  peak = tile_peak;
  total *= shrink;
  [[unroll]] for (uint i = 0u; i < 4u; ++i) {
    // The gain keeps small weights from being subnormal, and cancels against the total.
    own[i] = exp(own[i] - peak) * 16384.0;
    if (rounds_weights != 0u) own[i] = nearest_halves(own[i]);
    total += dot(own[i], vec4(1.0));
  }
  subgroupBarrier();
  [[unroll]] for (uint i = 0u; i < 2u; ++i) {
    weights[row * weight_stride + 2u * part + i] = pack_halves(own[2u * i], own[2u * i + 1u]);
    scores[row * score_stride + 2u * part + i] = uvec4(floatBitsToUint(shrink));
  }
  subgroupBarrier();
}

void add_values() {
  Sums shrinks;
  load_sums(shrinks, scores, 16u * gl_SubgroupID * score_stride, score_stride);
  [[unroll]] for (uint i = 0u; i < fragments; ++i) sums[i] = multiply_elements(sums[i], shrinks);
  [[unroll]] for (uint part = 0u; part < 2u; ++part) {
    Left own_weights;
    load_left(own_weights, weights, 16u * gl_SubgroupID * weight_stride + 2u * part, weight_stride);
    [[unroll]] for (uint i = 0u; i < fragments; ++i) {
      Right tile;
      load_right(tile, heads, (32u + 16u * part) * head_stride + 2u * i, head_stride, by_rows);
      sums[i] = multiply_add(own_weights, tile, sums[i]);
    }
  }
}

// Two fragments at a time, so that a subgroup writes 32 neighbouring values.
void write_rows(Task task, uint row) {
  const uint first_row = 16u * gl_SubgroupID, lane = gl_SubgroupInvocationID;
  total += subgroupShuffleXor(total, 1u);
  weights[row * weight_stride + lane % 2u] = uvec4(floatBitsToUint(peak), floatBitsToUint(total), output_start(task, row), 0u);
  [[unroll]] for (uint i = 0u; i < fragments; i += 2u) {
    subgroupBarrier();
    store_sums(sums[i], scores, first_row * score_stride, score_stride);
    store_sums(sums[min(i + 1u, fragments - 1u)], scores, first_row * score_stride + 4u, score_stride);
    subgroupBarrier();
    for (uint each = first_row; each < first_row + 16u && 16u * i + lane < head_width; ++each) {
      const uvec4 state = weights[each * weight_stride];
      const float sum = uintBitsToFloat(scores[each * score_stride + lane / 4u][lane % 4u]);
      write_column(state.z, 16u * i + lane, sum, uintBitsToFloat(state.x), uintBitsToFloat(state.y));
    }
  }
}

void main() {
  Task task = locate_rows();
  if (!has_row(task, 0u)) return;
  stage_paths(task);
  [[unroll]] for (uint i = 0u; i < pieces / 2u; ++i) {
    const uint index = i * threads + gl_LocalInvocationID.x;
    heads[index / pieces * head_stride + index % pieces] = halves_of(query_piece(task, index / pieces, index % pieces));
  }
  barrier();
  locate_positions(task);
  [[unroll]] for (uint i = 0u; i < fragments; ++i) {
    Left fragment;
    load_left(fragment, heads, 16u * gl_SubgroupID * head_stride + 2u * i, head_stride);
    own_queries[i] = fragment;
    sums[i] = Sums(0.0);
  }
  peak = lowest_float;
  total = 0.0;

  const uint row = 16u * gl_SubgroupID + gl_SubgroupInvocationID / 2u;
  uint first = next_seen(task, task.begin), next = next_seen(task, first + 32u);
  uint slot = own_slot(task, next);
  stage_slot(own_slot(task, first), 0u);
  barrier();
  load_tile(task, 0u);
  // While a tile is multiplied, the next is on its way, and so are the slots of the one after.
  for (uint side = 0u; first < task.end; side ^= 1u) {
    stage_slot(slot, side ^ 1u);
    stage_tile(side);
    barrier();
    load_tile(task, side ^ 1u);
    const uint later = next_seen(task, next + 32u);
    slot = own_slot(task, later);
    score_tile();
    weigh(task, first, row, gl_SubgroupInvocationID % 2u);
    add_values();
    barrier();
    first = next;
    next = later;
  }
  write_rows(task, row);
}
