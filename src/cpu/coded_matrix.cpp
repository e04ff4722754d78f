#include "cpu/coded_matrix.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>

#include "cpu/code_unpacker.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/tiles.hpp"

namespace llmcore::cpu {
namespace {

CellGrid cell_grid_of(const PlanarFormat& format) {
  const std::size_t padded = round_up(format.group_length, slice_columns / 2);
  const std::size_t cell_columns = padded % slice_columns == 0 ? slice_columns : slice_columns / 2;
  return {.group_length = format.group_length,
          .cell_columns = cell_columns,
          .cells_per_group = padded / cell_columns,
          .cells_per_block = padded / cell_columns * (format.block_length / format.group_length)};
}

bool has_stretches(const PlanarFormat& format) {
  const auto is_small = [](std::int32_t bias) { return bias >= 0 && bias <= 255; };
  return format.has_sub_scales && format.block_length % stretch_columns == 0 &&
         format.group_length % (slice_columns / 2) == 0 && is_small(format.sub_scale_bias) &&
         is_small(format.sub_minimum_bias);
}

/// Long streams start at different places in a page, so that they do not compete for the same sets of the
/// cache.
std::size_t stream_bytes_for(std::size_t used) {
  constexpr std::size_t page = 4096;
  return used < 64 * page ? round_up(used, scratch_alignment) : round_up(used, page) + page / code_streams;
}

/// One of the matrix's runs: the same number of bytes for each tile, or none.
struct Run {
  std::size_t tile_bytes = 0;
  std::byte* start = nullptr;

  std::byte* tile(std::size_t index) const { return start + index * tile_bytes; }
};

struct Runs {
  Run scales, minimums, sub_scales, sub_minimums;

  /// The memory begins with `code_bytes` for the codes.
  AlignedBytes allocate(std::size_t tiles, std::size_t code_bytes) {
    const auto all = {&scales, &minimums, &sub_scales, &sub_minimums};
    const auto size_of = [=](const Run* run) { return round_up(tiles * run->tile_bytes, scratch_alignment); };
    AlignedBytes memory(std::transform_reduce(all.begin(), all.end(), code_bytes, std::plus{}, size_of));
    std::byte* next = memory.data() + code_bytes;
    for (Run* run : all) {
      if (run->tile_bytes > 0) run->start = next;
      next += size_of(run);
    }
    return memory;
  }
};

/// Whether the codes are single bits, in order and needing no padding. Spreading those to a byte each would
/// take several times as long as everything else.
bool has_bit_strings(const Format& format, const CodedTiles& tiles) {
  if (format.layout() == nullptr || tiles.code_bits != 1 || tiles.grid.group_length % slice_columns != 0)
    return false;
  const Plane& plane = format.layout()->element.low;
  return plane.digits[0] == Digit{format.layout()->elements, 1};
}

/// A layout's codes have a faster way than the extractor's, which cannot use the instruction set.
std::optional<CodeUnpacker> unpacker_for(const Format& format, std::uint8_t flip, bool bit_strings, Isa isa) {
  if (format.layout() == nullptr) return std::nullopt;
  BlockLayout layout = *format.layout();
  if (bit_strings) {
    const std::uint32_t bytes = layout.elements / 8;
    layout.element = {.number = numbers::unsigned_integer(8),
                      .low = {8, layout.element.low.base_bits, {{{bytes, 8}}}}};
    layout.elements = bytes;
  }
  const ByteMap map{.kind = flip == 0 ? ByteMap::Kind::identity : ByteMap::Kind::offset, .flip = flip};
  return CodeUnpacker::of_elements(layout, isa, map);
}

/// Fills tiles, one after another, through buffers that hold one tile's rows as they are extracted.
class TileWriter {
 public:
  TileWriter(const MatrixView& view, const PlanarExtractor& extractor, const CodedTiles& tiles,
             const Runs& runs, Isa isa)
      : view_(view),
        extractor_(extractor),
        bit_strings_(has_bit_strings(view.format, tiles)),
        unpacker_(unpacker_for(view.format, extractor.format().code_flip, bit_strings_, isa)),
        tiles_(tiles),
        runs_(runs),
        kernels_(kernels<PlanarPackKernels>(isa)),
        tile_rows_(tile_rows_of(isa)),
        groups_(view.columns / extractor.format().group_length),
        blocks_(view.columns / extractor.format().block_length),
        row_stride_(row_stride()),
        codes_(tile_rows_ * row_stride_),
        sub_scales_(tile_rows_ * groups_),
        sub_minimums_(tile_rows_ * groups_, 1),
        scales_(tile_rows_ * blocks_),
        minimums_(tile_rows_ * blocks_) {}

