// Products of coded tiles with inputs rounded to 8 or 16 bits.
//
// A lone vector reads the packed codes directly. A batch first unpacks a span into a panel, so that all its
// vectors share that work. Both run `accumulate`, whose integer sums are exact and whose float operations
// have one order: that is why the size of a batch cannot change a bit of the result.

#include "cpu/dispatch.hpp"
#include "cpu/kernels/planar_by_cell.hpp"
#include "cpu/kernels/planar_by_stretch.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

/// The kernels for one width of code, cell and input.
struct Plan {
  using Accumulate = void (*)(const Span&, const std::byte*, std::size_t, TileSums*);
  void (*round)(const float*, std::size_t, InputTerms, std::byte*);
  void (*expand)(const CodedTiles&, std::size_t, std::size_t, std::size_t, Workspace&);
  Accumulate direct;
  void (*unpack)(const Span&);
  Accumulate batch;
  std::size_t panel_slices;
  std::size_t input_cell_bytes;
  bool lowers_codes;
};

template <class Scaling, class Arithmetic, class Codes>
constexpr Plan plan_of() {
  using Panel = PanelCodes<Arithmetic::steps_per_quad>;
  constexpr std::size_t fitting = Workspace::panel_bytes / Panel::slice_bytes;
  return {.round = Scaling::round,
          .expand = Scaling::expand,
          .direct = Scaling::template accumulate<Codes, 1>,
          .unpack = unpack<Codes, Panel>,
          .batch = Scaling::template accumulate<Panel, batch_width>,
          .panel_slices = fitting < span_slices ? fitting : span_slices,
          .input_cell_bytes = Scaling::input_cell_bytes,
          .lowers_codes = Codes::lowered};
}

template <template <class, int> class Scaling, class Arithmetic, class Packed, bool Levels,
          bool Lowered = false>
Plan make_plan(const CodedTiles& matrix) {
  using Codes = PackedCodes<Arithmetic, Packed, Levels, Lowered>;
  return cells_per_slice(matrix) == 1 ? plan_of<Scaling<Arithmetic, 1>, Arithmetic, Codes>()
                                      : plan_of<Scaling<Arithmetic, 2>, Arithmetic, Codes>();
}

/// Takes 8-bit inputs where they are faster, which needs at least two products to a narrow sum.
template <class Packed, bool Levels, int LargestCode>
Plan plan_for_codes(const CodedTiles& matrix, Precision precision) {
  constexpr bool lowered = signed_byte_dots && LargestCode > 127;
  constexpr int dots = byte_dots_per_sum(lowered ? 127 : LargestCode);
  if constexpr (dots >= 2) {
    using Arithmetic = Bytes<dots >= 8 ? 8 : dots >= 4 ? 4 : 2>;
    if constexpr (std::is_same_v<ByteSums, I16> && LargestCode > 1 && !Levels) {
      if (precision == Precision::fast && matrix.has_stretches)
        return make_plan<ByStretch, Arithmetic, Packed, false>(matrix);
    }
    if (precision == Precision::fast) return make_plan<ByCell, Arithmetic, Packed, Levels, lowered>(matrix);
  }
  return make_plan<ByCell, Words, Packed, Levels>(matrix);
}

Plan plan_for(const CodedTiles& matrix, Precision precision) {
  if (matrix.meaning.largest_level > 31) return plan_for_codes<Packing<4>, true, 255>(matrix, precision);
  if (matrix.meaning.largest_level > 0) return plan_for_codes<Packing<4>, true, 31>(matrix, precision);
  return with_packing(matrix.code_bits, [&]<int Bits>(Packing<Bits>) {
    return plan_for_codes<Packing<Bits>, false, (1 << Bits) - 1>(matrix, precision);
  });
}

std::size_t input_cell_bytes(const CodedTiles& matrix, Precision precision) {
  return plan_for(matrix, precision).input_cell_bytes;
}

void round_input(const CodedTiles& matrix, Precision precision, const float* values, std::size_t cells,
                 std::byte* input) {
  const Plan plan = plan_for(matrix, precision);
  const CodeMeaning& meaning = matrix.meaning;
  const float bias = meaning.bias - (plan.lowers_codes ? 128 * meaning.multiplier : 0);
  plan.round(values, cells, {meaning.multiplier, bias, matrix.min_multiplier}, input);
}

void add_span(const Plan& plan, const Span& span, const std::byte* inputs, const ProductJob& job,
              TileSums* sums) {
  if (job.vectors >= batch_width) plan.unpack(span);
  std::size_t v = 0;
  for (; v + batch_width <= job.vectors; v += batch_width) {
    plan.batch(span, inputs + v * job.input_stride, job.input_stride, sums + v);
  }
  for (; v < job.vectors; ++v) plan.direct(span, inputs + v * job.input_stride, 0, sums + v);
}

void multiply(const CodedTiles& matrix, const ProductJob& job) {
  const Plan plan = plan_for(matrix, job.precision);
  const SliceCover cover(job);
  const std::size_t cells = cells_per_slice(matrix);
  const std::byte* inputs = job.inputs - (cover.columns_before > 0 ? plan.input_cell_bytes : 0);
  for_each_tile(job, [&](std::size_t tile, Workspace& workspace) {
    for (std::size_t first = cover.first; first < cover.end; first += plan.panel_slices) {
      const Span span{.codes = SliceCursor(matrix, tile, first),
                      .panel = workspace.panel,
                      .scales = workspace.scales,
                      .levels = matrix.meaning.levels,
                      .slices = min(plan.panel_slices, cover.end - first),
                      .has_bias = matrix.meaning.bias != 0,
                      .has_minimum = matrix.minimums.numbers != nullptr};
      plan.expand(matrix, tile, first, span.slices, workspace);
      // A cell outside the job meets zeros, but that would not cancel an infinite scale.
      if (first == cover.first && cover.columns_before > 0) workspace.scales[0] = {};
      if (first + span.slices == cover.end && cover.columns_after > 0)
        workspace.scales[cells * span.slices - 1] = {};
      add_span(plan, span, inputs + (first - cover.first) * cells * plan.input_cell_bytes, job,
               workspace.sums);
    }
  });
}

}  // namespace

template <>
const PlanarIntegerKernels& table<PlanarIntegerKernels>() {
  static constexpr PlanarIntegerKernels functions{
      .round = round_input, .input_cell_bytes = input_cell_bytes, .multiply = multiply};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
