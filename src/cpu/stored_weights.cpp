#include "cpu/stored_weights.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/arithmetic.hpp"
#include "cpu/decoder.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/integer_products.hpp"
#include "cpu/plan_cache.hpp"
#include "cpu/stored_kernels.hpp"

namespace llmcore::cpu {
namespace {

/// Multiplies in F32, decoding a panel of rows at a time. It serves every format.
class FloatProducts {
 public:
  FloatProducts(const Format& format, Isa isa)
      : kernels_(&kernels<StoredFloatKernels>(isa)),
        decoder_(cached_decoder(format, isa)),
        block_elements_(format.block_elements()),
        block_bytes_(format.block_bytes()),
        chunk_blocks_(std::max<std::size_t>(1, chunk_elements / block_elements_)) {
    const std::optional<PlainNumber> plain = format.number() ? plain_number(*format.number()) : std::nullopt;
    if (plain && !format.number()->is_integer()) stored_floats_ = plain;
  }

  const Decoder& decoder() const { return *decoder_; }

  Footprint footprint(std::size_t columns) const {
    return {.input_bytes = round_up(columns * sizeof(float), scratch_alignment),
            .scratch_bytes = stored_floats_ ? 0 : panel_rows * panel_row_bytes()};
  }

  void multiply(const StoredRows& rows, const ProductJob& job) const {
    for (std::size_t row = 0; row < job.rows; row += panel_rows) {
      for (std::size_t block = 0; block < rows.blocks; block += chunk_blocks_) {
        const std::size_t blocks = std::min(chunk_blocks_, rows.blocks - block);
        FloatProduct panel{.number = stored_floats_.value_or(PlainNumber::f32),
                           .row_count = std::min(panel_rows, job.rows - row),
                           .columns = blocks * block_elements_,
                           .inputs = job.inputs + block * block_elements_ * sizeof(float),
                           .input_stride = job.input_stride,
                           .vectors = job.vectors,
                           .sums = job.sums + row,
                           .sums_stride = job.sums_stride};
        for (std::size_t r = 0; r < panel.row_count; ++r) {
          const std::byte* stored = rows.first + (row + r) * rows.stride + block * block_bytes_;
          panel.rows[r] =
              stored_floats_ ? stored : decoded(stored, blocks, job.scratch + r * panel_row_bytes());
        }
        std::fill(panel.rows + panel.row_count, panel.rows + panel_rows, panel.rows[0]);
        kernels_->multiply(panel);
      }
    }
  }

 private:
  /// A panel of this many columns takes half of a first-level cache.
  static constexpr std::size_t chunk_elements = 1024;

  /// The extra line keeps the rows of a panel from sharing cache sets.
  std::size_t panel_row_bytes() const {
    return round_up(chunk_blocks_ * block_elements_ * sizeof(float), scratch_alignment) + scratch_alignment;
  }

  const std::byte* decoded(const std::byte* stored, std::size_t blocks, std::byte* panel_row) const {
    decoder_->decode_blocks(stored, blocks, reinterpret_cast<float*>(panel_row));
    return panel_row;
  }

  const StoredFloatKernels* kernels_;
  std::shared_ptr<const Decoder> decoder_;
  std::size_t block_elements_;
  std::size_t block_bytes_;
  std::size_t chunk_blocks_;
  /// Set if the kernel reads the rows as they are.
  std::optional<PlainNumber> stored_floats_;
};

/// All that depends on the format alone.
struct StoredPlan {
  StoredPlan(const Format& format, Isa isa)
      : floats(format, isa), integers(IntegerProducts::of(format, isa)) {}

  FloatProducts floats;
  std::optional<IntegerProducts> integers;
};

class StoredWeights final : public Weights {
 public:
  StoredWeights(const MatrixView& view, Isa isa)
      : view_(view), plan_(cached_plan<StoredPlan>(view.format, isa)) {}

  std::size_t owned_bytes() const override { return 0; }

  void decode_row(std::size_t row, float* values) const override {
    plan_->floats.decoder().decode(view_, row, 1, values);
  }

  Tiling tiling(Precision /*precision*/, std::size_t vectors) const override {
    return {.column_step = view_.format.block_elements(),
            .job_rows = IntegerProducts::job_rows(view_.format.row_bytes(view_.columns), vectors),
            .job_vectors = 24};
  }

  Footprint footprint(Precision precision, std::size_t columns) const override {
    return rounds(precision) ? plan_->integers->footprint(precision, columns)
                             : plan_->floats.footprint(columns);
  }

  void round_input(Precision precision, const float* values, std::size_t columns,
                   std::byte* input) const override {
    if (rounds(precision)) return plan_->integers->round_input(precision, values, columns, input);
    if (columns > 0) std::memcpy(input, values, columns * sizeof(float));
  }

  void multiply(const ProductJob& job) const override {
    const Format& format = view_.format;
    const std::size_t stride = format.row_bytes(view_.columns);
    const StoredRows rows{
        .first = view_.bytes.data() + job.first_row * stride + format.row_bytes(job.first_column),
        .stride = stride,
        .blocks = job.columns / format.block_elements()};
    for (std::size_t v = 0; v < job.vectors; ++v) std::fill_n(job.sums + v * job.sums_stride, job.rows, 0.0F);
    if (rounds(job.precision)) return plan_->integers->multiply(rows, job);
    plan_->floats.multiply(rows, job);
  }

 private:
  bool rounds(Precision precision) const { return plan_->integers && precision != Precision::exact; }

  MatrixView view_;
  std::shared_ptr<const StoredPlan> plan_;
};

}  // namespace

std::unique_ptr<Weights> borrow_stored(const MatrixView& view, Isa isa) {
  return std::make_unique<StoredWeights>(view, isa);
}

}  // namespace llmcore::cpu
