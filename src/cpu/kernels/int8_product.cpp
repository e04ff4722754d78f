// Products with int8 codes that have one scale per row.

#include "base/arithmetic.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/int8_kernels.hpp"
#include "cpu/kernels/int8_schemes.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;
using std::uint8_t;

// A tile of sums is `panel_vectors` registers tall and `tile_width` wide, and leaves a few for the operands.
constexpr bool has_32_registers = this_isa == Isa::avx512 || this_isa == Isa::neon;
constexpr size_t panel_vectors = has_32_registers ? 4 : 2;
constexpr size_t tile_width = has_32_registers ? 6 : 5;
constexpr size_t panel_rows = panel_vectors * lanes;
constexpr size_t step_bytes = panel_rows * quad_columns;
constexpr size_t cache_line = 64;

constexpr size_t panel_bytes(size_t columns) { return divide_up(columns, quad_columns) * step_bytes; }

/// Takes an integer because the address may lie past the end of the matrix.
inline void prefetch(std::uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address)); }

inline std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// Reads the first `count` stored codes of a vector's worth, and zeros for the rest.
inline U32 load_stored(const uint8_t* codes, size_t count) {
  return toggle_bias(count >= vector_bytes ? load<U32>(codes) : U32(load_first<U8>(codes, count)));
}

/// `lanes` rows of a stored matrix. Rows past its end repeat the last one.
struct StoredRows {
  StoredRows(const Int8Matrix& matrix, size_t first_row, size_t first_column) {
    for (size_t i = 0; i < lanes; ++i) {
      codes[i] = matrix.codes + min(first_row + i, matrix.rows - 1) * matrix.columns + first_column;
    }
  }

  const uint8_t* codes[lanes];
};

void pack_columns(const Int8Matrix& matrix, size_t first_row, size_t first_column, size_t columns,
                  uint8_t* panel) {
  for (size_t part = 0; part < panel_vectors; ++part) {
    const StoredRows rows(matrix, first_row + part * lanes, first_column);
    uint8_t* to = panel + part * vector_bytes;
    size_t column = 0;
    for (; column + vector_bytes <= columns; column += vector_bytes, to += lanes * step_bytes) {
      U32 quads[lanes];
#pragma GCC unroll 16
      for (size_t i = 0; i < lanes; ++i) quads[i] = load_stored(rows.codes[i] + column, vector_bytes);
      transpose(quads);
#pragma GCC unroll 16
      for (size_t i = 0; i < lanes; ++i) store(to + i * step_bytes, quads[i]);
    }
    for (; column < columns; column += quad_columns, to += step_bytes) {
      U8 codes{};
      for (size_t i = 0; i < vector_bytes; ++i) {
        if (const size_t at = column + i % quad_columns; at < columns) codes[i] = rows.codes[i / quad_columns][at];
      }
      store(to, toggle_bias(U32(codes)));
    }
  }
}

void pack_panel(const Int8Matrix& matrix, size_t first_row, uint8_t* panel) {
  pack_columns(matrix, first_row, 0, matrix.columns, panel);
}

void decode_stored(const Int8Matrix& matrix, size_t row, float scale, const float* field, float* values) {
  const uint8_t* codes = matrix.codes + row * matrix.columns;
  size_t at = 0;
  for (; at + lanes <= matrix.columns; at += lanes) {
    store(values + at, to_float(load_i8(codes + at)) * (field ? scale * load<F32>(field + at) : splat(scale)));
  }
  for (; at < matrix.columns; ++at) {
    values[at] = float(std::int8_t(codes[at])) * (field ? scale * field[at] : scale);
  }
}

void decode_packed(const Int8Matrix& matrix, size_t row, float scale, const float* field, float* values) {
  const uint8_t* quad =
      matrix.codes + row / panel_rows * panel_bytes(matrix.columns) + row % panel_rows * quad_columns;
  constexpr size_t run = 256;
  for (size_t first = 0; first < matrix.columns; first += run) {
    const size_t columns = min(run, matrix.columns - first);
    uint8_t codes[run];
    for (size_t column = 0; column < columns; column += quad_columns, quad += step_bytes) {
      store(codes + column, toggle_bias(load<std::uint32_t>(quad)));
    }
    decode_stored({codes, 1, columns}, 0, scale, field ? field + first : nullptr, values + first);
  }
}

template <class Scheme>
size_t input_bytes(size_t columns) {
  const size_t bytes = divide_up(columns, Scheme::group_columns) * sizeof(InputGroup<Scheme>);
  return round_up(bytes, scratch_alignment);
}

template <class Scheme>
void round_input(const float* values, size_t columns, std::byte* input) {
  auto* group = reinterpret_cast<InputGroup<Scheme>*>(input);
  float padded[Scheme::group_columns];
  for (size_t first = 0; first < columns; first += Scheme::group_columns, ++group) {
    const float* from = values + first;
    if (const size_t left = columns - first; left < Scheme::group_columns) {
      __builtin_memcpy(padded, from, left * sizeof(float));
      __builtin_memset(padded + left, 0, sizeof padded - left * sizeof(float));
      from = padded;
    }
    round_group(from, *group);
  }
}

