#include "cpu/stored_weights.hpp"

#include <algorithm>
#include <cstring>
#include <optional>

#include "base/arithmetic.hpp"
#include "cpu/decoder.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/stored_kernels.hpp"

namespace llmcore::cpu {
namespace {

/// The stored bytes of the blocks that a job covers.
struct StoredRows {
  const std::byte* first = nullptr;
  std::size_t stride = 0;
  std::size_t blocks = 0;
};

/// Multiplies in F32, decoding a panel of rows at a time. It serves every format.
class FloatProducts {
 public:
  FloatProducts(const Format& format, Isa isa)
      : kernels_(&kernels<StoredKernels>(isa)),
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
        PanelProduct panel{.number = stored_floats_.value_or(PlainNumber::f32),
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
        kernels_->multiply_panel(panel);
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

  const StoredKernels* kernels_;
  std::shared_ptr<const Decoder> decoder_;
  std::size_t block_elements_;
  std::size_t block_bytes_;
  std::size_t chunk_blocks_;
  /// Set if the kernel reads the rows as they are.
  std::optional<PlainNumber> stored_floats_;
};

/// Multiplies unpacked codes by inputs rounded to 8 or 16 bits, with a scale for each group of weights.
class IntegerProducts {
 public:
  /// Nothing if the codes are not integers, or the groups have a length that the kernels do not take.
  static std::optional<IntegerProducts> of(const Format& format, Isa isa) {
    if (const BlockDecoder* decoder = format.decoder())
      return IntegerProducts(BlockUnpacker(*decoder), {}, isa);
    const BlockLayout* layout = format.layout();
    if (!layout || !suits_kernels(layout->group_elements(), vector_bytes_of(isa))) return std::nullopt;
    const std::optional<ElementCoding> coding = coding_for_products(*layout);
    if (!coding) return std::nullopt;
    return IntegerProducts(BlockUnpacker(*layout, coding->map, isa), *coding, isa);
  }

  Footprint footprint(Precision precision, std::size_t columns) const {
    const std::size_t chunk_columns = unpacker_.chunk_blocks() * unpacker_.block_elements();
    return {.input_bytes = code_bytes(precision, columns) + 2 * bytes_per_group_array(columns),
            .scratch_bytes = unpacker_.scratch_bytes() + bytes_per_group_array(chunk_columns)};
  }

  void round_input(Precision precision, const float* values, std::size_t columns, std::byte* input) const {
    kernels_->round_groups(dot_kind(precision), values, group_, columns / group_,
                           arrays_in<float>(input, precision, columns));
  }

  void multiply(const StoredRows& rows, const ProductJob& job) const {
    const GroupProduct product{.kind = dot_kind(job.precision),
                               .slope = coding_.slope,
                               .addend = coding_.addend,
                               .factors = reinterpret_cast<float*>(job.scratch + unpacker_.scratch_bytes())};
    const RoundedInput first_input = arrays_in<const float>(job.inputs, job.precision, job.columns);
    const std::size_t float_stride = job.input_stride / sizeof(float);
    for (std::size_t row = 0; row < job.rows; ++row) {
      RoundedInput chunk = first_input;
      for (std::size_t block = 0; block < rows.blocks; block += unpacker_.chunk_blocks()) {
        const Groups groups =
            unpacker_.unpack(rows.first + row * rows.stride + block * unpacker_.block_bytes(),
                             std::min(unpacker_.chunk_blocks(), rows.blocks - block), job.scratch);
        for (std::size_t v = 0; v < job.vectors; ++v) {
          const RoundedInput input{chunk.codes + v * job.input_stride, chunk.scales + v * float_stride,
                                   chunk.sums + v * float_stride};
          job.sums[v * job.sums_stride + row] += kernels_->dot_groups(product, groups, input);
        }
        chunk = {chunk.codes + groups.count * group_ * input_size(product.kind), chunk.scales + groups.count,
                 chunk.sums + groups.count};
      }
    }
  }

 private:
  IntegerProducts(BlockUnpacker unpacker, const ElementCoding& coding, Isa isa)
      : kernels_(&kernels<StoredKernels>(isa)),
        unpacker_(std::move(unpacker)),
        coding_(coding),
        group_(unpacker_.group_elements()) {}

  /// Beyond 256 values, one scale would round the inputs too coarsely.
  static bool suits_kernels(std::size_t group, std::size_t width) {
    return group % run_length == 0 && group <= 256 && (group % width == 0 || width % group == 0);
  }

  DotKind dot_kind(Precision precision) const {
    if (precision != Precision::fast) return DotKind::words;
    return coding_.non_negative ? DotKind::small_bytes : DotKind::bytes;
  }

  std::size_t code_bytes(Precision precision, std::size_t columns) const {
    return round_up(columns * input_size(dot_kind(precision)), scratch_alignment) + scratch_alignment;
  }

  std::size_t bytes_per_group_array(std::size_t columns) const {
    return round_up((columns / group_ + slack_floats) * sizeof(float), scratch_alignment);
  }

  template <class Float, class Byte>
  RoundedArrays<Byte, Float> arrays_in(Byte* input, Precision precision, std::size_t columns) const {
    Byte* scales = input + code_bytes(precision, columns);
    return {input, reinterpret_cast<Float*>(scales),
            reinterpret_cast<Float*>(scales + bytes_per_group_array(columns))};
  }

  const StoredKernels* kernels_;
  BlockUnpacker unpacker_;
  ElementCoding coding_;
  std::size_t group_;
};

class StoredWeights final : public Weights {
 public:
  StoredWeights(const MatrixView& view, Isa isa)
      : view_(view), floats_(view.format, isa), integers_(IntegerProducts::of(view.format, isa)) {}

  std::size_t owned_bytes() const override { return 0; }

  void decode_row(std::size_t row, float* values) const override {
    floats_.decoder().decode(view_, row, 1, values);
  }

  Tiling tiling(Precision /*precision*/, std::size_t /*vectors*/) const override {
    return {.column_step = view_.format.block_elements(), .job_rows = 64, .job_vectors = 24};
  }

  Footprint footprint(Precision precision, std::size_t columns) const override {
    return rounds(precision) ? integers_->footprint(precision, columns) : floats_.footprint(columns);
  }

  void round_input(Precision precision, const float* values, std::size_t columns,
                   std::byte* input) const override {
    if (rounds(precision)) return integers_->round_input(precision, values, columns, input);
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
    if (rounds(job.precision)) return integers_->multiply(rows, job);
    floats_.multiply(rows, job);
  }

 private:
  bool rounds(Precision precision) const { return integers_ && precision != Precision::exact; }

  MatrixView view_;
  FloatProducts floats_;
  std::optional<IntegerProducts> integers_;
};

}  // namespace

std::unique_ptr<Weights> borrow_stored(const MatrixView& view, Isa isa) {
  return std::make_unique<StoredWeights>(view, isa);
}

}  // namespace llmcore::cpu
