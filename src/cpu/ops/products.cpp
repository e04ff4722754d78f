// Products, and the vocabulary head.

#include <algorithm>
#include <cmath>
#include <span>

#include "cpu/context.hpp"
#include "cpu/product_plan.hpp"

namespace llmcore::cpu {
namespace {

/// A long batch goes in rounds, so that its quantized inputs stay in the cache. Experts share a round's
/// tokens, and need more to fill their jobs.
constexpr std::size_t round_vectors = 2 * job_vectors;
constexpr std::size_t expert_round_tokens = 4096;

std::size_t input_cycles(const Product& product) {
  return product.matrix ? compute::input_count(product) * product.columns.size() / 2 : 0;
}

std::size_t sums_cycles(std::size_t rows, std::size_t columns, std::size_t vectors) {
  return rows * columns / 64 * (vectors + 2);
}

std::size_t sums_cycles(const Product& product) {
  return product.matrix
             ? sums_cycles(product.rows.size(), product.columns.size(), compute::output_count(product))
             : 0;
}

/// The head's logits are summarised in runs of this many, whatever the threads and the batch, and the
/// summaries are joined in order.
constexpr std::size_t logit_run_rows = 512;
constexpr std::size_t logit_vectors = 96;

struct LogitRun {
  LogitSummary summary;
  std::size_t best_row;
};

/// Joins the runs of one vector and writes what was asked of them.
void write_reduction(const ReduceLogits& op, std::size_t vector, std::span<const LogitRun> runs) {
  const LogitRun& best = *std::max_element(
      runs.begin(), runs.end(), [](const auto& a, const auto& b) { return a.summary.peak < b.summary.peak; });
  if (op.best_tokens) compute::host_vector(op.best_tokens)[vector] = static_cast<std::int32_t>(best.best_row);
  if (!op.log_normalizers) return;
  double sum = 0;
  for (const LogitRun& run : runs) sum += run.summary.sum * std::exp(run.summary.peak - best.summary.peak);
  *compute::host_vector(op.log_normalizers, vector) = static_cast<float>(best.summary.peak + std::log(sum));
}

}  // namespace

void execute(const compute::Multiply& op, Context& context) {
  const std::size_t round = op.first.experts.count > 0 ? expert_round_tokens : round_vectors;
  const std::size_t count = std::max(op.first.count, op.second.matrix ? op.second.count : 0);
  const std::size_t rounds = divide_up(count, round);
  const std::size_t cycles = (sums_cycles(op.first) + sums_cycles(op.second)) / rounds;
  const std::size_t parts = context.workers.worth_waking(cycles);
  for (std::size_t i = 0; i < rounds; ++i) {
    const ProductPlan plan(op.first, op.second, op.gated, parts,
                           {count * i / rounds, count * (i + 1) / rounds});
    std::byte* const scratch = context.workers.scratch(plan.scratch_bytes());
    context.workers.run(parts, count == 1 ? 0 : input_cycles(op.first) / rounds,
                        [&](std::size_t part) { plan.quantize(part, scratch); });
    context.workers.run(parts, cycles, [&](std::size_t part) { plan.multiply(part, scratch); });
  }
}

void execute(const ReduceLogits& op, Context& context) {
  const std::size_t width = op.head.columns();
  const Multiplier multiplier({.matrix = op.head, .columns = {0, width}, .precision = op.precision});
  const std::size_t runs = divide_up(op.head.rows(), logit_run_rows);
  const std::size_t most = divide_up(op.count, divide_up(op.count, logit_vectors));
  reserve(context.shared_scratch, most * (multiplier.input_bytes() + runs * sizeof(LogitRun)));
  std::byte* inputs[logit_vectors];
  for (std::size_t v = 0; v < most; ++v)
    inputs[v] = context.shared_scratch.data() + v * multiplier.input_bytes();
  auto* const found =
      reinterpret_cast<LogitRun*>(context.shared_scratch.data() + most * multiplier.input_bytes());

  for (std::size_t first = 0; first < op.count; first += most) {
    const std::size_t count = std::min(most, op.count - first);
    context.workers.share(
        {count, width / 2, multiplier.quantize_scratch_bytes()}, [&](std::size_t v, std::byte* scratch) {
          multiplier.quantize(compute::host_vector(op.input, first + v), inputs[v], scratch);
        });
    const Work work{runs, sums_cycles(logit_run_rows, width, count),
                    multiplier.sums_scratch_bytes(logit_run_rows, count)};
    context.workers.share(work, [&](std::size_t run, std::byte* scratch) {
      const Range rows{run * logit_run_rows, std::min((run + 1) * logit_run_rows, op.head.rows())};
      const Vectors<float> logits = multiplier.sums(rows, {inputs, count}, scratch);
      for (std::size_t v = 0; v < count; ++v) {
        const LogitSummary summary = context.kernels.summarize(logits[v], rows.size());
        const float* end = logits[v] + rows.size();
        const float* best =
            op.best_tokens ? std::find(logits[v], logits[v] + rows.size(), summary.peak) : end;
        found[v * runs + run] = {summary, rows.begin + (best == end ? 0 : best - logits[v])};
      }
    });
    context.workers.share({count, 16 * runs}, [&](std::size_t v, std::byte*) {
      write_reduction(op, first + v, {found + v * runs, runs});
    });
  }
}

}  // namespace llmcore::cpu
