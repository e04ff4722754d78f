// The operations that treat one vector at a time.

#include <algorithm>
#include <cstring>
#include <limits>

#include "cpu/context.hpp"
#include "cpu/ops/attention.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {

using compute::host_vector;

namespace {

/// Entry `i` of an optional list of indices, which stands for 0, 1, 2 and so on where it is absent.
std::size_t index_at(const Buffer<std::int32_t>& indices, std::size_t i) {
  return indices ? static_cast<std::size_t>(host_vector(indices)[i]) : i;
}

float* as_floats(std::byte* scratch) { return reinterpret_cast<float*>(scratch); }

/// A row's values, and after them the scratch for decoding it.
std::size_t row_bytes(const Weights& weights) {
  return round_up(weights.columns() * sizeof(float), cache_line);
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
  const std::size_t width = weights.columns();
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
  const std::size_t width = weights.columns();
  const Work work{op.count, width, row_bytes(weights) + weights.decode_scratch_bytes()};
  context.workers.share(work, [&](std::size_t i, std::byte* scratch) {
    float* output = host_vector(op.output, i);
    const std::size_t row = index_at(op.ids, i);  // A negative id becomes a huge row.
    if (row >= weights.rows())
      return void(std::fill_n(output, width, std::numeric_limits<float>::quiet_NaN()));
    weights.decode(row, 1, op.accumulate ? as_floats(scratch) : output, scratch + row_bytes(weights));
    if (!op.accumulate) return;
    context.kernels.finish(
        {.count = 1, .width = width, .sums = {as_floats(scratch)}, .residual = {output}, .output = {output}});
  });
}

void execute(const compute::Fold& op, Context& context) {
  const float* scales = column_scales_of(op.copy.reader);
  const std::size_t width = op.copy.reader.columns();
  context.workers.share({op.count, width / 4}, [&](std::size_t i, std::byte*) {
    context.kernels.finish({.count = 1,
                            .width = width,
                            .sums = vectors_of(op.input, i),
                            .factors = {scales},
                            .output = vectors_of<float>(op.copy.output, i)});
  });
}

void execute(const compute::LayerNorm& op, Context& context) {
  context.workers.share({op.count, op.width}, [&](std::size_t i, std::byte*) {
    context.kernels.layer_norm(host_vector(op.input, i), host_vector(op.gain), host_vector(op.bias),
                               op.epsilon, op.width, host_vector(op.output, i));
  });
}

void execute(const compute::CopyRows& op, Context& context) {
  context.workers.share({op.count, op.width / 2}, [&](std::size_t i, std::byte*) {
    if (op.to && i + 1 < op.count)  // A scattered row is seldom in the cache.
      prefetch(host_vector(op.output, index_at(op.to, i + 1)), op.width * sizeof(float));
    context.kernels.finish({.count = 1,
                            .width = op.width,
                            .sums = vectors_of(op.input, index_at(op.from, i)),
                            .output = vectors_of<float>(op.output, index_at(op.to, i))});
  });
}

void execute(const compute::Attention& op, Context& context) {
  const auto attend = kernels<AttentionKernels>(context.isa).attend;
  constexpr std::size_t most_job_queries = 8 * attention_run;
  const std::size_t job_queries = std::min(op.count, most_job_queries);
  const std::size_t jobs_per_head = divide_up(op.count, most_job_queries);
  const Work work{op.heads * jobs_per_head, job_queries * op.longest_path * op.head_width / 4,
                  attention_run * round_up(op.longest_path, attention_run) * sizeof(float)};
  // Head by head, because the queries share most of their keys and values, and one head's fit the cache.
  context.workers.share(work, [&](std::size_t item, std::byte* scratch) {
    const std::size_t first = item % jobs_per_head * job_queries;
    const std::size_t head_start = item / jobs_per_head * op.head_width;
    attend({.count = std::min(job_queries, op.count - first),
            .queries = vectors_of(op.queries, first, head_start),
            .keys = vectors_of(op.keys, 0, head_start),
            .values = vectors_of(op.values, 0, head_start),
            .output = vectors_of<float>(op.output, first, head_start),
            .head_size = op.head_width,
            .scale = op.scale,
            .slots = host_vector(op.path_slots),
            .bounds = host_vector(op.path_bounds) + 2 * first,
            .weights = as_floats(scratch)});
  });
}

void execute(const compute::LogSoftmax& op, Context& context) {
  context.workers.share({op.count, op.width}, [&](std::size_t i, std::byte*) {
    context.kernels.log_softmax(host_vector(op.input, i), op.width, host_vector(op.output, i));
  });
}

void execute(const compute::TargetLogProbabilities& op, Context& context) {
  const Weights& head = weights_of(op.head);
  const std::size_t width = op.head.columns();
  context.workers.share(
      {op.count, 2 * width, row_bytes(head) + head.decode_scratch_bytes()},
      [&](std::size_t i, std::byte* scratch) {
        const std::size_t slot = index_at(op.slots, i);
        head.decode(index_at(op.targets, i), 1, as_floats(scratch), scratch + row_bytes(head));
        const float logit = context.kernels.dot(as_floats(scratch), host_vector(op.hidden, slot), width);
        host_vector(op.output)[i] =
            op.log_normalizers ? logit - *host_vector(op.log_normalizers, slot) : logit;
      });
}

}  // namespace llmcore::cpu
