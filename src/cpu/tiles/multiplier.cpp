#include "cpu/tiles/multiplier.hpp"

#include <algorithm>
#include <tuple>

#include "base/arithmetic.hpp"
#include "compute/handles.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu {
namespace {

constexpr std::size_t most_tile_rows = tile_height * cache_line / sizeof(float);

/// The coarsest levels whose error leaves room for that of the inputs, within the precision's bound.
const TileFormat& tiles_for(const Weights& weights, Precision precision) {
  const RowFormat& format = weights.plan().rows();
  if (precision == Precision::exact || !format.can_round()) return format.tiles();
  const bool fast = precision == Precision::fast;
  for (std::size_t i = fast ? 0 : 1; i < format.rounded().size(); ++i) {
    if (weights.rounding_errors()[i] <= (fast ? 7e-3F : 8e-4F)) return *format.rounded()[i];
  }
  return format.tiles();
}

Method method_for(const Weights& weights, const TileFormat& format, Precision precision) {
  const Isa isa = weights.plan().isa();
  if (precision == Precision::exact || format.levels.largest == 0) {
    return kernels<FloatKernels>(isa).method_for(format, precision == Precision::fast && has_bf16_dots(isa),
                                                 weights.is_in_place());
  }
  // Column scales spread the inputs' magnitudes, which takes 8 bits past the bound of `fast`.
  return kernels<IntegerKernels>(isa).method_for(
      format, weights.column_scales() ? Precision::high : precision, weights.plan().is_packed());
}

/// For the sums of all phases, and the pointers to one phase's inputs.
std::size_t joined_bytes(std::size_t rows, std::size_t vectors) {
  return round_up(vectors * (rows * sizeof(float) + sizeof(std::byte*)), cache_line);
}

Range kept_columns(const Product& product) {
  const compute::DeviceMatrix& weights = compute::weights_of(product.matrix);
  return weights.phases() ? Range{0, weights.columns()} : product.columns;
}

}  // namespace

Multiplier::Multiplier(const Product& product)
    : Multiplier(compute::weights_of<Weights>(product.matrix),
                 tiles_for(compute::weights_of<Weights>(product.matrix), product.precision),
                 product.precision, kept_columns(product)) {
  phases_ = weights_.phases();
  product_columns_ = product.columns;
  if (product.input_is_folded) column_scales_ = nullptr;
}

Multiplier::Multiplier(const Weights& weights, const TileFormat& tiles, Precision precision, Range columns)
    : weights_(weights),
      format_(weights.plan().rows()),
      tiles_(tiles),
      tile_rows_(weights.plan().tile_rows()),
      method_(method_for(weights, tiles, precision)),
      columns_(columns),
      padded_(weights.column_sources().empty()
                  ? Range{format_.padded(columns.begin), format_.padded(columns.end)}
                  : Range{0, weights.column_sources().size()}),
      slices_{padded_.begin / slice_columns, divide_up(padded_.end, slice_columns)},
      column_scales_(weights.column_scales()) {}

/// An odd number of lines, so that the vectors of a batch do not compete for the same sets of the cache.
std::size_t Multiplier::input_bytes() const {
  return (divide_up(slices_.size() * method_.input_slice_bytes, cache_line) | 1) * cache_line * shifts();
}

std::size_t Multiplier::quantize_scratch_bytes() const {
  return (phases_ ? 2 : 1) * slices_.size() * slice_columns * sizeof(float);
}

void Multiplier::quantize(const float* values, std::byte* input, std::byte* scratch) const {
  if (!phases_) return quantize_once(values, input, scratch);
  auto* const shifted = reinterpret_cast<float*>(scratch + quantize_scratch_bytes() / 2);
  for (std::size_t phase = 0; phase < phases_.count; ++phase) {
    std::fill_n(shifted, columns_.size(), 0.0f);
    std::copy_n(values, product_columns_.size(), shifted + phases_.lead(phase) + product_columns_.begin);
    quantize_once(shifted, input + phase * (input_bytes() / phases_.count), scratch);
  }
}

void Multiplier::quantize_once(const float* values, std::byte* input, std::byte* scratch) const {
  const std::size_t length = slices_.size() * slice_columns;
  auto* const staged = reinterpret_cast<float*>(scratch);
  if (const std::span<const std::uint32_t> sources = weights_.column_sources(); !sources.empty()) {
    const Range columns = columns_;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const std::size_t at = sources[i] - columns.begin;
      staged[i] = at < columns.size() ? values[at] : 0;
    }
    std::fill(staged + sources.size(), staged + length, 0.0f);
    values = staged;
  } else if (column_scales_ || padded_.size() != length ||
             format_.group_columns() != format_.padded_group_columns()) {
    std::fill_n(staged, length, 0.0f);
    const auto finish = kernels<ActivationKernels>(weights_.plan().isa()).finish;
    for_each_real_run(format_, padded_, [&](std::size_t column, std::size_t at, std::size_t count) {
      finish({.count = 1,
              .width = count,
              .sums = {values + (column - columns_.begin)},
              .factors = {column_scales_ ? column_scales_ + column : nullptr},
              .output = {staged + (at - slices_.begin * slice_columns)}});
    });
    values = staged;
  }
  method_.quantize(tiles_, values, slices_.begin, slices_.size(), input);
}

