#include "gpu/operations.hpp"

#include <algorithm>
#include <bit>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "gpu/products.hpp"
#include "gpu/weights.hpp"

namespace llmcore::gpu {
namespace {

/// Decodes the rows that `ids` names, or else consecutive ones from `first_row`.
void gather(Encoder& encoder, const Matrix& matrix, const Vectors& ids, std::size_t first_row,
            std::size_t total, const Vectors& outputs, bool accumulate) {
  const auto& weights = compute::weights_of<GpuMatrix>(matrix);
  const std::size_t columns = matrix.columns();
  const std::size_t step = encoder.most_vectors({outputs.stride}, value_work * columns);
  for_each_chunk(total, step, [&](std::size_t first, std::size_t count) {
    const std::size_t row = first_row + first;
    for (const RowChunk& chunk : weights.row_chunks()) {
      if (!ids && !weights.phases() && (row >= chunk.rows.end || row + count <= chunk.rows.begin)) continue;
      encoder.dispatch(
          "gather", lookup_constants(weights),
          {encoder.bind(outputs.from(first), count, columns, Access::write),
           encoder.read_run(ids, first, count), constant(chunk.codes), constant(chunk.scales)},
          shader::GatherArguments{count, columns, row, accumulate, matrix.rows(), chunk.rows.begin,
                                  chunk.rows.end, weights.columns(), weights.phase_arguments()},
          a_thread_each(count * columns));
    }
  });
}

void copy_rows(Encoder& encoder, const CopyRows& op, const Vectors& scales) {
  const Vectors inputs = op.input;
  const Vectors outputs = op.output;
  const std::size_t step = encoder.most_vectors({inputs.stride, outputs.stride}, value_work * op.width);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    const std::size_t input_count = op.from ? op.input_count : count;
    const std::size_t output_count = op.to ? op.output_count : count;
    encoder.dispatch(
        "copy_rows",
        {.threads = usual_threads, .in_place = !op.from && !op.to && inputs.starts_with(outputs)},
        {encoder.bind(outputs.from(op.to ? 0 : first), output_count, op.width, Access::write),
         encoder.bind(inputs.from(op.from ? 0 : first), input_count, op.width, Access::read),
         encoder.read_run(op.from, first, count), encoder.read_run(op.to, first, count),
         encoder.read_run(scales, 0, op.width)},
        shader::CopyArguments{count, op.width, input_count, output_count}, a_thread_each(count * op.width));
  });
}

}  // namespace

Constants lookup_constants(const GpuMatrix& matrix) {
  Constants constants = matrix.form().constants();
  constants.threads = usual_threads;
  constants.keeps_subnormals = true;
  return constants;
}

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

void encode(Encoder& encoder, const Norm& op) {
  const Vectors inputs = op.input;
  const Vectors outputs = op.output;
  const Copies copies(op.folded_copies, 0);
  const std::size_t threads =
      std::clamp<std::size_t>(std::bit_ceil(op.width / 4), usual_threads,
                              std::bit_floor(std::min(512U, encoder.capabilities().max_threads)));
  Constants constants{.threads = threads, .in_place = inputs.starts_with(outputs)};
  copies.add_to(constants);
  encoder.require_loop_turns(3 * divide_up(op.width, 4 * threads) + threads, "a norm", op.width);
  const std::size_t step =
      encoder.most_vectors({inputs.stride, outputs.stride, copies.stride()}, value_work * op.width);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    const auto writes = [&](const Vectors& vectors) {
      return encoder.bind(vectors.from(first), count, op.width, Access::write);
    };
    const auto reads = [&](const Vectors& run) { return encoder.read_run(run, 0, op.width); };
    const auto& [copy0, copy1, copy2, copy3] = copies.each;
    encoder.dispatch(
        "norm", constants,
        {writes(outputs), encoder.bind(inputs.from(first), count, op.width, Access::read), reads(op.gain),
         reads(op.bias), writes(copy0.output), reads(copy0.scales), writes(copy1.output), reads(copy1.scales),
         writes(copy2.output), reads(copy2.scales), writes(copy3.output), reads(copy3.scales)},
        shader::NormArguments{count, op.width, op.kind == NormKind::layer, op.epsilon},
        {count, value_work * count * op.width});
  });
  if (op.kind != NormKind::rms || op.bias || inputs.starts_with(outputs)) return;
  encoder.normed() = {NormedVectors{inputs, outputs, op.gain, op.count, op.width, op.epsilon},
                      {inputs.extent(op.count, op.width), outputs.extent(op.count, op.width),
                       Vectors(op.gain).extent(1, op.width)}};
}

void encode(Encoder& encoder, const Routing& op) {
  const std::size_t work = value_work * op.experts * op.experts;
  const std::size_t step =
      encoder.most_vectors({op.logits.stride(), op.ids.stride(), op.weights.stride()}, work);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    encoder.dispatch(
        "choose_experts", {.threads = usual_threads},
        {encoder.bind(Vectors(op.ids).from(first), count, op.used, Access::write),
         encoder.bind(Vectors(op.weights).from(first), count, op.used, Access::write),
         encoder.bind(Vectors(op.logits).from(first), count, op.experts, Access::read)},
        shader::ChoiceArguments{count, op.experts, op.used, op.renormalize ? op.used : op.experts},
        {count, count * work});
  });
}

void encode(Encoder& encoder, const ExpertSum& op) {
  const Vectors outputs = op.output;
  const bool in_place = outputs.starts_with(op.residual);
  const Vectors residuals = in_place ? Vectors() : Vectors(op.residual);
  encoder.require_loop_turns(op.used, "a sum of experts", op.used);
  const std::size_t work = value_work * op.used * op.width;
  const std::size_t step = encoder.most_vectors(
      {outputs.stride, op.used * op.input.stride(), op.weights.stride(), residuals.stride}, work);
  for_each_chunk(op.count, step, [&](std::size_t first, std::size_t count) {
    encoder.dispatch(
        "sum_experts", {.threads = usual_threads, .in_place = in_place},
        {encoder.bind(outputs.from(first), count, op.width, Access::write),
         encoder.bind(Vectors(op.input).from(first * op.used), count * op.used, op.width, Access::read),
         encoder.bind(Vectors(op.weights).from(first), count, op.used, Access::read),
         encoder.bind(residuals.from(first), count, op.width, Access::read)},
        shader::ExpertSumArguments{count, op.used, op.width},
        {divide_up(count * op.width, usual_threads), count * work});
  });
}

}  // namespace llmcore::gpu
