// Products, and the vocabulary head. Both take sums a block of rows at a time and finish them while they are
// in the cache.

#include <algorithm>
#include <cmath>
#include <span>

#include "cpu/device_context.hpp"
#include "cpu/product_plan.hpp"

namespace llmcore::cpu {
namespace {

/// For each slab of the batch, rounds the inputs of all the plans and calls `body`.
template <typename Body>
void for_each_slab(std::span<ProductPlan> plans, std::size_t count, Context& context, const Body& body) {
  ProductPlan& first = plans.front();
  ProductPlan& last = plans.back();
  const std::size_t size = std::min(
      {std::max(first.slab_size(), last.slab_size()), first.tiling().job_vectors, last.tiling().job_vectors});
  std::size_t bytes = 0;
  for (const ProductPlan& plan : plans) bytes += plan.slab_bytes(size);
  reserve(context.rounded_inputs, bytes);

  for (std::size_t start = 0; start < count; start += size) {
    std::byte* memory = context.rounded_inputs.data();
    for (ProductPlan& plan : plans) {
      plan.start_slab({start, start + size}, memory);
      memory += plan.slab_bytes(size);
      context.workers.share({plan.slab().size(), plan.round_cycles(), plan.round_scratch_bytes()},
                            [&](std::size_t vector, std::byte* scratch) { plan.round(vector, scratch); });
    }
    body();
  }
}

/// A range of rows cut at the multiples of `size`.
struct RowBlocks {
  Range rows;
  std::size_t size;

  std::size_t count() const { return divide_up(rows.end, size) - rows.begin / size; }