  void write(std::size_t tile) {
    const std::size_t rows = std::min(tile_rows_, view_.rows - tile * tile_rows_);
    for (std::size_t row = 0; row < rows; ++row) extract_row(tile * tile_rows_ + row, row);
    std::fill(codes_.begin() + static_cast<std::ptrdiff_t>(rows * row_stride_), codes_.end(), 0);
    (bit_strings_ ? kernels_.pack_bits : kernels_.pack)(tiles_, tile, codes_.data(), row_stride_);
    write_blocks(scales_, tiles_.scales.type, rows, runs_.scales, tile);
    write_blocks(minimums_, tiles_.minimums.type, rows, runs_.minimums, tile);
    write_cells(sub_scales_, rows, runs_.sub_scales, tile);
    write_cells(sub_minimums_, rows, runs_.sub_minimums, tile);
  }

 private:
  std::size_t stored_blocks() const { return view_.columns / view_.format.block_elements(); }

  /// An odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
  std::size_t row_stride() const {
    const std::size_t written = unpacker_ ? unpacker_->output_bytes(stored_blocks()) : 0;
    return (divide_up(std::max(written, tiles_.slices * slice_columns), 64) | 1) * 64;
  }

  void extract_row(std::size_t matrix_row, std::size_t row) {
    const std::byte* stored = view_.bytes.data() + matrix_row * view_.format.row_bytes(view_.columns);
    std::uint8_t* codes = codes_.data() + row * row_stride_;
    if (unpacker_) unpacker_->unpack(stored, stored_blocks(), codes);
    extractor_.extract(stored, view_.columns,
                       {.codes = unpacker_ ? nullptr : codes,
                        .sub_scales = sub_scales_.data() + row * groups_,
                        .sub_minimums = sub_minimums_.data() + row * groups_,
                        .scales = scales_.data() + row * blocks_,
                        .minimums = minimums_.data() + row * blocks_});
    const std::size_t length = tiles_.grid.group_length;
    const std::size_t padded = tiles_.grid.padded_group_length();
    if (padded == length) return;
    // The padding repeats a real code, so that it is finite whenever the group's weights are.
    for (std::size_t group = groups_; group-- > 0;) {
      std::memmove(codes + group * padded, codes + group * length, length);
      std::memset(codes + group * padded + length, codes[group * padded], padded - length);
    }
  }

  void write_blocks(const std::vector<std::uint32_t>& numbers, ScaleType type, std::size_t rows,
                    const Run& run, std::size_t tile) const {
    if (run.tile_bytes == 0) return;
    if (tiles_.blocks > blocks_) std::memset(run.tile(tile), 0, run.tile_bytes);
    const auto item = [from = numbers.data(), stride = blocks_](std::size_t row, std::size_t block) {
      return from[row * stride + block];
    };
    if (type == ScaleType::f32)
      return interleave_rows<std::uint32_t>(tile_rows_, rows, blocks_, run.tile(tile), item);
    interleave_rows<std::uint16_t>(tile_rows_, rows, blocks_, run.tile(tile), item);
  }

  void write_cells(const std::vector<std::uint8_t>& codes, std::size_t rows, const Run& run,
                   std::size_t tile) const {
    if (run.tile_bytes == 0) return;
    std::byte* cells = run.tile(tile);
    interleave_rows<std::uint8_t>(
        tile_rows_, rows, groups_, cells,
        [from = codes.data(), stride = groups_](std::size_t row, std::size_t group) {
          return from[row * stride + group];
        });
    // Long groups repeat their codes for each cell, and the cell that pads a row repeats the last.
    const std::size_t cell_count = run.tile_bytes / tile_rows_;
    if (cell_count == groups_) return;
    for (std::size_t cell = cell_count; cell-- > 1;) {
      const std::size_t group = std::min(cell / tiles_.grid.cells_per_group, groups_ - 1);
      std::memmove(cells + cell * tile_rows_, cells + group * tile_rows_, tile_rows_);
    }
  }

