// Products of coded tiles with inputs rounded to 8 or 16 bits.
//
// A lone vector reads the packed codes directly. A batch first unpacks a span into a panel, so that all its
// vectors share that work. Both run `accumulate`, whose integer sums are exact and whose float operations
// have one order: that is why the size of a batch cannot change a bit of the result.

#include "cpu/dispatch.hpp"
#include "cpu/kernels/planar_input.hpp"
#include "cpu/kernels/planar_job.hpp"
#include "dots.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

/// 8-bit inputs. `StepsPerSum` products are added before the sum is widened.
template <int StepsPerSum>
struct Bytes {
  using Integer = std::int8_t;
  using Sums = ByteSums;
  static constexpr int steps_per_quad = 1;
  static constexpr int steps_per_sum = StepsPerSum;

  static U8 operand(U8 codes, int /*step*/) { return codes; }
  static Sums dot(Sums sums, U8 codes, I32 values) { return dot_bytes(sums, codes, I8(values)); }
  static I32 total(Sums sums) { return widen(sums); }
};

/// 16-bit inputs. A quad takes two steps: its even codes, then its odd ones.
struct Words {
  using Integer = std::int16_t;
  using Sums = I32;
  static constexpr int steps_per_quad = 2;
  static constexpr int steps_per_sum = 16;

  static U8 operand(U8 codes, int step) { return U8(step % 2 == 0 ? U16(codes) & 0xFF : U16(codes) >> 8); }
  static Sums dot(Sums sums, U8 codes, I32 values) { return dot_words(sums, I16(codes), I16(values)); }
  static I32 total(Sums sums) { return sums; }
};

/// Some slices of one tile.
struct Span {
  SliceCursor codes;
  std::byte* panel;
  const CellScales* scales;
  const std::uint8_t* levels;
  std::size_t slices;
  bool has_minimum;
};

/// Reads codes as `prepare` left them, looked up if there are `Levels`, and less 128 if `Lowered`.
template <class Arithmetic, class Packed, bool Levels, bool Lowered>
class PackedCodes {
 public:
  static constexpr bool lowered = Lowered;

  explicit PackedCodes(const Span& span) : levels_(broadcast_16_bytes(span.levels)), cursor_(span.codes) {}

  U8 operand(std::size_t part, int step) const {
    U8 codes = Packed::quad(cursor_.planes(part), step / Arithmetic::steps_per_quad);
    if constexpr (Levels) codes = lookup(levels_, codes);
    if constexpr (Lowered) codes ^= 0x80;
    return Arithmetic::operand(codes, step);
  }

  [[gnu::always_inline]] void prefetch() const { cursor_.prefetch_parts(Packed::part_bytes); }
  void advance() { cursor_.advance(); }

 private:
  U8 levels_;
  SliceCursor cursor_;
};

/// Holds codes as a dot product takes them, a vector for each step.
template <int StepsPerQuad>
class PanelCodes {
 public:
  static constexpr int steps = slice_quads * StepsPerQuad;
  static constexpr std::size_t slice_bytes = steps * tile_vectors * vector_bytes;

  explicit PanelCodes(const Span& span) : slice_(span.panel) {}

  std::byte* place(std::size_t part, int step) const {
    return slice_ + (step * tile_vectors + part) * vector_bytes;
  }
  U8 operand(std::size_t part, int step) const { return load<U8>(place(part, step)); }

  void prefetch() const {}
  void advance() { slice_ += slice_bytes; }

 private:
  std::byte* slice_;
};

/// The exact products of one cell with each input.
template <class Arithmetic, class Codes, class Input, std::size_t Vectors>
[[gnu::always_inline]] inline void dot_cell(const Codes& slice, int cell,
                                            const Input* const (&inputs)[Vectors],
                                            I32 (&dots)[Vectors][tile_vectors]) {
  constexpr int steps = sizeof(Input::values) / 4;
  constexpr int run = steps < Arithmetic::steps_per_sum ? steps : Arithmetic::steps_per_sum;
#pragma GCC unroll 4
  for (int first = 0; first < steps; first += run) {
    typename Arithmetic::Sums sums[Vectors][tile_vectors]{};
#pragma GCC unroll 16
    for (int i = 0; i < run; ++i) {
      const int step = first + i;
      U8 codes[tile_vectors];
      for_each_part([&](std::size_t part) { codes[part] = slice.operand(part, cell * steps + step); });
      for_each_sum<Vectors>([&](std::size_t v, std::size_t part) {
        const auto values =
            load<std::int32_t>(reinterpret_cast<const std::byte*>(inputs[v]->values) + 4 * step);
        sums[v][part] = Arithmetic::dot(sums[v][part], codes[part], broadcast<I32>(values));
      });
    }
    for_each_sum<Vectors>(
        [&](std::size_t v, std::size_t part) { dots[v][part] += Arithmetic::total(sums[v][part]); });
  }
}

