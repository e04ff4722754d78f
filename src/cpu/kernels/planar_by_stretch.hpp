#pragma once

#include "cpu/kernels/planar_input.hpp"
#include "cpu/kernels/planar_operands.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// A faster way for sub-blocks, where bytes are summed in 16 bits: the multiplication that widens those sums
/// applies the integer sub-scale for free. Floats then come in once for each stretch, whose input values
/// share one step.
template <class Arithmetic, int Cells>
class ByStretch {
  static constexpr std::size_t slices = stretch_columns / slice_columns;
  static constexpr std::size_t cells = slices * Cells;

  struct Input {
    std::int8_t values[stretch_columns];
    std::int16_t cell_sums[8];
    InputTerms terms;  ///< Each multiplied by the step, and the bias negated.
    float unused;      ///< Makes the size a whole number of words for each cell.
  };

  /// A lane of `pairs` holds the numbers of two neighbouring cells.
  using Pairs = I16[cells / 2][tile_vectors];

  struct Scales {
    I16 sub_scales[cells][tile_vectors];  ///< Each twice in its lane.
    Pairs sub_scale_pairs;
    Pairs sub_minimum_pairs;
    F32 scale[tile_vectors];
    F32 minimum[tile_vectors];
  };
  static_assert(span_slices / slices * sizeof(Scales) <= sizeof(Workspace::scales) &&
                sizeof(Input) % cells == 0);

 public:
  static constexpr std::size_t input_cell_bytes = sizeof(Input) / cells;

  static void round(const float* values, std::size_t cell_count, InputTerms terms, std::byte* inputs) {
    constexpr std::size_t columns = slice_columns / Cells;
    for (std::size_t i = 0; i < cell_count / cells; ++i, values += stretch_columns) {
      Input& input = reinterpret_cast<Input*>(inputs)[i];
      const float step = step_for<std::int8_t, stretch_columns>(values);
      for (std::size_t cell = 0; cell < cells; ++cell) {
        input.cell_sums[cell] = static_cast<std::int16_t>(
            round_values<columns>(values + cell * columns, step, input.values + cell * columns));
      }
      input.terms = {terms.multiplier * step, -terms.bias * step, terms.min_multiplier * step};
    }
  }

  static void expand(const CodedTiles& matrix, std::size_t tile, std::size_t first_slice,
                     std::size_t slice_count, Workspace& workspace) {
    auto* scales = reinterpret_cast<Scales*>(workspace.scales);
    for (std::size_t slice = first_slice; slice < first_slice + slice_count; slice += slices, ++scales) {
      const std::size_t block = tile * matrix.blocks + slice * Cells / matrix.grid.cells_per_block;
      const std::size_t cell = (tile * matrix.slices + slice) * Cells;
      load_block(matrix.scales, block, scales->scale);
      load_cells<1>(matrix.sub_scales, cell, scales->sub_scales);
      if (matrix.meaning.bias != 0) load_cells<2>(matrix.sub_scales, cell, scales->sub_scale_pairs);
      if (matrix.minimums.numbers == nullptr) continue;
      load_block(matrix.minimums, block, scales->minimum);
      load_cells<2>(matrix.sub_minimums, cell, scales->sub_minimum_pairs);
    }
  }

  /// Adds a span's products with `Vectors` inputs to their sums.
  template <class Codes, std::size_t Vectors>
  [[gnu::flatten]] static void accumulate(const Span& span, const std::byte* input, std::size_t stride,
                                          TileSums* __restrict sums) {
    const auto* scales = static_cast<const Scales*>(span.scales);
    Codes slice(span);
    for (std::size_t left = span.slices; left > 0; left -= slices, ++scales, input += sizeof(Input)) {
      I32 dots[Vectors][tile_vectors]{};
#pragma GCC unroll 1
      for (std::size_t i = 0; i < slices; ++i, slice.advance()) {
        slice.prefetch();
        for_each_index<Cells>([&](int cell) {
          const std::size_t index = i * Cells + cell;
          dot_cell<Arithmetic, Cells, Vectors>(slice, cell, input + index * (slice_columns / Cells), stride,
                                               [&](std::size_t v, std::size_t part, I16 run) {
                                                 dots[v][part] = dot_words(dots[v][part], run,
                                                                           scales->sub_scales[index][part]);
                                               });
        });
      }
      const auto input_of = [&](std::size_t v) -> const Input& {
        return *reinterpret_cast<const Input*>(input + v * stride);
      };
      const auto add = [&](const F32(&factors)[tile_vectors], float InputTerms::*term, auto integer_of) {
        for_each_sum<Vectors>([&](std::size_t v, std::size_t part) {
          const F32 product = to_float(integer_of(v, part)) * (input_of(v).terms.*term);
          sums[v].parts[part] = fma(product, factors[part], sums[v].parts[part]);
        });
      };
      const auto weighted_by = [&](const Pairs& pairs) {
        return [&](std::size_t v, std::size_t part) { return weighted_sum(input_of(v), pairs, part); };
      };
      add(scales->scale, &InputTerms::multiplier,
          [&](std::size_t v, std::size_t part) { return dots[v][part]; });
      if (span.has_bias) add(scales->scale, &InputTerms::bias, weighted_by(scales->sub_scale_pairs));
      if (span.has_minimum)
        add(scales->minimum, &InputTerms::min_multiplier, weighted_by(scales->sub_minimum_pairs));
    }
  }

 private:
  /// Fills each lane from `PerLane` consecutive cells.
  template <std::size_t PerLane>
  static void load_cells(CellRun run, std::size_t first_cell, I16 (&to)[cells / PerLane][tile_vectors]) {
    const std::byte* codes = run.codes + first_cell * tile_rows;
    prefetch(codes, cells * tile_rows, scale_prefetch_distance);
    for_each_sum<cells / PerLane>([&](std::size_t i, std::size_t part) {
      const std::byte* low = codes + i * PerLane * tile_rows + part * lanes;
      to[i][part] =
          I16(load_u8(low) | load_u8(low + (PerLane - 1) * tile_rows) << 16) - broadcast<I16>(run.bias);
    });
  }

  /// The sum over the cells of their number in `pairs` times the sum of their input values.
  static I32 weighted_sum(const Input& input, const Pairs& pairs, std::size_t part) {
    I32 sum{};
    for_each_index<cells / 2>([&](std::size_t pair) {
      sum = dot_words(sum, I16(broadcast<I32>(load<std::int32_t>(input.cell_sums + 2 * pair))),
                      pairs[pair][part]);
    });
    return sum;
  }
};

}  // namespace llmcore::cpu::LLMCORE_ISA
