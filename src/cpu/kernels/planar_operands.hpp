#pragma once

#include "cpu/kernels/planar_job.hpp"
#include "dots.hpp"

// The integer half of a product: where its operands come from, and their dot products over one cell.
namespace llmcore::cpu::LLMCORE_ISA {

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
  const void* scales;  ///< In the form that the kernel reads.
  const std::uint8_t* levels;
  std::size_t slices;
  bool has_bias;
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

/// Multiplies cell number `cell` of a slice with `Vectors` inputs, whose values lie `stride` bytes apart.
/// Each exact partial sum goes to `add(v, part, sums)`.
template <class Arithmetic, int Cells, std::size_t Vectors, class Codes, class Add>
[[gnu::always_inline]] inline void dot_cell(const Codes& slice, int cell, const std::byte* values,
                                            std::size_t stride, Add add) {
  constexpr int steps = slice_quads / Cells * Arithmetic::steps_per_quad;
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
        const I32 input = broadcast<I32>(load<std::int32_t>(values + v * stride + 4 * step));
        sums[v][part] = Arithmetic::dot(sums[v][part], codes[part], input);
      });
    }
    for_each_sum<Vectors>([&](std::size_t v, std::size_t part) { add(v, part, sums[v][part]); });
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA
