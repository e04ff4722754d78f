// Products with float inputs: the `exact` precision, plain numbers, and elements that are not integers.
// Codes are first decoded into a panel of F32, to the very values that the reference walker gives.

#include "cpu/simd/dispatch.hpp"
#include "cpu/tiles/pass.hpp"
#include "cpu/tiles/strip_reader.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;
using Kind = NumberType::Kind;

// The ways to multiply a word of plain numbers. It takes `steps` steps, each with a word of the input.

struct F32Words {
  /// What the operands of a batch are, once they are in the panel.
  using Panel = F32Words;
  static constexpr size_t columns = 1;
  static constexpr size_t steps = 1;

  static F32 operand(U32 word, size_t /*step*/) { return F32(word); }
  static F32 add(F32 sums, F32 weights, F32 inputs) { return fma(weights, inputs, sums); }
};

struct Bf16Words : F32Words {
  static constexpr size_t columns = 2;
  static constexpr size_t steps = 2;

  static F32 operand(U32 word, size_t step) { return F32(step == 0 ? word << 16 : word & 0xFFFF0000u); }
};

struct F16Words : Bf16Words {
  static F32 operand(U32 word, size_t step) { return from_f16_pair(word, step); }
};

/// Both columns in one instruction, with inputs in BF16. A template, because most sets have none.
template <class Sums>
struct Bf16Dots : F32Words {
  using Panel = Bf16Dots;
  static constexpr size_t columns = 2;

  static F32 add(Sums sums, F32 weights, F32 inputs) { return dot_bf16(sums, U32(weights), U32(inputs)); }
};

template <class Sums>
struct F16AsBf16Dots : Bf16Dots<Sums> {
  template <class Word>
  static F32 operand(Word word, size_t /*step*/) {
    return F32(f16_to_bf16(word));
  }
};

constexpr size_t widest = has_32_registers ? 8 : 6;
constexpr size_t lone_height = tile_height * most_pass_tiles;
constexpr size_t turn_words = 4;

/// Adds the products of a pass's slices, in the order of their columns, to the sums of `width` vectors.
template <class Words, size_t height, size_t width>
[[gnu::noinline, gnu::flatten]] void accumulate(const Pass& pass, size_t first_vector,
                                                Prefetcher<height>& shared) {
  Prefetcher<height> prefetcher = shared;
  const std::byte* inputs[width];
  unrolled<width>([&](size_t v) { inputs[v] = pass.inputs[first_vector + v]; });
  size_t input_offset = pass.input_offset;
  constexpr size_t slice_bytes = slice_columns / Words::columns * word_bytes;
  F32 products[width][height]{};
  const size_t end = end_slice(pass) * slice_bytes;
  for (size_t at = first_slice(pass) * slice_bytes; at < end; at += turn_words * word_bytes) {
    asm("" : "+r"(input_offset));  // One index for all the vectors: GCC would advance a pointer for each.
    prefetcher.take_turn();
    for_each_sum<turn_words, Words::steps>([&](size_t word, size_t step) {
      F32 weights[height];
      unrolled<height>([&](size_t t) {
        weights[t] = Words::operand(load_word(pass.words, t, at + word * word_bytes), step);
      });
      unrolled<width>([&](size_t v) {
        const F32 values =
            splat(load<float>(inputs[v] + input_offset + (word * Words::steps + step) * sizeof(float)));
        unrolled<height>([&](size_t t) { products[v][t] = Words::add(products[v][t], weights[t], values); });
      });
    });
    input_offset += turn_words * Words::steps * sizeof(float);
  }
  F32* const sums = reinterpret_cast<F32*>(pass.sums) + first_vector * height;
  for_each_sum<width, height>([&](size_t v, size_t t) { sums[v * height + t] += products[v][t]; });
  shared = prefetcher;
}

