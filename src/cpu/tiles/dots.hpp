#pragma once

// The ways to multiply levels by quantized inputs. Each is exact, so their order is free.
//
// A quad of inputs is `steps` 32-bit words. `add` multiplies a quad of levels, as `operand` gives it for a
// step, by that step's word.

#include "cpu/simd/shuffles.hpp"
#include "cpu/tiles/tile.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

using HalfWords = std::int16_t __attribute__((vector_size(2 * lanes)));

/// By way of 16 bits, since GCC narrows from 32 to 8 one lane at a time.
inline void store_bytes(std::int8_t* to, I32 values) {
  using QuarterBytes = std::int8_t __attribute__((vector_size(lanes)));
  store(to, __builtin_convertvector(__builtin_convertvector(values, HalfWords), QuarterBytes));
}

/// What inputs of one byte, or of two that lie apart, share.
template <std::size_t bytes>
struct BytePlanes {
  static constexpr std::size_t steps = bytes;
  static constexpr std::size_t operands = 1;

  static constexpr std::size_t input_offset(std::size_t quad, std::size_t step) {
    return step * slice_columns + quad * quad_columns;
  }
  static U8 operand(U8 levels, std::size_t /*index*/) { return levels; }

  /// A value is `low + 256 * high`.
  static void store_inputs(std::int8_t* slice, std::size_t column, I32 values) {
    store_bytes(slice + column, values);
    if constexpr (bytes == 2) store_bytes(slice + slice_columns + column, (values + 128) >> 8);
  }
};

/// Inputs of 8 or 16 bits, where four byte products go straight into a 32-bit sum.
template <std::size_t bytes, class Sums>
struct ByteDots : BytePlanes<bytes> {
  static constexpr float limit = bytes == 1 ? 127 : 127 * 256 + 127;
  static constexpr int largest_level = UINT8_MAX;
  static constexpr std::size_t widest = bytes == 1 ? 6 : 4;

  Sums sums[bytes];

  void start(I32 offset) {
    unrolled<bytes>([&](std::size_t i) { sums[i] = i == 0 ? offset : I32{}; });
  }
  void add(U8 levels, I32 inputs, std::size_t /*quad*/, std::size_t step) {
    sums[step] = dot_bytes(sums[step], levels, I8(inputs));
  }
  /// It may wrap around on the way, but the result fits.
  I32 total(I32 /*offset*/) const {
    return bytes == 1 ? sums[0] : I32(U32(sums[0]) + (U32(sums[bytes - 1]) << 8));
  }
};

/// Inputs of 8 bits, where byte products are added in 16 bits. Those hold the sum of `run` quads.
template <std::size_t run, class Sums>
struct NarrowDots : BytePlanes<1> {
  static constexpr float limit = 127;
  static constexpr int largest_level = INT16_MAX / (2 * 127 * run);
  static constexpr std::size_t widest = 4;

  I32 sums;
  Sums recent;

  void start(I32 /*offset*/) { sums = I32{}; }
  void add(U8 levels, I32 inputs, std::size_t quad, std::size_t /*step*/) {
    if (quad > 0 && quad % run == 0) sums = widened();
    recent = dot_bytes(quad % run == 0 ? Sums{} : recent, levels, I8(inputs));
  }
  I32 total(I32 offset) const { return widened() + offset; }
  I32 widened() const { return dot_int16(sums, recent, broadcast<I16>(1)); }
};

/// Inputs of 16 bits, with levels widened to match: a quad's even columns, then its odd ones.
struct Int16Dots {
  static constexpr std::size_t steps = 2;
  static constexpr std::size_t operands = 2;
  static constexpr float limit = 32767;
  static constexpr int largest_level = UINT8_MAX;
  static constexpr std::size_t widest = 4;

  static constexpr std::size_t input_offset(std::size_t quad, std::size_t step) {
    return (2 * quad + step) * 4;
  }
  static U8 operand(U8 levels, std::size_t index) {
    return U8(index == 0 ? U16(levels) & 0xFF : U16(levels) >> 8);
  }

  static constexpr std::size_t even_first(std::size_t lane) {
    return lane / 4 * 4 + lane % 2 * 2 + lane / 2 % 2;
  }
  static void store_inputs(std::int8_t* slice, std::size_t column, I32 values) {
    store(slice + 2 * column, __builtin_convertvector(pick<even_first>(values, values), HalfWords));
  }

  I32 sums;

  void start(I32 offset) { sums = offset; }
  void add(U8 levels, I32 inputs, std::size_t /*quad*/, std::size_t /*step*/) {
    sums = dot_int16(sums, I16(levels), I16(inputs));
  }
  I32 total(I32 /*offset*/) const { return sums; }
};

}  // namespace llmcore::cpu::LLMCORE_ISA
