#include "cpu/product_plan.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.hpp"
#include "cpu/context.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {
namespace {

/// The sums of a job fit the second cache.
constexpr std::size_t batch_job_rows = 128;
constexpr std::size_t lone_job_rows = 1024;
/// The scratch starts with the stamp of the plan that dealt the shares.
constexpr std::size_t shares_at = cache_line;

std::size_t most_job_rows(const Multiplier& multiplier, const Product& product) {
  return std::min(product.rows.size(),
                  multiplier.shifts() * (product.count == 1 ? lone_job_rows : batch_job_rows));
}

/// As many as suit the kernels, unless that leaves too few jobs for the threads to finish together.
std::size_t job_rows_for(const Multiplier& multiplier, const Product& product, std::size_t parts) {
  const std::size_t experts =
      std::min(compute::output_count(product), std::max<std::size_t>(product.experts.count, 1));
  const std::size_t runs = std::max(experts, divide_up(compute::output_count(product), job_vectors));
  const std::size_t jobs_wanted = parts == 1 ? 1 : divide_up(4 * parts, runs);
  const std::size_t step =
      multiplier.tile_rows() * multiplier.shifts() * (product.count == 1 ? most_pass_tiles : 1);
  return std::min(round_up(divide_up(product.rows.size(), jobs_wanted), step),
                  most_job_rows(multiplier, product));
}

bool read_same_vectors(const Product& a, const Product& b) {
  return compute::host_vector(a.input) == compute::host_vector(b.input) &&
         a.input.stride() == b.input.stride();
}

Range scaled(Range tokens, std::size_t count, std::size_t factor) {
  return {std::min(tokens.begin, count) * factor, std::min(tokens.end, count) * factor};
}

}  // namespace

struct ProductPlan::Job {
  std::size_t expert = 0;
  /// Counted from the first of the product's rows.
  Range rows{};
  /// The numbers of its output vectors.
  std::size_t count = 0;
  std::size_t vectors[job_vectors];
};

ProductPlan::Side::Side(const Product& of, Range all_tokens, std::size_t parts)
    : product(of),
      multiplier(of),
      experts(of.experts.count),
      inputs(scaled(all_tokens, of.count, of.experts.input_per_expert ? of.experts.used : 1)),
      outputs(scaled(all_tokens, of.count, of.experts.used)),
      job_rows(job_rows_for(multiplier, of, parts)),
      most_rows(most_job_rows(multiplier, of)) {}

std::size_t ProductPlan::Side::sums_bytes() const {
  return multiplier.sums_scratch_bytes(most_rows, std::min(compute::output_count(product), job_vectors));
}

ProductPlan::Routes ProductPlan::Side::routes(std::byte* scratch) const {
  auto* const job_starts = reinterpret_cast<std::size_t*>(scratch + routes_at);
  auto* const vector_starts = reinterpret_cast<std::uint32_t*>(job_starts + experts + 2);
  return {vector_starts, job_starts, vector_starts + experts + 2};
}

std::size_t ProductPlan::Side::jobs_for(std::size_t vectors) const {
  return divide_up(vectors, job_vectors) * divide_up(product.rows.size(), job_rows);
}

std::size_t ProductPlan::Side::schedule(std::byte* scratch) const {
  if (experts == 0) return jobs_for(outputs.size());
  const auto [starts, job_starts, vectors] = routes(scratch);
  const std::size_t used = product.experts.used;
  const auto expert_of = [&](std::size_t vector) {
    const std::int32_t id = compute::host_vector(product.experts.ids, vector / used)[vector % used];
    return std::min<std::size_t>(static_cast<std::uint32_t>(id), experts);
  };
  std::fill_n(starts, experts + 2, 0);
  for (std::size_t v = outputs.begin; v < outputs.end; ++v) ++starts[expert_of(v)];
  job_starts[0] = 0;
  for (std::size_t e = 0; e <= experts; ++e) job_starts[e + 1] = job_starts[e] + jobs_for(starts[e]);
  // Each expert's end, which becomes its start as its vectors are put before it.
  std::partial_sum(starts, starts + experts + 2, starts);
  for (std::size_t v = outputs.end; v-- > outputs.begin;)
    vectors[--starts[expert_of(v)]] = static_cast<std::uint32_t>(v);
  return job_starts[experts + 1];
}

