#include "cpu/dense_weights.hpp"

#include <cstdint>
#include <vector>

#include "cpu/dispatch.hpp"
#include "cpu/tiles.hpp"
#include "io/system/aligned_bytes.hpp"

namespace llmcore::cpu {
namespace {

ScaleType tiled_type_of(const Format& format) {
  if (format == numbers::f16) return ScaleType::f16;
  return format == numbers::bf16 ? ScaleType::bf16 : ScaleType::f32;
}

template <class Number>
Number number_at(const std::byte* numbers, std::size_t index) {
  Number number{};
  std::memcpy(&number, numbers + index * sizeof number, sizeof number);
  return number;
}

class DenseWeights final : public Weights {
 public:
  DenseWeights(const MatrixView& view, Isa isa, Executor* executor)
      : kernels_(kernels<PlanarFloatKernels>(isa)),
        tile_rows_(tile_rows_of(isa)),
        tiles_{.type = tiled_type_of(view.format), .columns = view.columns} {
    const std::size_t tiles = view.columns == 0 ? 0 : divide_up(view.rows, tile_rows_);
    memory_ = AlignedBytes(tiles * tile_bytes());
    tiles_.numbers = memory_.data();
    for_tile_ranges(executor, tiles, [&](std::size_t first, std::size_t end) {
      std::vector<float> decoded;
      for (std::size_t tile = first; tile < end; ++tile) fill_tile(view, tile, decoded);
    });
  }

  std::size_t owned_bytes() const override { return memory_.size(); }

  void decode_row(std::size_t row, float* values) const override {
    const std::byte* tile = memory_.data() + row / tile_rows_ * tile_bytes();
    for (std::size_t column = 0; column < tiles_.columns; ++column) {
      const std::size_t index = column * tile_rows_ + row % tile_rows_;
      values[column] = tiles_.type == ScaleType::f16    ? f16_to_float(number_at<std::uint16_t>(tile, index))
                       : tiles_.type == ScaleType::bf16 ? bf16_to_float(number_at<std::uint16_t>(tile, index))
                                                        : number_at<float>(tile, index);
    }
  }

  Tiling tiling(Precision /*precision*/, std::size_t /*vectors*/) const override {
    return planar_tiling(tile_rows_, 1);
  }

  Footprint footprint(Precision /*precision*/, std::size_t columns) const override {
    return {.input_bytes = round_up(columns * sizeof(float), scratch_alignment),
            .scratch_bytes = planar_scratch_bytes};
  }

  void round_input(Precision /*precision*/, const float* values, std::size_t columns,
                   std::byte* input) const override {
    std::copy_n(reinterpret_cast<const std::byte*>(values), columns * sizeof(float), input);
  }

  void multiply(const ProductJob& job) const override { kernels_.multiply_dense(tiles_, job); }

 private:
  std::size_t tile_bytes() const { return tiles_.columns * tile_rows_ * bytes_of(tiles_.type); }

  void fill_tile(const MatrixView& view, std::size_t tile, std::vector<float>& decoded) const {
    const std::size_t first_row = tile * tile_rows_;
    const std::size_t rows = std::min(tile_rows_, view.rows - first_row);
    const std::byte* numbers = view.bytes.data() + first_row * view.format.row_bytes(view.columns);
    if (tiles_.type == ScaleType::f32 && view.format != numbers::f32) {
      decoded.resize(rows * view.columns);
      for (std::size_t row = 0; row < rows; ++row) {
        llmcore::detail::decode_row(view, first_row + row, decoded.data() + row * view.columns);
      }
      numbers = reinterpret_cast<const std::byte*>(decoded.data());
    }
    const auto interleave = [&, columns = view.columns]<class Bits>(Bits) {
      interleave_rows<Bits>(
          tile_rows_, rows, columns, memory_.data() + tile * tile_bytes(),
          [=](std::size_t row, std::size_t i) { return number_at<Bits>(numbers, row * columns + i); });
    };
    tiles_.type == ScaleType::f32 ? interleave(std::uint32_t{}) : interleave(std::uint16_t{});
  }

  const PlanarFloatKernels& kernels_;
  std::size_t tile_rows_;
  DenseTiles tiles_;
  AlignedBytes memory_;
};

}  // namespace

std::unique_ptr<Weights> prepare_dense(const MatrixView& view, Isa isa, Executor* executor) {
  return std::make_unique<DenseWeights>(view, isa, executor);
}

}  // namespace llmcore::cpu
