// Products with F32 inputs: the `exact` precision, plain numbers, and codebooks that are not integers.
// Codes are first decoded into a panel, to the very values that the reference walker gives.

#include "cpu/dispatch.hpp"
#include "cpu/kernels/planar_job.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

/// Products are summed in runs of this many columns, and the runs one after another. That bounds the
/// rounding error of long rows, and lets a lone vector work on several runs at once.
constexpr std::size_t run_columns = 32;

/// Adds `Runs` runs of `length` columns each to the sums of `Vectors` inputs.
template <ScaleType Type, std::size_t Runs, std::size_t Vectors>
[[gnu::always_inline]] inline void add_runs(const std::byte* numbers, std::size_t length, const float* input,
                                            std::size_t input_stride, TileSums* __restrict sums) {
  F32 partial[Runs * Vectors][tile_vectors]{};
  for (std::size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (std::size_t run = 0; run < Runs; ++run) {
      const std::size_t column = run * run_columns + i;
#pragma GCC unroll 4
      for (std::size_t part = 0; part < tile_vectors; ++part) {
        const F32 weights = load_numbers(numbers, Type, column * tile_rows + part * lanes);
#pragma GCC unroll 4
        for (std::size_t v = 0; v < Vectors; ++v) {
          F32& sum = partial[run * Vectors + v][part];
          sum = fma(weights, splat(load<float>(input + v * input_stride + column)), sum);
        }
      }
    }
    if constexpr (Vectors == 1) {
      constexpr std::size_t step_bytes = Runs * tile_rows * (Type == ScaleType::f32 ? 4 : 2);
      prefetch(numbers + i * step_bytes, step_bytes, run_columns * step_bytes + 1024);
    }
  }
#pragma GCC unroll 4
  for (std::size_t i = 0; i < Runs * Vectors; ++i) {
#pragma GCC unroll 4
    for (std::size_t part = 0; part < tile_vectors; ++part) sums[i % Vectors].parts[part] += partial[i][part];
  }
}

template <ScaleType Type, std::size_t Vectors>
void accumulate(const std::byte* numbers, std::size_t columns, const float* input, std::size_t input_stride,
                TileSums* sums) {
  constexpr std::size_t runs = batch_width / Vectors;
  constexpr std::size_t column_bytes = tile_rows * (Type == ScaleType::f32 ? 4 : 2);
  std::size_t done = 0;
  for (; done + runs * run_columns <= columns; done += runs * run_columns) {
    add_runs<Type, runs, Vectors>(numbers + done * column_bytes, run_columns, input + done, input_stride,
                                  sums);
  }
  for (; done < columns; done += run_columns) {
    const std::size_t length = min(run_columns, columns - done);
    add_runs<Type, 1, Vectors>(numbers + done * column_bytes, length, input + done, input_stride, sums);
  }
}

constexpr std::size_t panel_columns = Workspace::panel_bytes / sizeof(TileSums);
constexpr std::size_t panel_slices = panel_columns / slice_columns;
static_assert(panel_columns % run_columns == 0 && panel_columns <= span_slices * slice_columns);

/// Multiplies some columns of a tile, which begin `done` columns into the job, with all its vectors.
template <ScaleType Type>
void add_columns(const std::byte* numbers, std::size_t done, std::size_t columns, const ProductJob& job,
                 TileSums* sums) {
  const std::size_t stride = job.input_stride / sizeof(float);
  const float* inputs = reinterpret_cast<const float*>(job.inputs) + done;
  std::size_t v = 0;
  for (; v + batch_width <= job.vectors; v += batch_width) {
    accumulate<Type, batch_width>(numbers, columns, inputs + v * stride, stride, sums + v);
  }
  for (; v < job.vectors; ++v) accumulate<Type, 1>(numbers, columns, inputs + v * stride, stride, sums + v);
}

template <ScaleType Type>
void multiply_numbers(const DenseTiles& matrix, const ProductJob& job) {
  constexpr std::size_t column_bytes = tile_rows * (Type == ScaleType::f32 ? 4 : 2);
  for_each_tile(job, [&](std::size_t tile, Workspace& workspace) {
    for (std::size_t done = 0; done < job.columns; done += panel_columns) {
      const std::size_t columns = min(panel_columns, job.columns - done);
      const std::byte* numbers =
          matrix.numbers + (tile * matrix.columns + job.first_column + done) * column_bytes;
      if (Type == ScaleType::f32 || job.vectors < 2 * batch_width) {
        add_columns<Type>(numbers, done, columns, job, workspace.sums);
        continue;
      }
      for (std::size_t i = 0; i < columns * tile_vectors; ++i) {
        store(workspace.panel + i * vector_bytes, load_numbers(numbers, Type, i * lanes));
      }
      add_columns<ScaleType::f32>(workspace.panel, done, columns, job, workspace.sums);
    }
  });
}

void multiply_dense(const DenseTiles& matrix, const ProductJob& job) {
  switch (matrix.type) {
    case ScaleType::f16: return multiply_numbers<ScaleType::f16>(matrix, job);
    case ScaleType::bf16: return multiply_numbers<ScaleType::bf16>(matrix, job);
    case ScaleType::f32: return multiply_numbers<ScaleType::f32>(matrix, job);
  }
}

/// The quads of one slice for one vector of rows.
void unpack_quads(int code_bits, const std::byte* planes, U8 (&quads)[slice_quads]) {
  with_packing(code_bits, [&]<class Packed>(Packed) {
    prefetch(planes, Packed::part_bytes, panel_slices * Packed::part_bytes);
#pragma GCC unroll 8
    for (int quad = 0; quad < slice_quads; ++quad) quads[quad] = Packed::quad(planes, quad);
  });
}

