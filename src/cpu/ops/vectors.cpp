// The operations that treat one vector at a time.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "cpu/context.hpp"
#include "cpu/tiles/multiplier.hpp"

namespace llmcore::cpu {

using compute::host_vector;

namespace {

/// A row's values, and after them the scratch for decoding it.
std::size_t row_bytes(const Weights& weights) {
  return round_up(weights.columns() * sizeof(float), cache_line);
}

void fold_vector(const Context& context, const float* input, const FoldedCopy& copy, std::size_t vector) {
  context.kernels.finish({.count = 1,
                          .width = copy.reader.columns(),
                          .sums = {input},
                          .factors = {column_scales_of(copy.reader)},
                          .output = vectors_of<float>(copy.output, vector)});
}

/// Leaves the best experts at the front of `order`. A NaN ranks last, so that the order is total.
void rank_experts(const float* logits, std::size_t used, std::span<std::int32_t> order) {
  const auto rank = [&](std::int32_t id) { return std::isnan(logits[id]) ? -HUGE_VALF : logits[id]; };
  std::iota(order.begin(), order.end(), 0);
  std::partial_sort(
      order.begin(), order.begin() + static_cast<std::ptrdiff_t>(used), order.end(),
      [&](std::int32_t a, std::int32_t b) { return rank(a) != rank(b) ? rank(a) > rank(b) : a < b; });
}

/// Writes each target's `logit(row, input, scratch)`, less its normaliser.
template <typename Logit>
void score_targets(const TargetLogProbabilities& op, Context& context, std::size_t scratch_bytes,
                   const Logit& logit) {
  context.workers.share({op.count, 2 * op.head.columns(), scratch_bytes},
                        [&](std::size_t i, std::byte* scratch) {
                          const std::size_t from = index_at(op.from, i);
                          const std::size_t row = index_at(op.targets, i);
                          float& output = host_vector(op.output)[i];
                          if (from >= op.input_count || row >= op.head.rows())
                            return void(output = not_a_number);
                          output = logit(row, host_vector(op.input, from), scratch);
                          if (op.log_normalizers) output -= *host_vector(op.log_normalizers, from);
                        });
}

}  // namespace

void execute(const compute::Upload& op, Context&) {
  std::memcpy(host_vector(op.target), op.source.data(), op.source.size());
}

void execute(const compute::Download& op, Context&) {
  std::memcpy(op.target.data(), host_vector(op.source), op.target.size());
}

void execute(const compute::Decode& op, Context& context) {
  const Weights& weights = weights_of(op.matrix);
  const std::size_t width = op.matrix.columns();
  const std::size_t run = op.output.stride() == width ? divide_up(std::size_t{1} << 16, width) : 1;
  const Stores stores = stores_for(op.rows.size() * width);
  const Work work{divide_up(op.rows.size(), run), run * width / 4, weights.decode_scratch_bytes()};
  context.workers.share(work, [&](std::size_t i, std::byte* scratch) {
    const std::size_t row = op.rows.begin + i * run;
    weights.decode(row, std::min(run, op.rows.end - row), host_vector(op.output, i * run), scratch, stores);
  });
}

void execute(const compute::Gather& op, Context& context) {
  const Weights& weights = weights_of(op.matrix);
  const std::size_t width = op.matrix.columns();
  const Work work{op.count, width, row_bytes(weights) + weights.decode_scratch_bytes()};
  context.workers.share(work, [&](std::size_t i, std::byte* scratch) {
    float* output = host_vector(op.output, i);
    const std::size_t row = index_at(op.ids, i);
    if (row >= op.matrix.rows()) return void(std::fill_n(output, width, not_a_number));
    weights.decode(row, 1, op.accumulate ? as_floats(scratch) : output, scratch + row_bytes(weights));
    if (!op.accumulate) return;
    context.kernels.finish(
        {.count = 1, .width = width, .sums = {as_floats(scratch)}, .residual = {output}, .output = {output}});
  });
}

void execute(const compute::Fold& op, Context& context) {
  context.workers.share({op.count, op.copy.reader.columns() / 4}, [&](std::size_t i, std::byte*) {
    fold_vector(context, host_vector(op.input, i), op.copy, i);
  });
}

void execute(const Norm& op, Context& context) {
  const NormJob job{op.width, host_vector(op.gain), host_vector(op.bias), op.epsilon,
                    op.kind == NormKind::layer};
  context.workers.share({op.count, op.width}, [&](std::size_t i, std::byte*) {
    context.kernels.normalize(job, host_vector(op.input, i), host_vector(op.output, i));
    for (const FoldedCopy& copy : op.folded_copies) {
      if (copy.reader) fold_vector(context, host_vector(op.output, i), copy, i);
    }
  });
}

void execute(const Routing& op, Context& context) {
  const Work work{op.count, 16 * op.experts, op.experts * sizeof(std::int32_t)};
  context.workers.share(work, [&](std::size_t token, std::byte* scratch) {
    const float* logits = host_vector(op.logits, token);
    const std::span order(reinterpret_cast<std::int32_t*>(scratch), op.experts);
    rank_experts(logits, op.used, order);
    std::copy_n(order.begin(), op.used, host_vector(op.ids, token));

    float* weights = host_vector(op.weights, token);
    for (std::size_t k = 0; k < op.used; ++k) weights[k] = std::exp(logits[order[k]] - logits[order[0]]);
    const float all = context.kernels.summarize(logits, op.experts).sum;
    const float total =
        op.renormalize && !std::isnan(all) ? std::accumulate(weights, weights + op.used, 0.0f) : all;
    for (std::size_t k = 0; k < op.used; ++k) weights[k] /= total;
  });
}

void execute(const ExpertSum& op, Context& context) {
  context.workers.share({op.count, op.used * op.width / 4}, [&](std::size_t token, std::byte*) {
    context.kernels.sum_weighted(vectors_of(op.input, token * op.used), host_vector(op.weights, token),
                                 op.used, host_vector(op.residual, token), op.width,
                                 host_vector(op.output, token));
  });
}

void execute(const CopyRows& op, Context& context) {
  context.workers.share({op.count, op.width / 2}, [&](std::size_t i, std::byte*) {
    const std::size_t from = index_at(op.from, i);
    const std::size_t to = index_at(op.to, i);
    if (to >= op.output_count) return;
    if (from >= op.input_count) return void(std::fill_n(host_vector(op.output, to), op.width, not_a_number));
    std::memcpy(host_vector(op.output, to), host_vector(op.input, from), op.width * sizeof(float));
  });
}

void execute(const LogSoftmax& op, Context& context) {
  context.workers.share({op.count, op.width}, [&](std::size_t i, std::byte*) {
    context.kernels.log_softmax(host_vector(op.input, i), op.width, host_vector(op.output, i));
  });
}

void execute(const TargetLogProbabilities& op, Context& context) {
  const Weights& head = weights_of(op.head);
  const std::size_t width = op.head.columns();
  if (op.precision == Precision::exact) {
    return score_targets(op, context, row_bytes(head) + head.decode_scratch_bytes(),
                         [&](std::size_t row, const float* input, std::byte* scratch) {
                           head.decode(row, 1, as_floats(scratch), scratch + row_bytes(head));
                           return context.kernels.dot(as_floats(scratch), input, width);
                         });
  }
  // A product of one row has the bits that went into the normaliser.
  const Multiplier multiplier({.matrix = op.head, .columns = {0, width}, .precision = op.precision});
  const std::size_t input_bytes = multiplier.input_bytes();
  const std::size_t more = std::max(multiplier.quantize_scratch_bytes(), multiplier.sums_scratch_bytes(1, 1));
  score_targets(op, context, input_bytes + more,
                [&](std::size_t row, const float* input, std::byte* scratch) {
                  multiplier.quantize(input, scratch, scratch + input_bytes);
                  const std::byte* const quantized[] = {scratch};
                  return *multiplier.sums({row, row + 1}, quantized, scratch + input_bytes)[0];
                });
}

}  // namespace llmcore::cpu
