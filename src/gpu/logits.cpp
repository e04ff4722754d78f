#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "gpu/operations.hpp"
#include "gpu/products.hpp"
#include "gpu/weights.hpp"

namespace llmcore::gpu {
namespace {

/// Logits pass through scratch memory this many at a time.
constexpr std::size_t logits_at_once = std::size_t{1} << 24;

/// Writes the log-softmax of each vector if `whole`, and else its normalizer and its best index, if wanted.
void softmax(Encoder& encoder, const Vectors& inputs, const Vectors& outputs, const Vectors& best_indices,
             bool whole, std::size_t total, std::size_t width) {
  const std::size_t parts = divide_up(width, usual_threads * shader::thread_logits);
  const std::size_t stride = parts * shader::summary_words;
  const std::size_t step = encoder.most_vectors({inputs.stride, outputs.stride, stride}, value_work * width);
  for_each_chunk(total, step, [&](std::size_t first, std::size_t count) {
    const Vectors summaries(encoder.scratch(Encoder::Scratch::summaries, 4 * count * stride), stride);
    const Binding logits = encoder.bind(inputs.from(first), count, width, Access::read);
    const shader::SoftmaxArguments arguments{count, width, parts};
    const Grid all_parts{count * parts, value_work * count * width};
    encoder.dispatch("summarize_logits", {.threads = usual_threads},
                     {encoder.bind(summaries, count, stride, Access::write), logits}, arguments, all_parts);
    encoder.dispatch("softmax", {.threads = usual_threads, .in_place = inputs.starts_with(outputs)},
                     {encoder.bind(outputs.from(first), count, whole ? width : 1, Access::write),
                      encoder.bind(best_indices.from(first), count, 1, Access::write),
                      encoder.bind(summaries, count, stride, Access::read), whole ? logits : Binding{}},
                     arguments, whole ? all_parts : Grid{count, value_work * count * stride});
  });
}

}  // namespace

void encode(Encoder& encoder, const LogSoftmax& op) {
  softmax(encoder, op.input, op.output, {}, true, op.count, op.width);
}

void encode(Encoder& encoder, const ReduceLogits& op) {
  const std::size_t width = op.head.rows();
  Vectors best_tokens = op.best_tokens;
  best_tokens.stride = 1;
  const std::size_t step = std::bit_floor(divide_up(logits_at_once, width));
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    const Vectors logits(encoder.scratch(Encoder::Scratch::logits, 4 * count * width), width);
    encode_product(encoder, op.head, Vectors(op.input).from(first), logits, count, op.precision);
    softmax(encoder, logits, Vectors(op.log_normalizers).from(first), best_tokens.from(first), false, count,
            width);
  });
}

void encode(Encoder& encoder, const TargetLogProbabilities& op) {
  const auto& head = compute::weights_of<GpuMatrix>(op.head);
  const std::size_t columns = op.head.columns();
  encoder.require_loop_turns(divide_up(columns, usual_threads) + usual_threads, "a head", columns);
  for_each_chunk(
      op.count, encoder.most_vectors({1}, value_work * columns), [&](std::size_t first, std::size_t count) {
        for (const RowChunk& chunk : head.row_chunks()) {
          encoder.dispatch(
              "score_targets", lookup_constants(head),
              {encoder.bind(Vectors(op.output).from(0, first), 1, count, Access::write),
               encoder.bind(op.input, op.input_count, columns, Access::read),
               encoder.bind(op.log_normalizers, op.input_count, 1, Access::read),
               encoder.read_run(op.from, first, count), encoder.read_run(op.targets, first, count),
               constant(chunk.codes), constant(chunk.scales)},
              shader::TargetArguments{count, columns, op.input_count, op.head.rows(), chunk.rows.begin,
                                      chunk.rows.end, head.columns(), head.phase_arguments()},
              {count, value_work * count * columns});
        }
      });
}

}  // namespace llmcore::gpu
