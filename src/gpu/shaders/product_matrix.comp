#version 460
// Products on cooperative matrices, through the KHR extension or, with NV_MATRICES, its forerunner.
//
// A subgroup of 32 takes a tile of 32 rows, a row per thread, and `vector_tiles` times 16 vectors. It turns 32
// columns at a time into F16 in a slab of shared memory of its own, so only the final sums need a barrier for
// the whole workgroup. That holds `group_tiles` tiles, each split by units among `slices` subgroups.
// The vectors are the left operand, which loads from device memory in whole words through either extension.
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#ifdef NV_MATRICES
#extension GL_NV_cooperative_matrix : require
#define Weights fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define Vectors fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define Sums fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>
#define load_fragment coopMatLoadNV
#define store_fragment coopMatStoreNV
#define multiply_add coopMatMulAddNV
const bool by_rows = false, by_columns = true;
#else
#extension GL_KHR_cooperative_matrix : require
#define Weights coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define Vectors coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define load_fragment coopMatLoad
#define store_fragment coopMatStore
#define multiply_add coopMatMulAdd
const int by_rows = gl_CooperativeMatrixLayoutRowMajor, by_columns = gl_CooperativeMatrixLayoutColumnMajor;
#endif
#include "common.glsl"
#include "epilogue.glsl"
#include "halves.glsl"
#include "planar.glsl"

CONSTANT(30) group_tiles = 1u;
CONSTANT(31) slices = 1u;
CONSTANT(32) vector_tiles = 1u;
CONSTANT(33) parts = 1u;

layout(std430, binding = INPUTS_BINDING) readonly buffer Halves { uvec4 halves[]; };
layout(std430, binding = INPUTS_BINDING + 1) readonly buffer VectorScales { float vector_scales[]; };

// The odd strides keep neighbouring rows in different banks.
const uint weight_stride = 5u;
const uint sum_stride = 9u;
const uint slab_size = tile_rows * weight_stride;

shared uvec4 slabs[group_tiles * slices * slab_size];

Sums sums[2][vector_tiles];

vec4 gained_weights(const Unit unit, uint quad, float gain) {
  const vec4 unscaled = quad_unscaled(unit, quad);
  if (scale_type == type_none && number_type == type_none) return unscaled;
  const vec4 weights = unscaled * (quad_scale(unit, quad) * gain);
  return minimum_type == type_none ? weights : weights + quad_minimum(unit, quad) * gain;
}

// Those of 32 columns: two for each tile and part.
const uint chunk_fragments = 2u * vector_tiles * parts;
Vectors fragments[chunk_fragments];

void load_fragments(uint first_vector_tile, uint first_column_tile, uint column_tiles) {
  [[unroll]] for (uint i = 0u; i < chunk_fragments; ++i) {
    const uint start = fragment_start(first_vector_tile + i / parts % vector_tiles,
                                      first_column_tile + i / parts / vector_tiles, column_tiles, i % parts, parts);
    Vectors fragment;
    load_fragment(fragment, halves, start, 2u, by_rows);
    fragments[i] = fragment;
  }
}

void add_chunk(const Unit unit, uint chunk, float gain) {
  const uint slab = gl_SubgroupID * slab_size;
  [[unroll]] for (uint run = 0u; run < 4u; ++run) {
    const uint quad = chunk * 8u + run * 2u;
    slabs[slab + gl_SubgroupInvocationID * weight_stride + run] =
        pack_halves(gained_weights(unit, quad, gain), gained_weights(unit, quad + 1u, gain));
  }
  subgroupBarrier();
  [[unroll]] for (uint k = 0u; k < 2u; ++k) {
    Weights upper, lower;
    load_fragment(upper, slabs, slab + 2u * k, weight_stride, by_columns);
    load_fragment(lower, slabs, slab + 2u * k + 16u * weight_stride, weight_stride, by_columns);
    [[unroll]] for (uint i = 0u; i < vector_tiles * parts; ++i) {
      const Vectors x = fragments[k * vector_tiles * parts + i];
      sums[0][i / parts] = multiply_add(x, upper, sums[0][i / parts]);
      sums[1][i / parts] = multiply_add(x, lower, sums[1][i / parts]);
    }
  }
  subgroupBarrier();
}

// Adds up the slices' sums for 16 vectors, which lie in the slabs, and finishes this thread's row of them.
void finish_tile(Ending ending, uint first_vector, float scale) {
  const uint lane = gl_SubgroupInvocationID;
  const uint first_slab = gl_SubgroupID / slices * slices;
  for (uint v = gl_SubgroupID % slices; v < 16u && first_vector + v < args.count; v += slices) {
    float sum = 0.0;
    [[unroll]] for (uint i = 0u; i < slices; ++i) {
      sum += uintBitsToFloat(slabs[(first_slab + i) * slab_size + v * sum_stride + lane / 4u][lane % 4u]);
    }
    finish(ending, first_vector + v, sum * scale * vector_scales[first_vector + v], 0.0);
  }
}

void main() {
  const uint vector_groups = divide_up(args.count, 16u * vector_tiles);
  const uint first_vector_tile = group_index() % vector_groups * vector_tiles;
  const uint first_tile = args.rows.x / tile_rows + group_index() / vector_groups * group_tiles;
  if (first_tile * tile_rows >= args.rows.y) return;

  const uint row_index = (first_tile + gl_SubgroupID / slices) * tile_rows + gl_SubgroupInvocationID;
  const Row row = locate_row(false, min(row_index, args.rows.y - 1u), args.row_units);
  const float gain = row_gain(row);
  const float scale = row_scale(row) / gain;
  const Ending ending = load_ending(row_index);

  [[unroll]] for (uint tile = 0u; tile < vector_tiles; ++tile) {
    sums[0][tile] = Sums(0.0);
    sums[1][tile] = Sums(0.0);
  }
  const uint first_unit = args.columns.x / unit_columns;
  const uint units = divide_up(args.columns.y, unit_columns) - first_unit;
  for (uint index = gl_SubgroupID % slices; index < units; index += slices) {
    const Unit unit = load_unit(row, first_unit + index, 0u);
    [[unroll]] for (uint chunk = 0u; chunk < 4u; ++chunk) {
      load_fragments(first_vector_tile, index * 8u + chunk * 2u, units * 8u);
      add_chunk(unit, chunk, gain);
    }
  }

  [[unroll]] for (uint tile = 0u; tile < vector_tiles; ++tile) {
    store_fragment(sums[0][tile], slabs, gl_SubgroupID * slab_size, sum_stride, by_rows);
    store_fragment(sums[1][tile], slabs, gl_SubgroupID * slab_size + 4u, sum_stride, by_rows);
    barrier();
    if (row_index >= args.rows.x && row_index < args.rows.y) {
      finish_tile(ending, (first_vector_tile + tile) * 16u, scale);
    }
    barrier();
  }
}
