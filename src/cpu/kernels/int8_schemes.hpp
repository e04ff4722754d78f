#pragma once

// The ways to multiply int8 codes by an input vector.
//
// A lane of weights holds a quad of codes. A scheme turns the four matching inputs into `planes` 32-bit words,
// and `add` multiplies a vector of quads by one plane's words. Inputs share a scale within a group of columns,
// which is short enough that integer sums cannot overflow.

#include "cpu/kernels/int8_panels.hpp"
#include "dots.hpp"

namespace llmcore::cpu::LLMCORE_ISA::int8 {

/// Whether four byte products go straight into a 32-bit sum, rather than through saturating 16-bit pairs.
inline constexpr bool has_byte_dot = sizeof(ByteSums{}[0]) == 4;

inline U32 join_bytes(I32 a, I32 b, I32 c, I32 d) {
  return (U32(a) & 0xFF) | (U32(b) & 0xFF) << 8 | (U32(c) & 0xFF) << 16 | U32(d) << 24;
}

inline I32 add_byte_dots(I32 sums, U32 quads, U32 inputs) {
  if constexpr (has_byte_dot) {
    return I32(dot_bytes(ByteSums(sums), U8(quads), I8(inputs)));
  } else {
    return dot_words(sums, I16(dot_bytes(ByteSums{}, U8(quads), I8(inputs))), broadcast<I16>(1));
  }
}

/// Inputs as they are.
struct Floats {
  using Sums = F32;
  static constexpr size_t planes = 4;
  static constexpr size_t parts = 1;
  static constexpr size_t group_columns = 256;

  static U32 unpack(U32 quads, size_t plane) {
    return U32(to_float(I32(toggle_bias(quads) << (24 - 8 * plane)) >> 24));
  }
  static F32 add(F32 sums, U32 weights, U32 inputs) { return fma(F32(weights), F32(inputs), sums); }
};

/// Inputs as int16: the even columns of a quad in one plane and the odd ones in the other.
struct Words {
  using Sums = I32;
  static constexpr size_t planes = 2;
  static constexpr size_t parts = 1;
  static constexpr size_t group_columns = 256;
  static constexpr float limit = 32767;
  static constexpr bool limits_pairs = false;

  static U32 encode(const I32 (&inputs)[4], size_t plane) {
    return (U32(inputs[plane]) & 0xFFFF) | U32(inputs[plane + 2]) << 16;
  }
  static U32 unpack(U32 quads, size_t plane) {
    return U32(plane == 0 ? U16(quads) & 0xFF : U16(quads) >> 8);
  }
  static I32 add(I32 sums, U32 weights, U32 inputs) { return dot_words(sums, I16(weights), I16(inputs)); }
};

/// Inputs as `low + 256 * high` in two planes of int8, each with sums of its own (a part). Where there is a byte
/// dot product, this is at least as fast as `Words` and has nothing to unpack.
struct SplitWords {
  using Sums = I32;
  static constexpr size_t planes = 2;
  static constexpr size_t parts = 2;
  static constexpr size_t group_columns = 256;
  static constexpr float limit = 127 * 256 + 127;
  static constexpr bool limits_pairs = false;

  static U32 encode(const I32 (&inputs)[4], size_t plane) {
    const auto byte = [&](size_t i) { return plane == 0 ? inputs[i] : (inputs[i] + 128) >> 8; };
    return join_bytes(byte(0), byte(1), byte(2), byte(3));
  }
  static U32 unpack(U32 quads, size_t) { return quads; }
  static I32 add(I32 sums, U32 weights, U32 inputs) { return add_byte_dots(sums, weights, inputs); }
};

/// Inputs as int8. Without a byte dot product the sum of each pair of inputs obeys the limit too, so that two
/// products with codes of up to 255 never saturate.
struct Bytes {
  using Sums = I32;
  static constexpr size_t planes = 1;
  static constexpr size_t parts = 1;
  static constexpr size_t group_columns = 64;
  static constexpr float limit = 127;
  static constexpr bool limits_pairs = !has_byte_dot;

