#include "cpu/planar_weights.hpp"

#include <algorithm>
#include <array>

#include "cpu/coded_matrix.hpp"
#include "cpu/dense_weights.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/tiles.hpp"

namespace llmcore::cpu {
namespace {

/// Shorter groups would be larger and slower, once padded to a cell, than plain F32.
constexpr std::size_t shortest_coded_group = 4;

/// Padded columns pass through a buffer of this many on their way to or from a kernel.
constexpr std::size_t window_columns = 16 * slice_columns;

/// Calls `copy(column, offset, count)` for each run of real columns, those below `columns`, in the window
/// that begins at padded column `first`. `offset` counts from there.
template <class Copy>
void for_each_real_run(const CellGrid& grid, std::size_t columns, std::size_t first, Copy copy) {
  const std::size_t padded = grid.padded_group_length();
  for (std::size_t group = first / padded; group * grid.group_length < columns; ++group) {
    const std::size_t begin = std::max(group * padded, first);
    const std::size_t end = std::min(group * padded + grid.group_length, first + window_columns);
    if (begin >= first + window_columns) return;
    if (begin < end) copy(begin - group * (padded - grid.group_length), begin - first, end - begin);
  }
}

/// Translates between the matrix's columns and the padded ones that the kernels count in.
class CodedWeights final : public Weights {
 public:
  CodedWeights(const MatrixView& view, const PlanarExtractor& extractor, Isa isa, Executor* executor)
      : integer_(kernels<PlanarIntegerKernels>(isa)),
        float_(kernels<PlanarFloatKernels>(isa)),
        tile_rows_(tile_rows_of(isa)),
        columns_(view.columns),
        matrix_(view, extractor, isa, executor) {}

  std::size_t owned_bytes() const override { return matrix_.bytes(); }

  void decode_row(std::size_t row, float* values) const override {
    const std::size_t padded = matrix_.tiles().slices * slice_columns;
    std::array<float, window_columns> window{};
    for (std::size_t first = 0; first < padded; first += window_columns) {
      const std::size_t slices = std::min(window_columns, padded - first) / slice_columns;
      float_.decode(matrix_.tiles(), row, first / slice_columns, slices, window.data());
      for_each_real_run(grid(), columns_, first,
                        [&](std::size_t column, std::size_t offset, std::size_t count) {
                          std::copy_n(window.data() + offset, count, values + column);
                        });
    }
  }

  Tiling tiling(Precision /*precision*/, std::size_t /*vectors*/) const override {
    const std::size_t block_length = grid().cells_per_block * grid().cell_columns;
    return planar_tiling(tile_rows_, matrix_.tiles().has_stretches ? block_length : grid().group_length);
  }

  Footprint footprint(Precision precision, std::size_t columns) const override {
    const std::size_t bytes =
        (grid().padded(columns) / grid().cell_columns + 2) * input_cell_bytes(precision);
    return {.input_bytes = round_up(bytes, scratch_alignment), .scratch_bytes = planar_scratch_bytes};
  }

  void round_input(Precision precision, const float* values, std::size_t columns,
                   std::byte* input) const override {
    const std::size_t padded = grid().padded(columns);
    const std::size_t cell_bytes = input_cell_bytes(precision);
    input = std::fill_n(input, cell_bytes, std::byte{0});
    std::fill_n(input + padded / grid().cell_columns * cell_bytes, cell_bytes, std::byte{0});
    if (padded == columns) return round_cells(precision, values, columns, input);
    for (std::size_t first = 0; first < padded; first += window_columns) {
      std::array<float, window_columns> window{};
      for_each_real_run(grid(), columns, first,
                        [&](std::size_t column, std::size_t offset, std::size_t count) {
                          std::memcpy(window.data() + offset, values + column, count * sizeof(float));
                        });
      round_cells(precision, window.data(), std::min(window_columns, padded - first),
                  input + first / grid().cell_columns * cell_bytes);
    }
  }

  void multiply(const ProductJob& job) const override {
    ProductJob padded = job;
    padded.inputs += input_cell_bytes(job.precision);
    padded.first_column = grid().padded(job.first_column);
    padded.columns = grid().padded(job.columns);
    (rounds(job.precision) ? integer_.multiply : float_.multiply_coded)(matrix_.tiles(), padded);
  }

 private:
  const CellGrid& grid() const { return matrix_.tiles().grid; }

  bool rounds(Precision precision) const {
    return precision != Precision::exact && matrix_.has_integer_codes();
  }

  std::size_t input_cell_bytes(Precision precision) const {
    return rounds(precision) ? integer_.input_cell_bytes(matrix_.tiles(), precision)
                             : grid().cell_columns * sizeof(float);
  }

  void round_cells(Precision precision, const float* values, std::size_t columns, std::byte* input) const {
    if (rounds(precision))
      return integer_.round(matrix_.tiles(), precision, values, columns / grid().cell_columns, input);
    std::copy_n(reinterpret_cast<const std::byte*>(values), columns * sizeof(float), input);
  }

  const PlanarIntegerKernels& integer_;
  const PlanarFloatKernels& float_;
  std::size_t tile_rows_;
  std::size_t columns_;
  CodedMatrix matrix_;
};

}  // namespace

std::unique_ptr<Weights> prepare_planar(const MatrixView& view, Isa isa, Executor* executor) {
  const std::unique_ptr<PlanarExtractor> extractor = make_planar_extractor(view.format);
  if (!extractor || extractor->format().group_length < shortest_coded_group)
    return prepare_dense(view, isa, executor);
  return std::make_unique<CodedWeights>(view, *extractor, isa, executor);
}

}  // namespace llmcore::cpu