  Range operator[](std::size_t block) const {
    const std::size_t start = (rows.begin / size + block) * size;
    return {std::max(start, rows.begin), std::min(start + size, rows.end)};
  }
};

/// Blocks as large as the matrix likes, unless that leaves too few for the threads to finish together.
RowBlocks blocks_for(const Product& product, const Tiling& tiling, std::size_t threads) {
  const std::size_t blocks_wanted = threads == 1 ? 1 : 12 * threads;
  const std::size_t size = round_up(divide_up(product.rows.size(), blocks_wanted), tiling.row_step);
  return {product.rows, std::min(size, tiling.job_rows)};
}

/// The sums of some rows with their bias and activation, not yet bound for anywhere.
EpilogueJob activated(const Product& product, Range rows, Range slab, Vectors<float> sums) {
  return {.count = slab.size(),
          .width = rows.size(),
          .sums = {sums.data, sums.stride},
          .bias = vectors_of(product.bias, 0, rows.begin - product.rows.begin).data,
          .activation = product.activation};
}

/// Computes some rows of a product and writes everything that comes of them.
void write_rows(const Product& product, const ProductPlan& plan, Range rows, Vectors<const float> gates,
                const ActivationKernels& kernels, std::byte* scratch) {
  const Range slab = plan.slab();
  const std::size_t skipped = rows.begin - product.rows.begin;
  EpilogueJob job = activated(product, rows, slab, plan.sums(rows, scratch));
  job.factors = gates;
  job.residual = vectors_of(product.residual, slab.begin, skipped);
  job.output = vectors_of<float>(product.output, slab.begin, skipped);
  kernels.finish(job);

  for (const FoldedCopy& copy : product.folded_copies) {
    if (!copy.reader) continue;
    const float* field = column_field_of(copy.reader);
    kernels.finish({.count = job.count,
                    .width = job.width,
                    .sums = vectors_of(product.output, slab.begin, skipped),
                    .factors = {field ? field + rows.begin : nullptr, 0},
                    .output = vectors_of<float>(copy.output, slab.begin, skipped)});
  }
}

/// One product or two, with the blocks of both in a single round of work.
void multiply(std::span<const Product* const> products, std::span<ProductPlan> plans, Context& context) {
  const std::size_t last = products.size() - 1;
  const RowBlocks blocks[] = {blocks_for(*products[0], plans[0].tiling(), context.workers.count()),
                              blocks_for(*products[last], plans[last].tiling(), context.workers.count())};
  for_each_slab(plans, std::max(products[0]->count, products[last]->count), context, [&] {
    Work work;
    std::size_t starts[2] = {};
    for (std::size_t i = 0; i <= last; ++i) {
      starts[i] = work.items;
      if (plans[i].slab().size() > 0) work.items += blocks[i].count();
      work.item_cycles = std::max(work.item_cycles, plans[i].sums_cycles(blocks[i].size));
      work.scratch_bytes = std::max(work.scratch_bytes, plans[i].sums_scratch_bytes(blocks[i].size));
    }
    context.workers.share(work, [&](std::size_t item, std::byte* scratch) {
      const std::size_t i = item < starts[last] ? 0 : last;
      write_rows(*products[i], plans[i], blocks[i][item - starts[i]], {}, context.kernels, scratch);
    });
  });
}

void multiply_gated(const Product& gate, const Product& product, std::span<ProductPlan, 2> plans,
                    Context& context) {
  const ProductPlan& gate_plan = plans[0];
  const ProductPlan& plan = plans[1];
  const RowBlocks blocks = blocks_for(product, plan.tiling(), context.workers.count());
  for_each_slab(plans, product.count, context, [&] {
    const std::size_t gate_bytes = gate_plan.sums_scratch_bytes(blocks.size);
    const Work work{blocks.count(), gate_plan.sums_cycles(blocks.size) + plan.sums_cycles(blocks.size),
                    gate_bytes + plan.sums_scratch_bytes(blocks.size)};
    context.workers.share(work, [&](std::size_t block, std::byte* scratch) {
      const Range rows = blocks[block];
      const std::size_t gate_start = gate.rows.begin + (rows.begin - product.rows.begin);
      const Range gate_rows{gate_start, gate_start + rows.size()};
      const Vectors<float> gates = gate_plan.sums(gate_rows, scratch);
      EpilogueJob job = activated(gate, gate_rows, gate_plan.slab(), gates);
      job.output = gates;
      context.kernels.finish(job);
      write_rows(product, plan, rows, job.sums, context.kernels, scratch + gate_bytes);
    });
  });
}

/// The head's logits are summarised in blocks of this many, whatever the threads and the batch, and the
/// summaries are joined in order.
constexpr std::size_t logit_block_rows = 512;

struct LogitBlock {
  LogitSummary summary;
  std::size_t best_row;
};

/// Joins the blocks of one vector and writes what was asked of them.
void write_reduction(const compute::ReduceLogits& op, std::size_t vector,
                     std::span<const LogitBlock> blocks) {
  const LogitBlock& best = *std::max_element(blocks.begin(), blocks.end(), [](const auto& a, const auto& b) {
    return a.summary.peak < b.summary.peak;
  });
  if (op.best_tokens) compute::host_vector(op.best_tokens)[vector] = static_cast<std::int32_t>(best.best_row);
  if (!op.log_normalizers) return;
  double sum = 0;
  for (const LogitBlock& block : blocks)
    sum += block.summary.sum * std::exp(block.summary.peak - best.summary.peak);
  *compute::host_vector(op.log_normalizers, vector) = static_cast<float>(best.summary.peak + std::log(sum));
}

}  // namespace

void execute(const compute::Multiply& op, Context& context) {
  const Product* const products[] = {&op.first, &op.second};
  if (!op.second.matrix) {
    ProductPlan plan(op.first, context.kernels);
    return multiply({products, 1}, {&plan, 1}, context);
  }
  ProductPlan plans[] = {{op.first, context.kernels}, {op.second, context.kernels}};
  op.gated ? multiply_gated(op.first, op.second, plans, context) : multiply(products, plans, context);
}

void execute(const compute::ReduceLogits& op, Context& context) {
  const Product product{.matrix = op.head,
                        .input = op.input,
                        .count = op.count,
                        .columns = {0, op.head.columns()},
                        .precision = op.precision};
  ProductPlan plan(product, context.kernels);
  const RowBlocks blocks{{0, op.head.rows()}, logit_block_rows};
  const std::size_t block_count = blocks.count();
  reserve(context.logit_blocks, plan.slab_size() * block_count * sizeof(LogitBlock));
  auto* const found = reinterpret_cast<LogitBlock*>(context.logit_blocks.data());

  for_each_slab({&plan, 1}, op.count, context, [&] {
    const Range slab = plan.slab();
    const Work work{block_count, plan.sums_cycles(blocks.size), plan.sums_scratch_bytes(blocks.size)};
    context.workers.share(work, [&](std::size_t block, std::byte* scratch) {
      const Range rows = blocks[block];
      const Vectors<float> logits = plan.sums(rows, scratch);
      for (std::size_t v = 0; v < slab.size(); ++v) {
        const LogitSummary summary = context.kernels.summarize(logits[v], rows.size());
        const float* end = logits[v] + rows.size();
        const float* best =
            op.best_tokens ? std::find(logits[v], logits[v] + rows.size(), summary.peak) : end;
        found[v * block_count + block] = {summary, rows.begin + (best == end ? 0 : best - logits[v])};
      }
    });
    context.workers.share({slab.size(), 16 * block_count}, [&](std::size_t v, std::byte*) {
      write_reduction(op, slab.begin + v, {found + v * block_count, block_count});
    });
  });
}

}  // namespace llmcore::cpu
