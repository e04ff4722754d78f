#include "gpu/operations.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "gpu/products.hpp"
#include "gpu/weights.hpp"

namespace llmcore::gpu {
namespace {

/// Every device allows workgroups of this size.
constexpr std::size_t usual_threads = 128;
constexpr std::size_t attention_threads = 64;
/// Logits pass through scratch memory this many at a time.
constexpr std::size_t logits_at_once = std::size_t{1} << 23;

Binding read_run(const Encoder& encoder, const Vectors& run, std::size_t first, std::size_t length) {
  return encoder.bind(run.from(0, first), 1, length, Access::read);
}

Grid a_thread_each(std::size_t values) { return {divide_up(values, usual_threads), value_work * values}; }

/// The loops of a workgroup that walks a vector `walks` times, and reduces what its threads found.
std::size_t reduction_turns(std::size_t walks, std::size_t width, std::size_t threads) {
  return walks * divide_up(width, threads) + 2 * threads;
}

Constants lookup_constants(const GpuMatrix& matrix) {
  Constants constants = matrix.form().constants();
  constants.threads = usual_threads;
  constants.keeps_subnormals = true;
  return constants;
}

/// Decodes the rows that `ids` names, or else consecutive ones from `first_row`.
void gather(Encoder& encoder, const Matrix& matrix, const Vectors& ids, std::size_t first_row,
            std::size_t total, const Vectors& outputs, bool accumulate) {
  const auto& weights = compute::weights_of<GpuMatrix>(matrix);
  const std::size_t columns = matrix.columns();
  const std::size_t step = encoder.most_vectors({outputs.stride}, value_work * columns);
  for_each_chunk(total, step, [&](std::size_t first, std::size_t count) {
    const std::size_t row = first_row + first;
    for (const RowChunk& chunk : weights.row_chunks()) {
      if (!ids && (row >= chunk.rows.end || row + count <= chunk.rows.begin)) continue;
      encoder.dispatch("gather", lookup_constants(weights),
                       {encoder.bind(outputs.from(first), count, columns, Access::write),
                        read_run(encoder, ids, first, count), constant(chunk.codes), constant(chunk.scales)},
                       shader::GatherArguments{count, columns, row, accumulate, matrix.rows(),
                                               chunk.rows.begin, chunk.rows.end},
                       a_thread_each(count * columns));
    }
  });
}

void copy_rows(Encoder& encoder, const CopyRows& op, const Vectors& scales) {
  const Vectors inputs = op.input;
  const Vectors outputs = op.output;
  const std::size_t step = encoder.most_vectors({inputs.stride, outputs.stride}, value_work * op.width);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    const auto bind = [&](const Vectors& vectors, bool indexed, Access access) {
      return indexed ? encoder.bind_all(vectors, access)
                     : encoder.bind(vectors.from(first), count, op.width, access);
    };
    encoder.dispatch(
        "copy_rows",
        {.threads = usual_threads, .in_place = !op.from && !op.to && inputs.starts_with(outputs)},
        {bind(outputs, bool(op.to), Access::write), bind(inputs, bool(op.from), Access::read),
         read_run(encoder, op.from, first, count), read_run(encoder, op.to, first, count),
         read_run(encoder, scales, 0, op.width)},
        shader::VectorArguments{count, op.width}, a_thread_each(count * op.width));
  });
}

void softmax(Encoder& encoder, std::uint32_t result, const Vectors& inputs, const Vectors& outputs,
             std::size_t total, std::size_t width) {
  const std::size_t threads =
      encoder.capabilities().max_threads >= 2 * usual_threads ? 2 * usual_threads : usual_threads;
  encoder.require_loop_turns(reduction_turns(3, width, threads), "a softmax", width);
  const std::size_t step = encoder.most_vectors({inputs.stride, outputs.stride}, value_work * width);
  for_each_chunk(total, step, [&](std::size_t first, std::size_t count) {
    encoder.dispatch(
        "softmax", {.threads = threads, .in_place = inputs.starts_with(outputs), .softmax_result = result},
        {encoder.bind(outputs.from(first), count, result == shader::log_softmax ? width : 1, Access::write),
         encoder.bind(inputs.from(first), count, width, Access::read)},
        shader::VectorArguments{count, width}, {count, value_work * count * width});
  });
}

void require_ported(bool ported, std::string_view what) {
  if (!ported) fail(ErrorCode::unsupported, "a GPU cannot run {} yet", what);
}

}  // namespace

void encode(Encoder& encoder, const compute::Decode& op) {
  gather(encoder, op.matrix, {}, op.rows.begin, op.rows.size(), op.output, false);
}

void encode(Encoder& encoder, const compute::Gather& op) {
  gather(encoder, op.matrix, op.ids, 0, op.count, op.output, op.accumulate);
}

void encode(Encoder& encoder, const compute::Fold& op) {
  copy_rows(encoder, {op.input, op.copy.output, op.count, op.copy.reader.columns()},
            column_scales(op.copy.reader));
}

void encode(Encoder& encoder, const CopyRows& op) { copy_rows(encoder, op, {}); }

