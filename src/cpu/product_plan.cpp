#include "cpu/product_plan.hpp"

#include <algorithm>

#include "base/arithmetic.hpp"
#include "cpu/device_context.hpp"

namespace llmcore::cpu {
namespace {

Range widened(Range range, std::size_t step) {
  return {range.begin / step * step, round_up(range.end, step)};
}

}  // namespace

ProductPlan::ProductPlan(const Product& product, const ActivationKernels& kernels)
    : product_(product),
      kernels_(kernels),
      weights_(weights_of(product.matrix)),
      tiling_(weights_.tiling(product.precision, product.count)),
      columns_(widened(product.columns, tiling_.column_step)),
      footprint_(weights_.footprint(product.precision, columns_.size())) {
  footprint_.scratch_bytes = round_up(footprint_.scratch_bytes, scratch_alignment);
}

std::size_t ProductPlan::slab_size() const {
  return divide_up(product_.count, divide_up(product_.count, tiling_.job_vectors));
}

void ProductPlan::start_slab(Range vectors, std::byte* memory) {
  slab_ = {std::min(vectors.begin, product_.count), std::min(vectors.end, product_.count)};
  inputs_ = memory;
}

void ProductPlan::round(std::size_t index, std::byte* scratch) const {
  const float* values = compute::host_vector(product_.input, slab_.begin + index);
  const float* field = product_.input_is_folded ? nullptr : weights_.column_field();
  const Range wanted = product_.columns;
  if (field || wanted != columns_) {
    auto* padded = reinterpret_cast<float*>(scratch);
    float* start = std::fill_n(padded, wanted.begin - columns_.begin, 0.0f);
    std::fill_n(start + wanted.size(), columns_.end - wanted.end, 0.0f);
    kernels_.finish({.count = 1,
                     .width = wanted.size(),
                     .sums = {values},
                     .factors = {field ? field + wanted.begin : nullptr},
                     .output = {start}});
    values = padded;
  }
  weights_.round_input(product_.precision, values, columns_.size(), inputs_ + slab_bytes(index));
}

std::size_t ProductPlan::sums_scratch_bytes(std::size_t rows) const {
  const std::size_t widest = round_up(rows, tiling_.row_step) + tiling_.row_step;
  return footprint_.scratch_bytes + round_up(widest * slab_.size() * sizeof(float), scratch_alignment);
}

Vectors<float> ProductPlan::sums(Range rows, std::byte* scratch) const {
  const Range whole = widened(rows, tiling_.row_step);
  auto* tile = reinterpret_cast<float*>(scratch + footprint_.scratch_bytes);
  for (std::size_t row = whole.begin; row < whole.end; row += tiling_.job_rows) {
    weights_.multiply({.precision = product_.precision,
                       .first_row = row,
                       .rows = std::min(tiling_.job_rows, whole.end - row),
                       .first_column = columns_.begin,
                       .columns = columns_.size(),
                       .inputs = inputs_,
                       .input_stride = footprint_.input_bytes,
                       .vectors = slab_.size(),
                       .sums = tile + (row - whole.begin),
                       .sums_stride = whole.size(),
                       .scratch = scratch});
  }
  const auto factors = compute::weights_of(product_.matrix).factors();
  for (std::size_t row = rows.begin; row < rows.end && !factors.empty(); ++row) {
    const float factor = factors[row / (product_.matrix.rows() / factors.size())];
    for (std::size_t v = 0; v < slab_.size(); ++v) tile[v * whole.size() + row - whole.begin] *= factor;
  }
  return {tile + (rows.begin - whole.begin), whole.size()};
}

}  // namespace llmcore::cpu
