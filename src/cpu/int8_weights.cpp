#include "cpu/int8_weights.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/parallel.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/int8_kernels.hpp"
#include "io/system/aligned_bytes.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::cpu {
namespace {

constexpr std::size_t most_job_rows = 1024;
constexpr std::size_t job_vectors = 120;

constexpr std::size_t job_rows(std::size_t vectors) { return vectors <= few_vectors ? most_job_rows : 128; }

/// Numbers that lie one after another, at any alignment.
struct StoredNumbers {
  NumberLayout number{};
  const std::byte* bytes = nullptr;

  float operator[](std::size_t index) const {
    return number == numbers::f16 ? read_number(numbers::f16, bytes + 2 * index)
                                  : read_number(numbers::f32, bytes + 4 * index);
  }

  void copy(std::size_t first, std::size_t count, float* values) const {
    for (std::size_t i = 0; i < count; ++i) values[i] = (*this)[first + i];
  }
};

StoredNumbers row_scales_of(const MatrixView& view) {
  const RowScaledLayout& layout = *view.format.row_scaled();
  return {layout.scale, view.bytes.data() + layout.row_scales_offset(view.rows, view.columns)};
}

std::vector<float> column_field_of(const MatrixView& view) {
  const RowScaledLayout& layout = *view.format.row_scaled();
  if (!layout.column_field) return {};
  std::vector<float> field(view.columns);
  StoredNumbers{numbers::f16, view.bytes.data() + layout.column_field_offset(view.rows, view.columns)}.copy(
      0, field.size(), field.data());
  return field;
}

/// What the two arrangements share.
class Int8Weights : public Weights {
 public:
  Int8Weights(const MatrixView& view, Isa isa)
      : kernels_(kernels<Int8Kernels>(isa)),
        matrix_{reinterpret_cast<const std::uint8_t*>(view.bytes.data()), view.rows, view.columns},
        field_(column_field_of(view)) {}

  std::size_t owned_bytes() const override { return field_.size() * sizeof(float); }

  const float* column_field() const final { return field_.empty() ? nullptr : field_.data(); }

  void round_input(Precision precision, const float* values, std::size_t columns,
                   std::byte* input) const final {
    arithmetic(precision).round_input(values, columns, input);
  }

 protected:
  const Int8Arithmetic& arithmetic(Precision precision) const {
    if (precision == Precision::exact) return kernels_.exact;
    // A column field spreads the inputs' magnitudes, which takes 8 bits past the bound of `fast`.
    return precision == Precision::fast && field_.empty() ? kernels_.fast : kernels_.high;
  }

  std::size_t panel_bytes(std::size_t columns) const {
    return kernels_.panel_rows * round_up(columns, quad_columns);
  }

  const Int8Kernels& kernels_;
  Int8Matrix matrix_;

 private:
  std::vector<float> field_;
};

class PackedInt8 final : public Int8Weights {
 public:
  PackedInt8(const MatrixView& view, Isa isa, Executor* executor)
      : Int8Weights(view, isa),
        scales_(round_up(view.rows, kernels_.panel_rows)),
        panels_(scales_.size() * round_up(view.columns, quad_columns)) {
    row_scales_of(view).copy(0, view.rows, scales_.data());
    const std::size_t panels = scales_.size() / kernels_.panel_rows;
    const std::size_t stride = panel_bytes(view.columns);
    const std::size_t panels_per_task = divide_up(std::size_t{1} << 17, stride);
    auto* const packed = reinterpret_cast<std::uint8_t*>(panels_.data());
    parallel_for(executor, divide_up(panels, panels_per_task), [&](std::size_t task) {
      for (std::size_t i = task * panels_per_task; i < std::min(panels, (task + 1) * panels_per_task); ++i) {
        kernels_.pack_panel(matrix_, i * kernels_.panel_rows, packed + i * stride);
      }
    });
    matrix_.codes = packed;
  }

  std::size_t owned_bytes() const override {
    return Int8Weights::owned_bytes() + scales_.size() * sizeof(float) + panels_.size();
  }

  void decode_row(std::size_t row, float* values) const override {
    kernels_.decode_packed(matrix_, row, scales_[row], column_field(), values);
  }

  Tiling tiling(Precision, std::size_t vectors) const override {
    return {kernels_.panel_rows, quad_columns, job_rows(vectors), job_vectors};
  }

  Footprint footprint(Precision precision, std::size_t columns) const override {
    return {arithmetic(precision).input_bytes(columns), 0};
  }

  void multiply(const ProductJob& job) const override {
    arithmetic(job.precision).multiply_packed(matrix_, scales_.data() + job.first_row, job);
  }

 private:
  std::vector<float> scales_;
  AlignedBytes panels_;
};

class StoredInt8 final : public Int8Weights {
 public:
  StoredInt8(const MatrixView& view, Isa isa) : Int8Weights(view, isa), scales_(row_scales_of(view)) {}

  void decode_row(std::size_t row, float* values) const override {
    kernels_.decode_stored(matrix_, row, scales_[row], column_field(), values);
  }

  Tiling tiling(Precision, std::size_t vectors) const override {
    return {kernels_.panel_rows, 1, job_rows(vectors), job_vectors};
  }

  Footprint footprint(Precision precision, std::size_t columns) const override {
    return {arithmetic(precision).input_bytes(columns), panel_bytes(columns)};
  }

  void multiply(const ProductJob& job) const override {
    std::array<float, most_job_rows> scales;
    const std::size_t stored_rows = std::min(job.rows, matrix_.rows - job.first_row);
    scales_.copy(job.first_row, stored_rows, scales.data());
    std::fill(scales.data() + stored_rows, scales.data() + job.rows, 0.0f);
    arithmetic(job.precision).multiply_stored(matrix_, scales.data(), job);
  }

 private:
  StoredNumbers scales_;
};

}  // namespace

std::unique_ptr<Weights> prepare_int8(const MatrixView& view, Isa isa, Executor* executor) {
  return std::make_unique<PackedInt8>(view, isa, executor);
}

std::unique_ptr<Weights> borrow_int8(const MatrixView& view, Isa isa) {
  return std::make_unique<StoredInt8>(view, isa);
}

}  // namespace llmcore::cpu