  const MatrixView& view_;
  const PlanarExtractor& extractor_;
  bool bit_strings_;
  std::optional<CodeUnpacker> unpacker_;
  const CodedTiles& tiles_;
  const Runs& runs_;
  const PlanarPackKernels& kernels_;
  std::size_t tile_rows_;
  std::size_t groups_;  ///< In a row, as are the blocks; both without padding.
  std::size_t blocks_;
  std::size_t row_stride_;
  std::vector<std::uint8_t> codes_;
  std::vector<std::uint8_t> sub_scales_;
  std::vector<std::uint8_t> sub_minimums_;  ///< Ones, unless the format has its own.
  std::vector<std::uint32_t> scales_;
  std::vector<std::uint32_t> minimums_;
};

}  // namespace

CodedMatrix::CodedMatrix(const MatrixView& view, const PlanarExtractor& extractor, Isa isa,
                         Executor* executor) {
  const PlanarFormat& format = extractor.format();
  choose_codes(format);
  tiles_.grid = cell_grid_of(format);
  tiles_.slices = divide_up(tiles_.grid.padded(view.columns), slice_columns);
  const std::size_t cells = tiles_.slices * slice_columns / tiles_.grid.cell_columns;
  tiles_.blocks = divide_up(cells, tiles_.grid.cells_per_block);
  tiles_.min_multiplier = format.min_multiplier;
  tiles_.has_stretches = has_stretches(format);

  const std::size_t tile_rows = tile_rows_of(isa);
  Runs runs;

  runs.scales.tile_bytes = tile_rows * tiles_.blocks * bytes_of(format.scale_type);
  if (format.minimum_type)
    runs.minimums.tile_bytes = tile_rows * tiles_.blocks * bytes_of(*format.minimum_type);
  if (format.has_sub_scales) runs.sub_scales.tile_bytes = tile_rows * cells;
  if (format.has_sub_scales && format.minimum_type) runs.sub_minimums.tile_bytes = tile_rows * cells;
  const std::size_t tiles = view.columns == 0 ? 0 : divide_up(view.rows, tile_rows);
  const std::size_t part_bytes = tiles_.code_bits * vector_bytes_of(isa);
  tiles_.stream_bytes = stream_bytes_for(divide_up(tiles * tiles_.slices, 2) * part_bytes);
  memory_ = runs.allocate(tiles, code_streams * tiles_.stream_bytes);
  tiles_.codes = memory_.data();
  tiles_.scales = {runs.scales.start, format.scale_type};
  tiles_.minimums = {runs.minimums.start, format.minimum_type.value_or(ScaleType::f16)};
  tiles_.sub_scales = {runs.sub_scales.start, format.sub_scale_bias};
  tiles_.sub_minimums = {runs.sub_minimums.start, format.sub_minimum_bias};

  for_tile_ranges(executor, tiles, [&](std::size_t first, std::size_t end) {
    TileWriter writer(view, extractor, tiles_, runs, isa);
    for (std::size_t tile = first; tile < end; ++tile) writer.write(tile);
  });
}

void CodedMatrix::choose_codes(const PlanarFormat& format) {
  CodeMeaning& meaning = tiles_.meaning;
  tiles_.code_bits = format.code_bits == 7 ? 8 : format.code_bits;
  meaning.multiplier = static_cast<float>(format.multiplier);
  meaning.bias = static_cast<float>(format.bias);
  if (format.codebook.empty()) return;

  codebook_ = format.codebook;
  codebook_.resize(std::max(codebook_.size(), std::size(meaning.levels)));
  meaning.codebook = codebook_.data();
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(codebook_.data());
  for (std::size_t i = 0; i < sizeof meaning.codebook_bytes; ++i)
    meaning.codebook_bytes[i % 4][i / 4] = bytes[i];
  const std::optional<IntegerLevels> grid = integer_levels_of(format.codebook);
  has_integer_codes_ = grid && format.code_bits <= 4;
  if (!grid || !has_integer_codes_) return;
  tiles_.code_bits = 4;
  meaning.multiplier = grid->unit;
  meaning.bias = grid->unit * grid->zero;
  std::copy(grid->levels.begin(), grid->levels.end(), meaning.levels);
  meaning.largest_level = std::max<int>(1, *std::max_element(grid->levels.begin(), grid->levels.end()));
}

}  // namespace llmcore::cpu
