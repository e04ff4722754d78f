#include <algorithm>

#include "base/arithmetic.hpp"
#include "gpu/attention_plan.hpp"
#include "gpu/operations.hpp"

namespace llmcore::gpu {
namespace {

constexpr std::size_t head_threads = 64;
constexpr std::size_t merging_threads = 128;

Binding bind_cache(const Encoder& encoder, const Vectors& vectors, const KeyValueCache& cache,
                   const Heads& heads, Access access) {
  return encoder.bind(vectors, cache.slots, slot_elements(heads, cache.type), access);
}

/// Whether every head is whole pieces, which start at multiples of 16 bytes.
bool has_aligned_heads(const Attention& op) {
  std::size_t elements = 0;
  for (const Vectors vectors : {op.queries, op.cache.keys, op.cache.values})
    elements |= vectors.start | vectors.stride;
  return elements % 4 == 0 && op.heads.width % 8 == 0;
}

}  // namespace

void encode(Encoder& encoder, const AttentionInputs& op) {
  const Vectors queries = op.query_gain || op.rope.pairs > 0 ? Vectors(op.queries) : Vectors();
  const std::size_t query_heads = queries ? op.heads.queries : 0;
  const std::size_t key_heads = op.keys ? op.heads.keys : 0;
  const std::size_t width = op.heads.width;
  const std::size_t work = value_work * (query_heads + 2 * key_heads) * width;
  if (work == 0) return;
  const std::size_t step =
      encoder.most_vectors({queries.stride, op.keys.stride(), op.values.stride(), 1}, work);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    encoder.dispatch(
        "attention_inputs",
        {.threads = head_threads, .head_width = width, .half_cache = op.cache.type == CacheType::f16},
        {encoder.bind(queries.from(first), count, query_heads * width, Access::write),
         bind_cache(encoder, op.cache.keys, op.cache, op.heads, Access::write),
         bind_cache(encoder, op.cache.values, op.cache, op.heads, Access::write),
         encoder.bind(Vectors(op.keys).from(first), count, key_heads * width, Access::read),
         encoder.bind(Vectors(op.values).from(first), count, key_heads * width, Access::read),
         encoder.read_run(op.query_gain, 0, width), encoder.read_run(op.key_gain, 0, width),
         encoder.read_run(op.rope.frequencies, 0, 2 * op.rope.pairs),
         encoder.read_run(op.rope.pairs > 0 ? Vectors(op.rope.positions) : Vectors(), first, count),
         encoder.read_run(op.slots, first, count)},
        shader::AttentionInputArguments{count, query_heads, key_heads, op.rope.pairs,
                                        op.rope.pairing == RopePairing::halves, op.cache.slots, op.epsilon},
        {count * (query_heads + key_heads), count * work});
  });
}

void encode(Encoder& encoder, const Attention& op) {
  const AttentionPlan plan = plan_attention(encoder.capabilities(), op);
  encoder.require_loop_turns(plan.loop_turns, "attention", op.max_length);
  const Constants constants{.threads = plan.threads,
                            .workgroup_rows = plan.workgroup_rows,
                            .aligned_input = has_aligned_heads(op),
                            .rounds_weights = plan.matrices && !encoder.capabilities().packs_nearest_halves,
                            .head_width = op.heads.width,
                            .half_cache = op.cache.type == CacheType::f16,
                            .tile_keys = plan.tile_keys,
                            .splits = plan.splits};
  const std::size_t group = op.heads.queries / op.heads.keys;
  const std::size_t width = op.heads.queries * op.heads.width;
  const std::size_t entries = op.slots ? std::min<std::size_t>(op.slots.size(), INT32_MAX) : op.cache.slots;
  const bool merges = plan.splits > 1;
  const std::size_t result_width =
      merges ? op.heads.queries * plan.splits * (shader::split_header + op.heads.width) : width;
  const std::size_t work = (plan.matrices ? 4 : value_work) * width * std::min(op.max_length, 2 * entries);
  const std::size_t step =
      encoder.most_vectors({op.queries.stride(), op.output.stride(), op.paths.stride(), result_width}, work);

  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    const Vectors output = Vectors(op.output).from(first);
    const Vectors results =
        merges ? Vectors(encoder.scratch(Encoder::Scratch::splits, 4 * count * result_width), result_width)
               : output;
    encoder.dispatch(
        plan.matrices ? "attention_matrix" : "attention", constants,
        {encoder.bind(results, count, result_width, Access::write),
         encoder.bind(Vectors(op.queries).from(first), count, width, Access::read),
         bind_cache(encoder, op.cache.keys, op.cache, op.heads, Access::read),
         bind_cache(encoder, op.cache.values, op.cache, op.heads, Access::read),
         encoder.read_run(op.slots, 0, entries),
         encoder.bind(Vectors(op.paths).from(first), count, 3, Access::read)},
        shader::AttentionArguments{count, op.heads.keys, group, entries, op.cache.slots, op.max_length,
                                   op.scale},
        {op.heads.keys * plan.splits * divide_up(count * group, plan.workgroup_rows), count * work});
    if (!merges) return;
    encoder.dispatch("merge_attention",
                     {.threads = merging_threads, .head_width = op.heads.width, .splits = plan.splits},
                     {encoder.bind(output, count, width, Access::write),
                      encoder.bind(results, count, result_width, Access::read)},
                     shader::VectorArguments{count, width},
                     {divide_up(count * width, merging_threads), value_work * count * result_width});
  });
}

}  // namespace llmcore::gpu