void encode(Encoder&, const Routing&) { require_ported(false, "routing"); }

void encode(Encoder&, const ExpertSum&) { require_ported(false, "a sum of experts"); }

void encode(Encoder& encoder, const AttentionInputs& op) {
  require_ported(
      op.keys && !op.query_gain && !op.key_gain && op.rope.pairs == 0 && op.cache.type == CacheType::f32,
      "RoPE, norms of heads or an F16 cache");
  const std::size_t width = op.heads.keys * op.heads.width;
  copy_rows(encoder, {op.keys, op.cache.keys, op.count, width, {}, op.count, op.slots, op.cache.slots}, {});
  copy_rows(encoder, {op.values, op.cache.values, op.count, width, {}, op.count, op.slots, op.cache.slots},
            {});
}

void encode(Encoder& encoder, const Norm& op) {
  require_ported(op.kind == NormKind::layer && op.bias && !op.folded_copies[0].reader, "this norm");
  const Vectors inputs = op.input;
  const Vectors outputs = op.output;
  encoder.require_loop_turns(reduction_turns(3, op.width, usual_threads), "a norm", op.width);
  const std::size_t step = encoder.most_vectors({inputs.stride, outputs.stride}, value_work * op.width);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    encoder.dispatch("layer_norm", {.threads = usual_threads, .in_place = inputs.starts_with(outputs)},
                     {encoder.bind(outputs.from(first), count, op.width, Access::write),
                      encoder.bind(inputs.from(first), count, op.width, Access::read),
                      read_run(encoder, op.gain, 0, op.width), read_run(encoder, op.bias, 0, op.width)},
                     shader::NormArguments{count, op.width, op.epsilon},
                     {count, value_work * count * op.width});
  });
}

void encode(Encoder& encoder, const Attention& op) {
  require_ported(op.heads.keys == op.heads.queries && op.cache.type == CacheType::f32 && op.slots,
                 "this attention");
  const std::size_t width = op.heads.queries * op.heads.width;
  const std::size_t walks = divide_up(op.heads.width, attention_threads);
  const std::size_t walk_turns =
      (divide_up(op.max_length, attention_threads) + 1) * (op.heads.width + 2 * attention_threads + 4);
  encoder.require_loop_turns(walks * walk_turns, "attention", op.max_length);
  const std::size_t work = value_work * walks * width * op.max_length;
  const std::size_t step =
      encoder.most_vectors({op.queries.stride(), op.output.stride(), op.paths.stride()}, work);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    encoder.dispatch(
        "attention", {.threads = attention_threads},
        {encoder.bind(Vectors(op.output).from(first), count, width, Access::write),
         encoder.bind(Vectors(op.queries).from(first), count, width, Access::read),
         encoder.bind_all(op.cache.keys, Access::read), encoder.bind_all(op.cache.values, Access::read),
         encoder.bind_all(op.slots, Access::read),
         encoder.bind(Vectors(op.paths).from(first), count, 3, Access::read)},
        shader::AttentionArguments{count, op.heads.queries, op.heads.width, op.scale},
        {count * op.heads.queries, count * work});
  });
}

void encode(Encoder& encoder, const LogSoftmax& op) {
  softmax(encoder, shader::log_softmax, op.input, op.output, op.count, op.width);
}

void encode(Encoder& encoder, const ReduceLogits& op) {
  const std::size_t width = op.head.rows();
  Vectors best_tokens = op.best_tokens;
  best_tokens.stride = 1;
  for_each_chunk(op.count, divide_up(logits_at_once, width), [&](std::size_t first, std::size_t count) {
    const Vectors logits(encoder.scratch(Encoder::Scratch::logits, 4 * count * width), width);
    encode_product(encoder, op.head, Vectors(op.input).from(first), logits, count, op.precision);
    if (op.log_normalizers)
      softmax(encoder, shader::log_normalizer, logits, Vectors(op.log_normalizers).from(first), count, width);
    if (best_tokens) softmax(encoder, shader::best_index, logits, best_tokens.from(first), count, width);
  });
}

void encode(Encoder& encoder, const TargetLogProbabilities& op) {
  const auto& head = compute::weights_of<GpuMatrix>(op.head);
  const std::size_t columns = head.columns();
  encoder.require_loop_turns(reduction_turns(1, columns, usual_threads), "a head", columns);
  for_each_chunk(
      op.count, encoder.most_vectors({1}, value_work * columns), [&](std::size_t first, std::size_t count) {
        for (const RowChunk& chunk : head.row_chunks()) {
          encoder.dispatch(
              "score_targets", lookup_constants(head),
              {encoder.bind(Vectors(op.output).from(0, first), 1, count, Access::write),
               encoder.bind_all(op.input, Access::read), encoder.bind_all(op.log_normalizers, Access::read),
               read_run(encoder, op.from, first, count), read_run(encoder, op.targets, first, count),
               constant(chunk.codes), constant(chunk.scales)},
              shader::TargetArguments{count, columns, chunk.rows.begin, chunk.rows.end},
              {count, value_work * count * columns});
        }
      });
}

}  // namespace llmcore::gpu