/// Writes the weights of one vector of rows, a column every `tile_vectors` vectors. `value_of(quad, k)`
/// gives what the k-th codes of a quad stand for.
template <class ValueOf>
inline void decode_slices(const CodedTiles& matrix, SliceCursor codes, const CellScales* scales,
                          std::size_t slices, std::size_t part, ValueOf value_of, F32* __restrict weights) {
  const std::size_t cells = cells_per_slice(matrix);
  const bool has_minimum = matrix.minimums.numbers != nullptr;
  for (std::size_t slice = 0; slice < slices; ++slice, codes.advance()) {
    U8 quads[slice_quads];
    unpack_quads(matrix.code_bits, codes.planes(part), quads);
    for (std::size_t half = 0; half < 2; ++half) {
      const CellScales& cell = scales[slice * cells + half * (cells - 1)];
      const F32 scale = cell.scale[part];
      // Only -0 leaves every value as it is.
      const F32 offset = has_minimum ? cell.minimum[part] * matrix.min_multiplier : splat(-0.0f);
      for (std::size_t quad = half * slice_quads / 2; quad < (half + 1) * slice_quads / 2; ++quad) {
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k, weights += tile_vectors)
          *weights = value_of(quads[quad], k) * scale + offset;
      }
    }
  }
}

inline I32 byte_of(U8 quad, int k) { return I32(U32(quad) >> 8 * k & 0xFF); }

/// Looks up sixteen floats in registers, with a table for each of their bytes.
class SmallCodebook {
 public:
  explicit SmallCodebook(const CodeMeaning& meaning) {
    for_each_index<4>(
        [&](std::size_t byte) { tables_[byte] = broadcast_16_bytes(meaning.codebook_bytes[byte]); });
  }

  /// The four calls for a quad share most of their work.
  F32 operator()(U8 quad, int k) const {
    const auto low = U32(join_bytes(lookup(tables_[0], quad), lookup(tables_[1], quad), k % 2));
    const auto high = U32(join_bytes(lookup(tables_[2], quad), lookup(tables_[3], quad), k % 2));
    return F32(k < 2 ? (low & 0xFFFFu) | high << 16 : low >> 16 | (high & 0xFFFF0000u));
  }

 private:
  /// Words made of the even or the odd bytes of two vectors.
  static U16 join_bytes(U8 low, U8 high, bool odd) {
    return odd ? U16(low) >> 8 | (U16(high) & 0xFF00) : (U16(low) & 0xFF) | U16(high) << 8;
  }

  U8 tables_[4];
};

/// Decodes one vector of rows into the panel. The workspace holds the scales of these slices.
void decode_part(const CodedTiles& matrix, const SliceCursor& codes, std::size_t slices, std::size_t part,
                 Workspace& workspace) {
  const auto decode_with = [&](auto value_of) {
    decode_slices(matrix, codes, workspace.scales, slices, part, value_of,
                  reinterpret_cast<F32*>(workspace.panel) + part);
  };
  const float* codebook = matrix.meaning.codebook;
  if (codebook == nullptr) {
    const F32 multiplier = splat(matrix.meaning.multiplier);
    const F32 offset = splat(0 - matrix.meaning.bias);
    decode_with([=](U8 quad, int k) { return fma(to_float(byte_of(quad, k)), multiplier, offset); });
  } else if (matrix.code_bits <= 4) {
    decode_with(SmallCodebook(matrix.meaning));
  } else {
    decode_with([=](U8 quad, int k) {
      F32 value{};
      for (std::size_t lane = 0; lane < lanes; ++lane) value[lane] = codebook[quad[4 * lane + k]];
      return value;
    });
  }
}

void multiply_coded(const CodedTiles& matrix, const ProductJob& job) {
  const SliceCover cover(job);
  for_each_tile(job, [&](std::size_t tile, Workspace& workspace) {
    for (std::size_t first = cover.first; first < cover.end; first += panel_slices) {
      const std::size_t slices = min(panel_slices, cover.end - first);
      expand_scales(matrix, tile, first, slices, workspace.scales);
      for (std::size_t part = 0; part < tile_vectors; ++part) {
        decode_part(matrix, SliceCursor(matrix, tile, first), slices, part, workspace);
      }
      const std::size_t begin = max(first * slice_columns, job.first_column);
      const std::size_t end = min((first + slices) * slice_columns, job.first_column + job.columns);
      add_columns<ScaleType::f32>(workspace.panel + begin % slice_columns * sizeof(TileSums),
                                  begin - job.first_column, end - begin, job, workspace.sums);
    }
  });
}

void decode(const CodedTiles& matrix, std::size_t row, std::size_t first_slice, std::size_t slices,
            float* values) {
  Workspace workspace;
  const std::size_t tile = row / tile_rows;
  for (std::size_t done = 0; done < slices; done += panel_slices) {
    const std::size_t count = min(panel_slices, slices - done);
    expand_scales(matrix, tile, first_slice + done, count, workspace.scales);
    decode_part(matrix, SliceCursor(matrix, tile, first_slice + done), count, row % tile_rows / lanes,
                workspace);
    for (std::size_t column = 0; column < count * slice_columns; ++column) {
      *values++ = load<float>(workspace.panel + (column * tile_rows + row % tile_rows) * sizeof(float));
    }
  }
}

}  // namespace

template <>
const PlanarFloatKernels& table<PlanarFloatKernels>() {
  static constexpr PlanarFloatKernels functions{
      .multiply_coded = multiply_coded, .multiply_dense = multiply_dense, .decode = decode};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
