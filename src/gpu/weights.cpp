#include "gpu/weights.hpp"

#include <algorithm>
#include <utility>

#include "base/arithmetic.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"

namespace llmcore::gpu {
namespace {

/// Shaders count rows and columns in 32 bits, and round them up.
constexpr std::size_t max_extent = (std::size_t{1} << 31) - 1;
/// How much is regrouped on the host before it is sent.
constexpr std::size_t batch_bytes = std::size_t{8} << 20;

/// How many pieces of `bytes` fit into one binding after `reserved` bytes.
std::size_t pieces_per_slab(const Context& context, const MatrixView& view, std::size_t bytes,
                            std::size_t reserved) {
  if (reserved + bytes > context.binding_limit()) {
    fail(ErrorCode::limit_exceeded, "rows of {} columns are too long for this device's bindings of {} bytes",
         view.columns, context.capabilities().max_binding_bytes);
  }
  return (context.binding_limit() - reserved) / bytes;
}

Slab make_planar_slab(Context& context, Executor* executor, const PlanarPacker& packer,
                      std::span<const std::byte> tables, std::size_t begin, std::size_t end) {
  const std::size_t code_words = packer.code_words_per_tile();
  const std::size_t scale_words = packer.scale_words_per_tile();
  const std::size_t tiles = divide_up(end - begin, tile_rows);
  Slab slab{begin, end, context.allocate(tables.size() + 4 * tiles * code_words),
            context.allocate(4 * tiles * scale_words)};
  context.write(slab.codes.range(), 0, tables);

  const std::size_t step = divide_up(batch_bytes, 4 * (code_words + scale_words));
  std::vector<std::uint32_t> codes;
  std::vector<std::uint32_t> scales;
  for (std::size_t first = 0; first < tiles; first += step) {
    const std::size_t count = std::min(step, tiles - first);
    codes.assign(count * code_words, 0);
    scales.assign(count * scale_words, 0);
    parallel_for(executor, count, [&](std::size_t i) {
      packer.pack_tile(begin / tile_rows + first + i, &codes[i * code_words], &scales[i * scale_words]);
    });
    context.write(slab.codes.range(), tables.size() + 4 * first * code_words,
                  std::as_bytes(std::span(codes)));
    context.write(slab.scales.range(), 4 * first * scale_words, std::as_bytes(std::span(scales)));
  }
  return slab;
}

PlanarWeights make_planar(Context& context, Executor* executor, const MatrixView& view) {
  const PlanarPacker packer(view);
  const std::vector<std::uint32_t> tables = packer.tables();
  const std::size_t tile_bytes = 4 * std::max(packer.code_words_per_tile(), packer.scale_words_per_tile());
  const std::size_t step = tile_rows * pieces_per_slab(context, view, tile_bytes, 4 * tables.size());
  PlanarWeights weights{packer.form(), packer.row_units()};
  for (std::size_t begin = 0; begin < view.rows; begin += step) {
    weights.slabs.push_back(make_planar_slab(context, executor, packer, std::as_bytes(std::span(tables)),
                                             begin, std::min(view.rows, begin + step)));
  }
  return weights;
}

StoredWeights make_stored(Context& context, const MatrixView& view) {
  const Codebook& codebook = view.format.layout()->codebook;
  const auto codebook_bytes = std::as_bytes(std::span(codebook.begin(), codebook.end()));
  const std::size_t row_bytes = view.format.row_bytes(view.columns);
  const std::size_t step = pieces_per_slab(context, view, row_bytes, 0);
  StoredWeights weights;
  for (std::size_t begin = 0; begin < view.rows; begin += step) {
    const std::size_t end = std::min(view.rows, begin + step);
    const auto blocks = view.bytes.subspan(begin * row_bytes, (end - begin) * row_bytes);
    Slab slab{begin, end, context.allocate(blocks.size()), context.allocate(codebook_bytes.size())};
    context.write(slab.codes.range(), 0, blocks);
    context.write(slab.scales.range(), 0, codebook_bytes);
    weights.slabs.push_back(std::move(slab));
  }
  return weights;
}

std::uint32_t packed(const NumberLayout& number) {
  const int bias =
      number.is_integer() ? 0 : number.exponent_bias.value_or((1 << (number.exponent_bits - 1)) - 1);
  return number.bits() | number.is_signed() << 8 | number.exponent_bits << 12 | bias << 16 |
         static_cast<std::uint32_t>(number.top) << 24;
}

void add_code(Constants& constants, const std::optional<Code>& part) {
  const Code code = part.value_or(Code{});
  constants.add({part ? packed(code.number) : 0, code.bias});
  for (const Plane& plane : {code.low, code.high.value_or(Plane{})}) {
    constants.add({plane.bits, plane.base_bits});
    for (const Digit& digit : plane.digits) constants.add({digit.radix});
    for (const Digit& digit : plane.digits) constants.add({digit.stride_bits});
  }
}

}  // namespace

void add_layout(Constants& constants, const BlockLayout& layout) {
  constants.add({layout.elements, layout.block_bytes, layout.group_elements(), layout.multiplier,
                 layout.min_multiplier, !layout.codebook.empty()});
  for (const std::optional<Field>& field : {layout.scale, layout.min}) {
    constants.add({field ? packed(field->number) : 0, field ? field->byte_offset : 0});
  }
  add_code(constants, layout.element);
  add_code(constants, layout.sub ? std::optional(layout.sub->scale) : std::nullopt);
  add_code(constants, layout.sub ? layout.sub->min : std::nullopt);
}

GpuMatrix::GpuMatrix(std::shared_ptr<const compute::Device> device, Context& context, Executor* executor,
                     const MatrixView& view, bool keep_stored)
    : DeviceMatrix(std::move(device), view), context_(context), executor_(executor) {
  if (view.rows > max_extent || view.columns > max_extent) {
    fail(ErrorCode::limit_exceeded, "a matrix on a GPU has at most {} rows and columns, not {} x {}",
         max_extent, view.rows, view.columns);
  }
  if (keep_stored && view.format.layout()) {
    stored_ = std::make_shared<const StoredWeights>(make_stored(context, view));
  } else {
    planar_ = make_planar(context, executor, view);
  }
}

std::size_t GpuMatrix::owned_bytes() const {
  const std::lock_guard lock(mutex_);
  std::size_t bytes = 0;
  for (const Slab& slab : stored_ ? stored_->slabs : planar_.slabs) {
    bytes += slab.codes.range().bytes + slab.scales.range().bytes;
  }
  return bytes;
}

std::shared_ptr<const StoredWeights> GpuMatrix::stored() const {
  const std::lock_guard lock(mutex_);
  return stored_;
}

const PlanarWeights& GpuMatrix::planar() const {
  const std::lock_guard lock(mutex_);
  if (stored_) {
    const std::size_t row_bytes = format().row_bytes(columns());
    std::vector<std::byte> bytes(rows() * row_bytes);
    for (const Slab& slab : stored_->slabs) {
      context_.read(slab.codes.range(),
                    std::span(bytes).subspan(slab.begin * row_bytes, (slab.end - slab.begin) * row_bytes));
    }
    planar_ = make_planar(context_, executor_, {format(), rows(), columns(), bytes});
    stored_ = nullptr;
  }
  return planar_;
}

}  // namespace llmcore::gpu