template <class Words, size_t height>
void multiply_words(const Pass& pass) {
  constexpr size_t most = height > tile_height ? 1 : widest;
  const size_t turns = (end_slice(pass) - first_slice(pass)) * (slice_columns / Words::columns / turn_words);
  Prefetcher<height> prefetcher(pass.ahead, turns * divide_up(pass.vectors, most));
  for_each_width<1, most>(pass.vectors, [&](auto width, size_t first) {
    accumulate<Words, height, width>(pass, first, prefetcher);
  });
}

bool cuts_slices(const Pass& pass) {
  return pass.begin % slice_columns != 0 || pass.end % slice_columns != 0;
}

/// The panel's words for vector `h` of the rows, `tile_height` apart.
F32* panel_of(const Pass& pass, size_t h) {
  return reinterpret_cast<F32*>(pass.scratch + h / tile_height * strip_columns * word_bytes) +
         h % tile_height;
}

/// The pass with its panel as its words, where the columns beside its own become zeros.
template <size_t word_columns, size_t height>
Pass on_panel(Pass pass) {
  const auto clear = [&](size_t begin, size_t end) {
    for (size_t column = begin; column < end; ++column) {
      const std::uint32_t others = word_columns == 1 ? 0 : 0xFFFF0000u >> column % 2 * 16;
      for (size_t h = 0; h < height; ++h) {
        F32& word = panel_of(pass, h)[column / word_columns * tile_height];
        word = F32(U32(word) & others);
      }
    }
  };
  clear(first_slice(pass) * slice_columns, pass.begin);
  clear(pass.end, end_slice(pass) * slice_columns);
  for (size_t h = 0; h < height; h += tile_height)
    pass.words[h / tile_height] = reinterpret_cast<std::byte*>(panel_of(pass, h));
  return pass;
}

/// Writes each step's operand to the panel.
template <class Words, size_t height>
[[gnu::flatten]] void copy_to_panel(const Pass pass) {
  constexpr size_t slice_words = slice_columns / Words::columns;
  for (size_t word = first_slice(pass) * slice_words; word < end_slice(pass) * slice_words; ++word) {
    for_each_sum<height, Words::steps>([&](size_t h, size_t step) {
      panel_of(pass, h)[(word * Words::steps + step) * tile_height] =
          Words::operand(load_word(pass.words, h, word * word_bytes), step);
    });
  }
}

template <class Words, size_t height>
void multiply_numbers(const Pass& pass) {
  using Panel = typename Words::Panel;
  if (!cuts_slices(pass) && (std::is_same_v<Words, Panel> || pass.vectors <= widest))
    return multiply_words<Words, height>(pass);
  copy_to_panel<Words, height>(pass);
  multiply_words<Panel, height>(on_panel<Panel::columns, height>(pass));
}

template <Planes planes, size_t height>
void unpack(const Pass& pass, U32 (*__restrict quads)[height]) {
  const PlannedCodes<planes> codes(pass);
  const size_t end = end_slice(pass) * slice_quads;
  for (size_t quad = first_slice(pass) * slice_quads; quad < end; ++quad)
    codes.read(0, quad, pass.words, quads[quad]);
}

template <size_t height>
[[gnu::flatten]] void decode_to_panel(const Pass& pass) {
  const TileFormat& format = *pass.format;
  U32 quads[strip_slices * slice_quads][height];
  const Planes planes = planes_of(format);
  (planes == Planes::bytes ? unpack<Planes::bytes, height>
   : planes == Planes::one ? unpack<Planes::one, height>
                           : unpack<Planes::two, height>)(pass, quads);
  GroupTerms<height> terms;
  if (format.group_columns != 0) terms.read(pass, end_slice(pass));

  constexpr size_t half_quads = least_group_columns / quad_columns;
  const NumberType element = format.element;
  with_conversion(element, [&](const auto& convert) {
    for (size_t t = 0; t < height; ++t) {
      F32* const panel = panel_of(pass, t);
      for (size_t half = 2 * first_slice(pass); half < 2 * end_slice(pass); ++half) {
        const size_t group = format.group_columns == slice_columns ? half / 2 : half;
        const F32 scale = format.group_columns != 0 ? terms.scales[group][t] : splat(1);
        // Only -0 leaves every value as it is.
        const bool adds = format.has_minimum && !format.minimum_is_zero;
        const F32 minimum = adds ? terms.minimums[group][t] * format.minimum.factor : splat(-0.0f);
        const F32 zero = format.minimum_is_zero ? terms.minimums[group][t] : F32{};
        for (size_t quad = half * half_quads; quad < (half + 1) * half_quads; ++quad) {
          const U32 codes = quads[quad][t];
          unrolled<quad_columns>([&](size_t i) {
            panel[(quad * quad_columns + i) * tile_height] =
                (convert(codes >> 8 * i & 0xFF) - zero) * scale + minimum;
          });
        }
      }
    }
  });
}