template <class Scheme>
const InputGroup<Scheme>& group_of(const ProductJob& job, size_t vector, size_t group) {
  return reinterpret_cast<const InputGroup<Scheme>*>(job.inputs + vector * job.input_stride)[group];
}

/// The sums of one register of rows with one input group.
template <class Scheme>
struct GroupSums {
  typename Scheme::Sums parts[Scheme::parts];

  void add(size_t plane, U32 weights, U32 inputs) {
    auto& part = parts[plane % Scheme::parts];
    part = Scheme::add(part, weights, inputs);
  }

  /// May wrap around on the way; with the group's offset, the result fits.
  U32 joined() const { return Scheme::parts == 1 ? U32(parts[0]) : U32(parts[0]) + (U32(parts[Scheme::parts - 1]) << 8); }
};

/// Every kernel adds up groups through this, in order, so that all of them give the same bits.
template <class Scheme>
F32 add_group(F32 total, U32 sums, const InputGroup<Scheme>& group) {
  if constexpr (is_integer<Scheme>) {
    return fma(to_float(I32(sums)), splat(group.scale), total);
  } else {
    return total + F32(sums);
  }
}

/// One panel, and the memory to fetch while it is multiplied.
struct Panel {
  const uint8_t* codes;
  const float* scales;
  float* sums;
  std::uintptr_t ahead;
  size_t ahead_step;  ///< How far `ahead` moves for each cache line of codes.
};

/// Multiplies a panel by `width` vectors, with the sums of a group in registers.
template <class Scheme, size_t width>
void multiply_tile(const Panel& panel, const ProductJob& job, size_t first_vector) {
  using Sums = typename Scheme::Sums;
  F32 totals[width][panel_vectors] = {};
  const uint8_t* codes = panel.codes;
  std::uintptr_t ahead = panel.ahead;
  size_t quads_left = divide_up(job.columns, quad_columns);
  for (size_t group = 0; quads_left > 0; ++group) {
    const size_t quads = min(quads_left, InputGroup<Scheme>::quads);
    quads_left -= quads;
    GroupSums<Scheme> sums[width][panel_vectors];
#pragma GCC unroll 8
    for (size_t v = 0; v < width; ++v) {
#pragma GCC unroll 4
      for (size_t r = 0; r < panel_vectors; ++r) sums[v][r] = {Sums(broadcast<I32>(group_of<Scheme>(job, first_vector + v, group).offset))};
    }
    size_t quad = 0;
    do {
      for (size_t line = 0; line < step_bytes; line += cache_line, ahead += panel.ahead_step) prefetch(ahead);
#pragma GCC unroll 4
      for (size_t plane = 0; plane < Scheme::planes; ++plane) {
        U32 weights[panel_vectors];
#pragma GCC unroll 4
        for (size_t r = 0; r < panel_vectors; ++r) {
          weights[r] = Scheme::unpack(load<U32>(codes + r * vector_bytes), plane);
        }
#pragma GCC unroll 8
        for (size_t v = 0; v < width; ++v) {
          const U32 inputs = broadcast<U32>(group_of<Scheme>(job, first_vector + v, group).words[plane][quad]);
#pragma GCC unroll 4
          for (size_t r = 0; r < panel_vectors; ++r) sums[v][r].add(plane, weights[r], inputs);
        }
      }
      codes += step_bytes;
    } while (++quad < quads);
#pragma GCC unroll 8
    for (size_t v = 0; v < width; ++v) {
#pragma GCC unroll 4
      for (size_t r = 0; r < panel_vectors; ++r) {
        totals[v][r] = add_group(totals[v][r], sums[v][r].joined(), group_of<Scheme>(job, first_vector + v, group));
      }
    }
  }
  float* const sums = panel.sums + first_vector * job.sums_stride;
  const size_t stride = job.sums_stride;
#pragma GCC unroll 4
  for (size_t r = 0; r < panel_vectors; ++r) {
    const F32 scales = load<F32>(panel.scales + r * lanes);
#pragma GCC unroll 8
    for (size_t v = 0; v < width; ++v) store(sums + v * stride + r * lanes, totals[v][r] * scales);
  }
}

template <class Scheme, size_t widest = tile_width / Scheme::parts>
void multiply_tile_of(size_t width, const Panel& panel, const ProductJob& job, size_t first_vector) {
  if (width == widest) return multiply_tile<Scheme, widest>(panel, job, first_vector);
  if constexpr (widest > 1) multiply_tile_of<Scheme, widest - 1>(width, panel, job, first_vector);
}

