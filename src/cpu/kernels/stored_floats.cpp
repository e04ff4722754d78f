#include "cpu/dispatch.hpp"
#include "cpu/kernels/plain_numbers.hpp"
#include "cpu/stored_kernels.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

/// Every row of the panel with `vectors` inputs. Each pair has one chain of sums, whatever `vectors` is.
template <std::size_t vectors, class Reader>
void multiply_tile(const FloatProduct& product, std::size_t first_vector, Reader read_row) {
  const std::byte* inputs = product.inputs + first_vector * product.input_stride;
  F32 sums[panel_rows][vectors] = {};
  const auto add_products = [&](auto read) {
#pragma GCC unroll 4
    for (std::size_t r = 0; r < panel_rows; ++r) {
      const F32 weights = read(read_row, product.rows[r]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) {
        sums[r][v] = fma(weights, read(f32_reader(), inputs + v * product.input_stride), sums[r][v]);
      }
    }
  };
  std::size_t i = 0;
  for (; i + lanes <= product.columns; i += lanes) {
    add_products([i](auto reader, const std::byte* from) { return reader(from, i); });
  }
  if (const std::size_t rest = product.columns - i) {
    add_products([i, rest](auto reader, const std::byte* from) { return reader.first(from, i, rest); });
  }
#pragma GCC unroll 4
  for (std::size_t r = 0; r < panel_rows; ++r) {
#pragma GCC unroll 4
    for (std::size_t v = 0; v < vectors; ++v) {
      if (r < product.row_count)
        product.sums[(first_vector + v) * product.sums_stride + r] += sum_of(sums[r][v]);
    }
  }
}

template <class Reader>
void multiply_panel_of(const FloatProduct& product, Reader read_row) {
  constexpr std::size_t tile_vectors = 3;
  std::size_t v = 0;
  for (; v + tile_vectors <= product.vectors; v += tile_vectors)
    multiply_tile<tile_vectors>(product, v, read_row);
  for (; v < product.vectors; ++v) multiply_tile<1>(product, v, read_row);
}

void multiply_panel(const FloatProduct& product) {
  if (product.number == PlainNumber::f16) return multiply_panel_of(product, f16_reader());
  if (product.number == PlainNumber::bf16) return multiply_panel_of(product, bf16_reader());
  multiply_panel_of(product, f32_reader());
}

}  // namespace

template <>
const StoredFloatKernels& table<StoredFloatKernels>() {
  static constexpr StoredFloatKernels functions{.multiply = multiply_panel};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