void multiply_codes(const Pass& pass) {
  decode_to_panel<tile_height>(pass);
  multiply_words<F32Words, tile_height>(on_panel<1, tile_height>(pass));
}

void copy_input(const TileFormat& /*format*/, const float* values, size_t /*first*/, size_t slices,
                std::byte* input) {
  __builtin_memcpy(input, values, slices * slice_columns * sizeof(float));
}

[[maybe_unused]] void round_to_bf16(const TileFormat& /*format*/, const float* values, size_t /*first*/,
                                    size_t slices, std::byte* input) {
  using Halves = std::uint16_t __attribute__((vector_size(2 * lanes)));
  for (size_t i = 0; i < slices * slice_columns; i += lanes) {
    const F32 numbers = load<F32>(values + i);
    const U32 bits = U32(numbers);
    const U32 rounded = numbers == numbers ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000;
    store(input + 2 * i, __builtin_convertvector(rounded >> 16, Halves));
  }
}

/// In place, the words of two tiles would overflow the first cache.
template <class Words>
Method method_of(bool in_place, decltype(Method::quantize) quantize = copy_input) {
  return {quantize, slice_columns / Words::columns * Words::steps * sizeof(float),
          multiply_numbers<Words, tile_height>,
          in_place ? multiply_numbers<Words, tile_height> : multiply_numbers<Words, lone_height>,
          in_place ? 1 : lone_height / tile_height};
}

template <class Sums>
Method method_for(const TileFormat& format, bool in_bf16, bool in_place) {
  const Kind kind = format.element.kind;
  if constexpr (this_isa == Isa::avx512) {
    if (kind == Kind::bf16 && in_bf16) return method_of<Bf16Dots<Sums>>(in_place, round_to_bf16);
    if (kind == Kind::f16 && in_bf16) return method_of<F16AsBf16Dots<Sums>>(in_place, round_to_bf16);
  }
  if (kind == Kind::bf16) return method_of<Bf16Words>(in_place);
  if (kind == Kind::f16) return method_of<F16Words>(in_place);
  if (kind == Kind::f32) return method_of<F32Words>(in_place);
  return {copy_input, slice_columns * sizeof(float), multiply_codes, multiply_codes};
}

void decode_row(const Pass& tile, size_t row, float* values) {
  Pass pass = tile;
  pass.words[0] += row / lanes * vector_bytes;
  switch (pass.format->element.kind) {
    case Kind::bf16: copy_to_panel<Bf16Words, 1>(pass); break;
    case Kind::f16: copy_to_panel<F16Words, 1>(pass); break;
    case Kind::f32: copy_to_panel<F32Words, 1>(pass); break;
    default: decode_to_panel<1>(pass);
  }
  const auto* const panel = reinterpret_cast<const float*>(pass.scratch) + row % lanes;
  const size_t end = end_slice(pass) * slice_columns;
  for (size_t column = 0; column < end; ++column) values[column] = panel[column * tile_height * lanes];
}

}  // namespace

template <>
const FloatKernels& table<FloatKernels>() {
  static constexpr FloatKernels functions{.method_for = method_for<F32>, .decode_row = decode_row};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