template <bool Minimum, class Input, std::size_t Vectors>
[[gnu::always_inline]] inline void add_cell(const I32 (&dots)[Vectors][tile_vectors],
                                            const Input* const (&inputs)[Vectors], const CellScales& scales,
                                            TileSums* __restrict sums) {
  for_each_sum<Vectors>([&](std::size_t v, std::size_t part) {
    const Input& input = *inputs[v];
    const F32 product = fma(to_float(dots[v][part]), splat(input.factor), splat(input.bias_term));
    const F32 sum = fma(product, scales.scale[part], sums[v].parts[part]);
    sums[v].parts[part] = Minimum ? fma(splat(input.minimum_term), scales.minimum[part], sum) : sum;
  });
}

/// Adds one cell's products with `Vectors` inputs to their sums.
template <class Arithmetic, class Input, std::size_t Vectors, class Codes>
[[gnu::always_inline]] inline void multiply_cell(const Codes& slice, int cell, const CellScales& scales,
                                                 bool has_minimum, const std::byte* input,
                                                 std::size_t input_stride, TileSums* sums) {
  const Input* inputs[Vectors];
  for_each_index<Vectors>(
      [&](std::size_t v) { inputs[v] = reinterpret_cast<const Input*>(input + v * input_stride); });
  I32 dots[Vectors][tile_vectors]{};
  dot_cell<Arithmetic>(slice, cell, inputs, dots);
  if (has_minimum) return add_cell<true>(dots, inputs, scales, sums);
  add_cell<false>(dots, inputs, scales, sums);
}

/// Adds a span's products with `Vectors` inputs to their sums.
template <class Arithmetic, class Codes, int Cells, std::size_t Vectors>
[[gnu::flatten]] void accumulate(const Span& span, const std::byte* input, std::size_t input_stride,
                                 TileSums* __restrict sums) {
  using Input = InputCell<typename Arithmetic::Integer, slice_columns / Cells>;
  const bool has_minimum = span.has_minimum;
  const CellScales* scales = span.scales;
  Codes slice(span);
  for (std::size_t left = span.slices; left > 0; --left, slice.advance()) {
    slice.prefetch();
#pragma GCC unroll 2
    for (int cell = 0; cell < Cells; ++cell, ++scales, input += sizeof(Input)) {
      multiply_cell<Arithmetic, Input, Vectors>(slice, cell, *scales, has_minimum, input, input_stride, sums);
    }
  }
}

template <class Codes, class Panel>
[[gnu::flatten]] void unpack(const Span& span) {
  Codes slice(span);
  Panel panel(span);
  for (std::size_t left = span.slices; left > 0; --left, slice.advance(), panel.advance()) {
    slice.prefetch();
    for (std::size_t part = 0; part < tile_vectors; ++part) {
      // All reads come before the writes, which for all the compiler knows could change the codes.
      U8 operands[Panel::steps];
      for_each_index<Panel::steps>([&](int step) { operands[step] = slice.operand(part, step); });
      for_each_index<Panel::steps>([&](int step) { store(panel.place(part, step), operands[step]); });
    }
  }
}

/// The kernels for one width of code, cell and input.
struct Plan {
  using Accumulate = void (*)(const Span&, const std::byte*, std::size_t, TileSums*);
  void (*round)(const float*, std::size_t, InputTerms, std::byte*);
  Accumulate direct;
  void (*unpack)(const Span&);
  Accumulate batch;
  std::size_t panel_slices;
  std::size_t input_cell_bytes;
  bool lowers_codes;
};

template <class Arithmetic, class Codes, int Cells>
constexpr Plan plan_of() {
  using Input = InputCell<typename Arithmetic::Integer, slice_columns / Cells>;
  using Panel = PanelCodes<Arithmetic::steps_per_quad>;
  constexpr std::size_t fitting = Workspace::panel_bytes / Panel::slice_bytes;
  return {.round = round_cells<Input>,
          .direct = accumulate<Arithmetic, Codes, Cells, 1>,
          .unpack = unpack<Codes, Panel>,
          .batch = accumulate<Arithmetic, Panel, Cells, batch_width>,
          .panel_slices = fitting < span_slices ? fitting : span_slices,
          .input_cell_bytes = sizeof(Input),
          .lowers_codes = Codes::lowered};
}

template <class Arithmetic, class Packed, bool Levels, bool Lowered = false>
Plan make_plan(const CodedTiles& matrix) {
  using Codes = PackedCodes<Arithmetic, Packed, Levels, Lowered>;
  return cells_per_slice(matrix) == 1 ? plan_of<Arithmetic, Codes, 1>() : plan_of<Arithmetic, Codes, 2>();
}

/// Takes 8-bit inputs where they are faster, which needs at least two products to a narrow sum.
template <class Packed, bool Levels, int LargestCode>
Plan plan_for_codes(const CodedTiles& matrix, Precision precision) {
  constexpr bool lowered = signed_byte_dots && LargestCode > 127;
  constexpr int dots = byte_dots_per_sum(lowered ? 127 : LargestCode);
  if constexpr (dots >= 2) {
    using Arithmetic = Bytes<dots >= 8 ? 8 : dots >= 4 ? 4 : 2>;
    if (precision == Precision::fast) return make_plan<Arithmetic, Packed, Levels, lowered>(matrix);
  }
  return make_plan<Words, Packed, Levels>(matrix);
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
                      .has_minimum = matrix.minimums.numbers != nullptr};
      expand_scales(matrix, tile, first, span.slices, workspace.scales);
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