ProductPlan::ProductPlan(const Product& first, const Product& second, bool gated, std::size_t parts,
                         Range tokens)
    : kernels_(kernels<ActivationKernels>(weights_of(first.matrix).plan().isa())),
      first_(first, tokens, parts),
      gated_(gated),
      parts_(parts) {
  std::size_t used = shares_at + WorkShares::bytes(parts);
  const auto take = [&](std::size_t bytes) {
    return std::exchange(used, used + round_up(bytes, cache_line));
  };
  const auto place = [&](Side& side, const Side* twin) {
    const std::size_t index_bytes = (side.experts + 2) * (sizeof(std::size_t) + 4) + 4 * side.outputs.size();
    side.routes_at = take(side.experts == 0 ? 0 : index_bytes);
    side.inputs_at = twin ? twin->inputs_at : take(side.inputs.size() * side.multiplier.input_bytes());
    part_bytes_ =
        std::max({part_bytes_, side.multiplier.quantize_scratch_bytes(), gate_bytes_ + side.sums_bytes()});
  };
  place(first_, nullptr);
  if (second.matrix) {
    Side& side = second_.emplace(second, tokens, parts);
    if (gated) {
      // One job computes both, so it has the rows of whichever needs more to fill its tiles.
      side.job_rows = std::max(side.job_rows, first_.job_rows);
      side.most_rows = first_.most_rows = std::max(side.most_rows, first_.most_rows);
      gate_bytes_ = first_.sums_bytes();
    }
    shares_inputs_ = read_same_vectors(first, second) && first_.inputs == side.inputs &&
                     first_.multiplier.quantizes_like(side.multiplier);
    place(side, shares_inputs_ ? &first_ : nullptr);
  }
  part_scratch_at_ = used;
}

void ProductPlan::quantize(std::size_t part, std::byte* scratch) const {
  const auto quantize_side = [&](const Side& side) {
    const std::size_t count = side.inputs.size();
    for (std::size_t v = count * part / parts_; v < count * (part + 1) / parts_; ++v) {
      side.multiplier.quantize(compute::host_vector(side.product.input, side.inputs.begin + v),
                               scratch + side.inputs_at + v * side.multiplier.input_bytes(),
                               scratch + part_scratch_at_ + part * part_bytes_);
    }
  };
  quantize_side(first_);
  if (second_ && !shares_inputs_) quantize_side(*second_);
  if (part > 0) return;
  new (scratch) Stamp(stamp());
  WorkShares(scratch + shares_at, parts_)
      .deal((gated_ ? 0 : first_.schedule(scratch)) + (second_ ? second_->schedule(scratch) : 0));
}

void ProductPlan::multiply(std::size_t part, std::byte* scratch) const {
  if (*reinterpret_cast<const Stamp*>(scratch) != stamp())
    fail(ErrorCode::invalid_argument, "the scratch was not quantized for this product in {} parts", parts_);
  std::byte* const own = scratch + part_scratch_at_ + part * part_bytes_;
  const std::size_t first_jobs = gated_ ? 0 : jobs_of(first_, scratch);
  WorkShares(scratch + shares_at, parts_).work(part, 1, [&](std::size_t job) {
    job < first_jobs ? run_job(first_, job, scratch, own) : run_job(*second_, job - first_jobs, scratch, own);
  });
}

std::size_t ProductPlan::jobs_of(const Side& side, std::byte* scratch) const {
  return side.experts == 0 ? side.jobs_for(side.outputs.size())
                           : side.routes(scratch).job_starts[side.experts + 1];
}