/// Multiplies a panel by all the job's vectors in tiles of nearly equal width. Between them they fetch a
/// panel's worth of memory from `panel.ahead` on, at an even pace.
template <class Scheme>
void multiply_panel(Panel panel, const ProductJob& job) {
  const size_t tiles = divide_up(job.vectors, tile_width / Scheme::parts);
  const size_t narrow = job.vectors / tiles;
  const size_t wide_tiles = job.vectors % tiles;
  panel.ahead_step = divide_up(cache_line, tiles);
  for (size_t tile = 0, vector = 0; tile < tiles; ++tile) {
    const size_t width = narrow + (tile < wide_tiles);
    multiply_tile_of<Scheme>(width, panel, job, vector);
    vector += width;
    panel.ahead += panel_bytes(job.columns) / cache_line * panel.ahead_step;
  }
}

template <class Scheme>
void multiply_packed(const Int8Matrix& matrix, const float* scales, const ProductJob& job) {
  const size_t stride = panel_bytes(matrix.columns);
  const size_t lead = job.vectors <= tile_width / Scheme::parts ? 2048 : stride;
  for (size_t done = 0; done < job.rows; done += panel_rows) {
    const size_t row = job.first_row + done;
    const uint8_t* codes = matrix.codes + row / panel_rows * stride + panel_bytes(job.first_column);
    multiply_panel<Scheme>({codes, scales + done, job.sums + done, address_of(codes) + lead, 0}, job);
  }
}

/// Multiplies `lanes` stored rows by one vector where they lie: the lanes run along a row, and are added up
/// after each group.
template <class Scheme>
F32 multiply_along_rows(const StoredRows& rows, size_t lead, const ProductJob& job, size_t vector) {
  F32 total{};
  for (size_t first = 0; first < job.columns; first += Scheme::group_columns) {
    const auto& group = group_of<Scheme>(job, vector, first / Scheme::group_columns);
    U32 row_sums[lanes];
    const auto add_rows = [&](auto length) {
      const size_t columns = length;
      for (size_t i = 0; i < lanes; ++i) {
        const uint8_t* codes = rows.codes[i] + first;
        GroupSums<Scheme> sums{};
#pragma GCC unroll 8
        for (size_t column = 0; column < columns; column += vector_bytes) {
          if (column % cache_line == 0) prefetch(address_of(codes + column) + lead);
          const U32 quads = load_stored(codes + column, columns - column);
#pragma GCC unroll 2
          for (size_t plane = 0; plane < Scheme::planes; ++plane) {
            sums.add(plane, Scheme::unpack(quads, plane), load<U32>(&group.words[plane][column / quad_columns]));
          }
        }
        row_sums[i] = sums.joined();
      }
    };
    if (job.columns - first >= Scheme::group_columns) {
      add_rows(std::integral_constant<size_t, Scheme::group_columns>{});
    } else {
      add_rows(job.columns - first);
    }
    total = add_group(total, sums_of(row_sums) + std::uint32_t(group.offset), group);
  }
  return total;
}

/// Integer sums are exact in any order, so a few vectors can skip the packing without changing a bit.
template <class Scheme>
void multiply_stored(const Int8Matrix& matrix, const float* scales, const ProductJob& job) {
  constexpr size_t most_unpacked_vectors = 2;
  if constexpr (is_integer<Scheme>) {
    if (job.vectors <= most_unpacked_vectors) {
      for (size_t done = 0; done < job.rows; done += lanes) {
        const StoredRows rows(matrix, job.first_row + done, job.first_column);
        for (size_t v = 0; v < job.vectors; ++v) {
          const F32 total = multiply_along_rows<Scheme>(rows, lanes * matrix.columns, job, v);
          store(job.sums + v * job.sums_stride + done, total * load<F32>(scales + done));
        }
      }
      return;
    }
  }
  auto* panel = reinterpret_cast<uint8_t*>(job.scratch);
  for (size_t done = 0; done < job.rows; done += panel_rows) {
    const size_t row = job.first_row + done;
    pack_columns(matrix, row, job.first_column, job.columns, panel);
    const std::uintptr_t next_rows = address_of(matrix.codes) + (row + panel_rows) * matrix.columns;
    multiply_panel<Scheme>({panel, scales + done, job.sums + done, next_rows, 0}, job);
  }
}

template <class Scheme>
constexpr Int8Arithmetic arithmetic{.input_bytes = input_bytes<Scheme>,
                                    .round_input = round_input<Scheme>,
                                    .multiply_packed = multiply_packed<Scheme>,
                                    .multiply_stored = multiply_stored<Scheme>};

using HighScheme = std::conditional_t<has_byte_dot, SplitWords, Words>;
using FastScheme = std::conditional_t<this_isa == Isa::portable, Words, Bytes>;

}  // namespace

template <>
const Int8Kernels& table<Int8Kernels>() {
  static constexpr Int8Kernels functions{.panel_rows = panel_rows,
                                         .pack_panel = pack_panel,
                                         .decode_packed = decode_packed,
                                         .decode_stored = decode_stored,
                                         .exact = arithmetic<Floats>,
                                         .high = arithmetic<HighScheme>,
                                         .fast = arithmetic<FastScheme>};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
