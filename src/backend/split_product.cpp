#include "llmcore/compute/split_product.hpp"

#include "backend/split_parts.hpp"
#include "base/error.hpp"
#include "compute/checks.hpp"
#include "compute/handles.hpp"
#include "cpu/product_plan.hpp"

namespace llmcore {
namespace {

/// Calls `step` of the plan. There is none if the products have nothing to write.
template <auto step>
void run_part(const Product& first, const Product& second, bool gated, std::size_t part, std::size_t parts,
              std::span<std::byte> scratch) {
  check_part(part, parts, SplitProduct::max_parts);
  if (!first.matrix) return;
  const cpu::ProductPlan plan(first, second, gated, parts);
  (plan.*step)(part, aligned_scratch(scratch, plan.scratch_bytes()));
}

}  // namespace

Result<SplitProduct> SplitProduct::checked(const Product& first, const Product& second, bool gated) {
  return guarded("SplitProduct", [&] {
    if (!first.matrix) fail(ErrorCode::invalid_argument, "the matrix is missing");
    const compute::Device& device = *compute::weights_of(first.matrix).device();
    if (!device.is_host())
      fail(ErrorCode::unsupported, "the matrix belongs to {}, which is no CPU", device.info().name);
    compute::Operation operation = compute::Multiply{first, second, gated};
    SplitProduct split;
    if (!compute::check(operation, device, compute::Inputs::read_first)) return split;
    auto& multiply = std::get<compute::Multiply>(operation);
    split.first_ = std::move(multiply.first);
    split.second_ = std::move(multiply.second);
    split.gated_ = gated;
    return split;
  });
}

Result<SplitProduct> SplitProduct::create(const Product& product) { return checked(product, {}, false); }

Result<SplitProduct> SplitProduct::create(const Product& first, const Product& second) {
  if (second.matrix) return checked(first, second, false);
  return guarded("SplitProduct",
                 []() -> SplitProduct { fail(ErrorCode::invalid_argument, "the second matrix is missing"); });
}

Result<SplitProduct> SplitProduct::create_gated(const Product& gate, const Product& product) {
  return checked(gate, product, true);
}

std::size_t SplitProduct::scratch_bytes(std::size_t parts) const {
  if (!first_.matrix) return 0;
  return cpu::ProductPlan(first_, second_, gated_, std::clamp<std::size_t>(parts, 1, max_parts))
             .scratch_bytes() +
         cpu::cache_line;
}

Result<void> SplitProduct::quantize(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const {
  return guarded("quantize", [&] {
    run_part<&cpu::ProductPlan::quantize>(first_, second_, gated_, part, parts, scratch);
  });
}

Result<void> SplitProduct::multiply(std::size_t part, std::size_t parts, std::span<std::byte> scratch) const {
  return guarded("multiply", [&] {
    run_part<&cpu::ProductPlan::multiply>(first_, second_, gated_, part, parts, scratch);
  });
}

}  // namespace llmcore