ProductPlan::Job ProductPlan::find_job(const Side& side, std::size_t index, std::byte* scratch) const {
  Job job;
  Range all = side.outputs;
  const Routes routes = side.routes(scratch);
  if (side.experts > 0) {
    job.expert = std::upper_bound(routes.job_starts, routes.job_starts + side.experts + 2, index) -
                 routes.job_starts - 1;
    index -= routes.job_starts[job.expert];
    all = {routes.vector_starts[job.expert], routes.vector_starts[job.expert + 1]};
  }
  const std::size_t rows = side.product.rows.size();
  const std::size_t row_runs = divide_up(rows, side.job_rows);
  job.rows.begin = index % row_runs * side.job_rows;
  job.rows.end = std::min(job.rows.begin + side.job_rows, rows);
  const std::size_t vector_runs = divide_up(all.size(), job_vectors);
  const std::size_t first = all.begin + all.size() * (index / row_runs) / vector_runs;
  job.count = all.begin + all.size() * (index / row_runs + 1) / vector_runs - first;
  for (std::size_t i = 0; i < job.count; ++i)
    job.vectors[i] = side.experts > 0 ? routes.vectors[first + i] : first + i;
  return job;
}

/// A job's sums with their bias and activation, not yet bound for anywhere.
EpilogueJob ProductPlan::activated_sums(const Side& side, const Job& job, std::byte* scratch,
                                        std::byte* own) const {
  const Product& product = side.product;
  const std::size_t sharing = product.experts.input_per_expert ? 1 : product.experts.used;
  const std::size_t input_bytes = side.multiplier.input_bytes();
  const std::byte* inputs[job_vectors];
  for (std::size_t i = 0; i < job.count; ++i) {
    const std::size_t input = sharing == 1 ? job.vectors[i] : job.vectors[i] / sharing;
    inputs[i] = scratch + side.inputs_at + (input - side.inputs.begin) * input_bytes;
  }
  const std::size_t first =
      product.rows.begin + (side.experts == 0 ? 0 : job.expert * (product.matrix.rows() / side.experts));
  const Vectors<float> sums =
      side.multiplier.sums({first + job.rows.begin, first + job.rows.end}, {inputs, job.count}, own);
  return {.count = job.count,
          .width = job.rows.size(),
          .sums = {sums.data, sums.stride},
          .bias = vectors_of(product.bias, job.expert, job.rows.begin).data,
          .activation = product.activation,
          .output = sums};
}

/// Computes the sums while they fit the cache, and writes everything that comes of them.
void ProductPlan::run_job(const Side& side, std::size_t index, std::byte* scratch, std::byte* own) const {
  const Product& product = side.product;
  const Job job = find_job(side, index, scratch);
  const Vectors<float> output = vectors_of<float>(product.output, 0, job.rows.begin);
  if (side.experts > 0 && job.expert == side.experts) {
    for (std::size_t i = 0; i < job.count; ++i)
      std::fill_n(output[job.vectors[i]], job.rows.size(), std::numeric_limits<float>::quiet_NaN());
    return;
  }
  Vectors<const float> gates;
  if (gated_) {
    const EpilogueJob gate = activated_sums(first_, job, scratch, own);
    kernels_.finish(gate);
    gates = gate.sums;
  }
  EpilogueJob epilogue = activated_sums(side, job, scratch, own + gate_bytes_);
  epilogue.factors = gates;
  epilogue.residual = vectors_of(product.residual, 0, job.rows.begin);
  epilogue.output = output;
  epilogue.places = job.vectors;
  kernels_.finish(epilogue);

  for (const FoldedCopy& copy : product.folded_copies) {
    if (!copy.reader) continue;
    const float* scales = column_scales_of(copy.reader);
    kernels_.finish({.count = job.count,
                     .width = job.rows.size(),
                     .sums = vectors_of(product.output, job.vectors[0], job.rows.begin),
                     .factors = {scales ? scales + product.rows.begin + job.rows.begin : nullptr, 0},
                     .output = vectors_of<float>(copy.output, job.vectors[0], job.rows.begin)});
  }
}

}  // namespace llmcore::cpu
