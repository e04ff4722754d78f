// Turns rows of codes, a byte each, into the packed slices of a tile.

#include <utility>

#include "cpu/dispatch.hpp"
#include "cpu/kernels/planar_codes.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

template <class Half, std::size_t... Lane>
[[gnu::always_inline]] inline auto join(Half low, Half high, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(low, high, Lane...);
}

/// Sixteen bytes from each of `Pieces` places, side by side.
template <std::size_t Pieces>
[[gnu::always_inline]] inline auto load_pieces(const std::uint8_t* first, std::size_t stride) {
  if constexpr (Pieces == 1) {
    using Piece = std::uint32_t __attribute__((vector_size(16)));
    return load<Piece>(first);
  } else {
    return join(load_pieces<Pieces / 2>(first, stride),
                load_pieces<Pieces / 2>(first + Pieces / 2 * stride, stride),
                std::make_index_sequence<4 * Pieces>{});
  }
}

/// Within each 16 bytes, alternates the lanes of the first (`Half` 0) or second (1) halves of `a` and `b`.
template <std::size_t Half, std::size_t... Lane>
[[gnu::always_inline]] inline U32 interleave(U32 a, U32 b, std::index_sequence<Lane...>) {
  return __builtin_shufflevector(a, b, Lane / 4 * 4 + Half * 2 + Lane % 4 / 2 + Lane % 2 * lanes...);
}

/// Four quads of `lanes` rows, with a row to each lane.
[[gnu::always_inline]] inline void load_quads(const std::uint8_t* codes, std::size_t row_stride, U32* quads) {
  constexpr auto all = std::make_index_sequence<lanes>{};
  U32 rows[4];
#pragma GCC unroll 4
  for (std::size_t row = 0; row < 4; ++row)
    rows[row] = load_pieces<lanes / 4>(codes + row * row_stride, 4 * row_stride);
  const U32 even_low = interleave<0>(rows[0], rows[2], all);
  const U32 odd_low = interleave<0>(rows[1], rows[3], all);
  const U32 even_high = interleave<1>(rows[0], rows[2], all);
  const U32 odd_high = interleave<1>(rows[1], rows[3], all);
  quads[0] = interleave<0>(even_low, odd_low, all);
  quads[1] = interleave<1>(even_low, odd_low, all);
  quads[2] = interleave<0>(even_high, odd_high, all);
  quads[3] = interleave<1>(even_high, odd_high, all);
}

void pack(const CodedTiles& matrix, std::size_t tile, const std::uint8_t* codes, std::size_t row_stride) {
  with_packing(matrix.code_bits, [&]<class Packed>(Packed) {
    SliceCursor cursor(matrix, tile, 0);
    for (std::size_t slice = 0; slice < matrix.slices; ++slice, cursor.advance()) {
      for (std::size_t part = 0; part < tile_vectors; ++part) {
        const std::uint8_t* corner = codes + part * lanes * row_stride + slice * slice_columns;
        U32 quads[slice_quads];
        load_quads(corner, row_stride, quads);
        load_quads(corner + slice_columns / 2, row_stride, quads + slice_quads / 2);
        Packed::pack(quads, cursor.planes(part));
      }
    }
  });
}

/// Moves each bit of a lane to the position whose number has its binary digits `Low` and `High` exchanged.
template <int Low, int High>
[[gnu::always_inline]] inline U32 exchange_digits(U32 bits) {
  constexpr std::uint32_t with_digit[] = {0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00, 0xFFFF0000};
  constexpr int distance = (1 << High) - (1 << Low);
  const U32 differing = (bits ^ bits >> distance) & (with_digit[Low] & ~with_digit[High]);
  return bits ^ differing ^ differing << distance;
}

/// Column k of quad q moves from bit 4q + k to bit 8k + q.
[[gnu::always_inline]] inline U32 bits_as_plane(U32 bits) {
  return exchange_digits<3, 4>(exchange_digits<2, 4>(exchange_digits<1, 3>(exchange_digits<0, 2>(bits))));
}

void pack_bits(const CodedTiles& matrix, std::size_t tile, const std::uint8_t* bits, std::size_t row_stride) {
  SliceCursor cursor(matrix, tile, 0);
  for (std::size_t first = 0; first < matrix.slices; first += 4) {
    U32 words[tile_vectors][4];
    for_each_part([&](std::size_t part) {
      load_quads(bits + part * lanes * row_stride + first * slice_columns / 8, row_stride, words[part]);
    });
    for (std::size_t i = 0; i < 4 && first + i < matrix.slices; ++i, cursor.advance()) {
      for_each_part([&](std::size_t part) { store(cursor.planes(part), bits_as_plane(words[part][i])); });
    }
  }
}

}  // namespace

template <>
const PlanarPackKernels& table<PlanarPackKernels>() {
  static constexpr PlanarPackKernels functions{.pack = pack, .pack_bits = pack_bits};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