  static U32 encode(const I32 (&inputs)[4], size_t) {
    return join_bytes(inputs[0], inputs[1], inputs[2], inputs[3]);
  }
  static U32 unpack(U32 quads, size_t) { return quads; }
  static I32 add(I32 sums, U32 weights, U32 inputs) { return add_byte_dots(sums, weights, inputs); }
};

template <class Scheme>
inline constexpr bool is_integer = std::is_same_v<typename Scheme::Sums, I32>;

/// A rounded input vector is a run of these.
template <class Scheme>
struct InputGroup {
  static constexpr size_t quads = Scheme::group_columns / quad_columns;

  std::uint32_t words[Scheme::planes][quads];
  float scale;
  std::int32_t offset;  ///< Cancels the bias of the codes.
};

/// The largest magnitude that must fit the scheme's limit; NaN or infinite if any value is.
template <class Scheme>
inline float peak_of(const F32 (&columns)[InputGroup<Scheme>::quads / lanes][4]) {
  I32 peak{};  // Compared as bits, where NaN is greatest.
  for (const auto& quad : columns) {
    for (const F32 values : quad) peak = max(peak, I32(abs(values)));
    if constexpr (Scheme::limits_pairs) {
      peak = max(peak, max(I32(abs(quad[0] + quad[1])), I32(abs(quad[2] + quad[3]))));
    }
  }
  return __builtin_bit_cast(float, max_of(peak));
}

/// Rounds a whole group of values.
template <class Scheme>
inline void round_group(const float* values, InputGroup<Scheme>& group) {
  constexpr size_t runs = InputGroup<Scheme>::quads / lanes;
  F32 columns[runs][4];
  for (size_t run = 0; run < runs; ++run) load_deinterleaved(values + run * vector_bytes, columns[run]);

  if constexpr (is_integer<Scheme>) {
    const float peak = peak_of<Scheme>(columns);
    if (!__builtin_isfinite(peak)) {
      group = {.words = {}, .scale = __builtin_nanf(""), .offset = 0};
      return;
    }
    group.scale = max(peak / Scheme::limit, 0x1p-126f);  // A smaller scale would have no inverse.
    const float inverse = 1 / group.scale;
    I32 total{};
    for (size_t run = 0; run < runs; ++run) {
      I32 rounded[4];
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) total += rounded[i] = round_to_int(columns[run][i] * inverse);
#pragma GCC unroll 4
      for (size_t plane = 0; plane < Scheme::planes; ++plane) {
        store(&group.words[plane][run * lanes], Scheme::encode(rounded, plane));
      }
    }
    group.offset = -code_bias * sum_of(total);
  } else {
    for (size_t run = 0; run < runs; ++run) {
      for (size_t i = 0; i < 4; ++i) store(&group.words[i][run * lanes], columns[run][i]);
    }
    group.scale = 1;
    group.offset = 0;
  }
}

template <class Scheme>
size_t input_bytes(size_t columns) {
  const size_t bytes = divide_up(columns, Scheme::group_columns) * sizeof(InputGroup<Scheme>);
  return round_up(bytes, scratch_alignment);
}

template <class Scheme>
void round_input(const float* values, size_t columns, std::byte* input) {
  auto* group = reinterpret_cast<InputGroup<Scheme>*>(input);
  float padded[Scheme::group_columns];
  for (size_t first = 0; first < columns; first += Scheme::group_columns, ++group) {
    const float* from = values + first;
    if (const size_t left = columns - first; left < Scheme::group_columns) {
      __builtin_memcpy(padded, from, left * sizeof(float));
      __builtin_memset(padded + left, 0, sizeof padded - left * sizeof(float));
      from = padded;
    }
    round_group(from, *group);
  }
}

}  // namespace llmcore::cpu::LLMCORE_ISA::int8