bool Multiplier::quantizes_like(const Multiplier& other) const {
  const auto terms = [](const Multiplier& multiplier) {
    const TileFormat& tiles = multiplier.tiles_;
    return std::tuple(multiplier.method_.quantize, multiplier.padded_, multiplier.column_scales_,
                      multiplier.columns_, multiplier.weights_.column_sources().data(),
                      multiplier.format_.group_columns(), tiles.group_columns, tiles.input_group_slices,
                      tiles.levels.unit, tiles.levels.zero, tiles.minimum.factor);
  };
  return terms(*this) == terms(other) && phases_ == other.phases_ &&
         product_columns_ == other.product_columns_;
}

std::size_t Multiplier::sums_scratch_bytes(std::size_t rows, std::size_t vectors) const {
  const std::size_t tiles = divide_up(rows, tile_rows_) + 1;
  const std::size_t words = pass_scratch_words + std::max(most_pass_tiles, vectors) + vectors * tiles;
  return most_pass_tiles * weights_.load_scratch_bytes() + (phases_ ? joined_bytes(rows, vectors) : 0) +
         round_up(words * tile_rows_ * sizeof(float), cache_line);
}

Vectors<float> Multiplier::sums(Range rows, std::span<const std::byte* const> inputs,
                                std::byte* scratch) const {
  if (!phases_) return tile_sums(rows, inputs, scratch);
  auto* const shifted = reinterpret_cast<const std::byte**>(scratch);
  const Vectors<float> joined{reinterpret_cast<float*>(shifted + inputs.size()), rows.size()};
  // Each phase's first row in each stacked matrix starts a run, whose sums lie together.
  for (std::size_t first = rows.begin; first < rows.end;) {
    const std::size_t end = std::min(rows.end, (first / phases_.height + 1) * phases_.height);
    for (std::size_t row = first; row < std::min(end, first + phases_.count); ++row) {
      for (std::size_t v = 0; v < inputs.size(); ++v)
        shifted[v] = inputs[v] + phases_.phase_of(row) * (input_bytes() / phases_.count);
      const Range run{phases_.shifted_row(row),
                      phases_.shifted_row(row) + divide_up(end - row, phases_.count)};
      const Vectors<float> sums =
          tile_sums(run, {shifted, inputs.size()}, scratch + joined_bytes(rows.size(), inputs.size()));
      for (std::size_t v = 0; v < inputs.size(); ++v) {
        for (std::size_t i = 0; i < run.size(); ++i)
          joined[v][row - rows.begin + i * phases_.count] = sums[v][i];
      }
    }
    first = end;
  }
  return joined;
}

Vectors<float> Multiplier::tile_sums(Range rows, std::span<const std::byte* const> inputs,
                                     std::byte* scratch) const {
  const TilePlan& plan = weights_.plan();
  const Range tiles{rows.begin / tile_rows_, divide_up(rows.end, tile_rows_)};
  const bool lone = inputs.size() == 1;
  const std::size_t pass_tiles = lone ? method_.lone_tiles : 1;
  const auto multiply = lone ? method_.multiply_lone : method_.multiply_batch;
  const auto take_sums = kernels<WordKernels>(plan.isa()).take_sums;
  const std::size_t load_bytes = weights_.load_scratch_bytes();

  Pass pass{.format = &tiles_,
            .inputs = inputs.data(),
            .vectors = inputs.size(),
            .scratch = scratch + most_pass_tiles * load_bytes};
  pass.sums = reinterpret_cast<float*>(pass.scratch) + pass_scratch_words * tile_rows_;
  const std::size_t sums_stride = pass_tiles * tile_rows_;
  const Vectors<float> output{pass.sums + inputs.size() * sums_stride, tiles.size() * tile_rows_};
  std::fill(pass.sums, output.data, 0.0f);

  // Two tiles come from the two halves of the rows, so that each half is read as one stream. If the second
  // half is the shorter, the first stands in for it at the end.
  const std::size_t run = divide_up(tiles.size(), pass_tiles);
  for (std::size_t tile = tiles.begin; tile < tiles.begin + run; ++tile) {
    const std::size_t real_tiles = tile + run < tiles.end ? 2 : 1;
    for (std::size_t strip = padded_.begin / strip_columns; strip * strip_columns < padded_.end; ++strip) {
      const std::size_t start = strip * strip_columns;
      pass.strip = &plan.strip(strip);
      pass.begin = std::max(start, padded_.begin) - start;
      pass.end = std::min(strip_columns, padded_.end - start);
      pass.input_offset = ((start + pass.begin) / slice_columns - slices_.begin) * method_.input_slice_bytes;
      pass.ahead = weights_.ahead(tile, pass_tiles > 1 ? run : 0, strip);
      pass.words[0] = weights_.words(tile, strip, scratch);
      pass.words[1] =
          real_tiles == 2 ? weights_.words(tile + run, strip, scratch + load_bytes) : pass.words[0];
      multiply(pass);
    }
    for (std::size_t i = 0; i < real_tiles; ++i) {
      float factors[most_tile_rows];
      const std::size_t first_row = (tile + i * run) * tile_rows_;
      weights_.row_factors({first_row, first_row + tile_rows_}, factors);
      take_sums(pass.sums + i * tile_rows_, sums_stride, factors, inputs.size(),
                output.data + (first_row - tiles.begin * tile_rows_), output.stride);
    }
  }
  return {output.data + rows.begin % tile_rows_, output.stride};
}

}  // namespace llmcore::cpu
