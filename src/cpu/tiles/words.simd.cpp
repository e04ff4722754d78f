// Brings stored rows into a tile's words, and a tile's sums back into rows.

#include "cpu/simd/cache_line.hpp"
#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/shuffles.hpp"
#include "cpu/tiles/strip_reader.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

constexpr std::size_t vector_windows = vector_bytes / window_bytes;

[[gnu::flatten]] void load_words(const std::byte* first_row, std::size_t row_stride,
                                 const std::uint32_t* offsets, std::size_t windows, std::uintptr_t ahead,
                                 std::byte* words) {
  constexpr std::size_t window_ahead = window_bytes * lanes / 2;
  std::size_t every_fourth_row[vector_windows];
  unrolled<vector_windows>([&](std::size_t i) { every_fourth_row[i] = 4 * i * row_stride; });
  for (std::size_t h = 0; h < tile_height; ++h, first_row += lanes * row_stride) {
    for (std::size_t window = 0; window < windows; ++window, ahead += window_ahead) {
      prefetch(nullptr, window_ahead, ahead);
      U32 rows[4];
      unrolled<4>([&](std::size_t i) {
        rows[i] = U32(load_runs(first_row + offsets[window] + i * row_stride, every_fourth_row));
      });
      transpose_fours(rows);
      unrolled<4>(
          [&](std::size_t i) { store(words + (4 * window + i) * word_bytes + h * vector_bytes, rows[i]); });
    }
  }
}

[[gnu::flatten]] void assemble(const AssembledWord* recipes, std::size_t count, const Bits* moves,
                               const std::byte* from, std::byte* words) {
  for (std::size_t i = 0; i < count; ++i, words += word_bytes) {
    U32 word[tile_height]{};
    for (const Bits* end = moves + recipes[i].moves; moves != end; ++moves) {
      const BitsReader read(*moves);
      unrolled<tile_height>([&](std::size_t h) { word[h] |= read(&from, h); });
    }
    unrolled<tile_height>([&](std::size_t h) { store(words + h * vector_bytes, word[h] ^ recipes[i].flip); });
  }
}

void take_sums(float* sums, std::size_t sums_stride, const float* factors, std::size_t count, float* output,
               std::size_t output_stride) {
  for (std::size_t v = 0; v < count; ++v, sums += sums_stride, output += output_stride) {
    unrolled<tile_height>([&](std::size_t t) {
      store(output + t * lanes, load<F32>(sums + t * lanes) * load<F32>(factors + t * lanes));
      store(sums + t * lanes, F32{});
    });
  }
}

}  // namespace

template <>
const WordKernels& table<WordKernels>() {
  static constexpr WordKernels functions{.load = load_words, .assemble = assemble, .take_sums = take_sums};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
