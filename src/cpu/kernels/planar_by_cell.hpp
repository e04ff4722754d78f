#pragma once

#include "cpu/kernels/planar_input.hpp"
#include "cpu/kernels/planar_operands.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// The general way to scale integer products: each cell's becomes a float, and meets float scales.
template <class Arithmetic, int Cells>
struct ByCell {
  using Input = InputCell<typename Arithmetic::Integer, slice_columns / Cells>;
  static constexpr std::size_t input_cell_bytes = sizeof(Input);
  static constexpr auto round = round_cells<Input>;

  static void expand(const CodedTiles& matrix, std::size_t tile, std::size_t first_slice, std::size_t slices,
                     Workspace& workspace) {
    expand_scales(matrix, tile, first_slice, slices, workspace.scales);
  }

  /// Adds a span's products with `Vectors` inputs to their sums.
  template <class Codes, std::size_t Vectors>
  [[gnu::flatten]] static void accumulate(const Span& span, const std::byte* input, std::size_t stride,
                                          TileSums* __restrict sums) {
    const bool has_minimum = span.has_minimum;
    const auto* scales = static_cast<const CellScales*>(span.scales);
    Codes slice(span);
    for (std::size_t left = span.slices; left > 0; --left, slice.advance()) {
      slice.prefetch();
#pragma GCC unroll 2
      for (int cell = 0; cell < Cells; ++cell, ++scales, input += sizeof(Input)) {
        I32 dots[Vectors][tile_vectors]{};
        dot_cell<Arithmetic, Cells, Vectors>(
            slice, cell, input, stride,
            [&](std::size_t v, std::size_t part, auto run) { dots[v][part] += Arithmetic::total(run); });
        if (has_minimum) {
          add_cell<true>(dots, input, stride, *scales, sums);
        } else {
          add_cell<false>(dots, input, stride, *scales, sums);
        }
      }
    }
  }

 private:
  template <bool Minimum, std::size_t Vectors>
  static void add_cell(const I32 (&dots)[Vectors][tile_vectors], const std::byte* inputs, std::size_t stride,
                       const CellScales& scales, TileSums* __restrict sums) {
    for_each_sum<Vectors>([&](std::size_t v, std::size_t part) {
      const auto& input = *reinterpret_cast<const Input*>(inputs + v * stride);
      const F32 product = fma(to_float(dots[v][part]), splat(input.factor), splat(input.bias_term));
      const F32 sum = fma(product, scales.scale[part], sums[v].parts[part]);
      sums[v].parts[part] = Minimum ? fma(splat(input.minimum_term), scales.minimum[part], sum) : sum;
    });
  }
};

}  // namespace llmcore::cpu::LLMCORE_ISA
