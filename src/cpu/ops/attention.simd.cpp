// Attention of a group of heads over a block of keys.
//
// The block's keys and values are unpacked once, for all its queries. Scores and the mix of values are then
// two matrix products whose sums run in the order of their terms, one lane to a sum. A column that a query
// does not see has the weight zero, and so changes none of its bits.

#include "cpu/ops/attention.hpp"
#include "cpu/ops/runs.hpp"
#include "cpu/simd/cache_line.hpp"
#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/shuffles.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

constexpr size_t tile_rows = attention_tile_rows;
/// With six rows, this fills the registers.
constexpr size_t tile_vectors = this_isa == Isa::avx512 || this_isa == Isa::neon ? 4 : 2;
constexpr size_t weights_stride = block_columns + widest_lanes;

struct Interval {
  size_t begin = 0;
  size_t end = 0;
};

/// Calls `body` with `count`, which is from 1 to `most`, as a constant.
template <size_t most, class Body>
[[gnu::always_inline]] inline void with_constant(size_t count, const Body& body) {
  if constexpr (most > 1) {
    if (count < most) return with_constant<most - 1>(count, body);
  }
  body(std::integral_constant<size_t, most>{});
}

/// Swaps lane i of vector j with lane j of vector i.
template <size_t run = lanes / 2>
[[gnu::always_inline]] inline void transpose(F32 (&vectors)[lanes]) {
#pragma GCC unroll 16
  for (size_t i = 0; i < lanes; ++i) {
    if (i & run) continue;
    const F32 a = vectors[i];
    const F32 b = vectors[i + run];
    vectors[i] = pick<even_run<run>>(a, b);
    vectors[i + run] = pick<odd_run<run>>(a, b);
  }
  if constexpr (run > 1) transpose<run / 2>(vectors);
}

/// Asks for the slots ahead in equal steps, so that memory stays busy throughout a block.
class Prefetcher {
 public:
  Prefetcher(const SlotsAhead& ahead, size_t steps) : ahead_(ahead), steps_(steps) {}

  [[gnu::always_inline]] void step() {
    for (credit_ += 2 * ahead_.count; credit_ >= steps_ && done_ < 2 * ahead_.count;
         credit_ -= steps_, ++done_) {
      const auto slot = size_t(ahead_.slots[done_ / 2]);
      const auto* row =
          reinterpret_cast<const std::byte*>(done_ % 2 == 0 ? ahead_.keys[slot] : ahead_.values[slot]);
      for (size_t at = 0; at < ahead_.bytes; at += cache_line) __builtin_prefetch(row + at, 0, 2);
    }
  }

 private:
  const SlotsAhead& ahead_;
  size_t steps_;
  size_t credit_ = 0;
  size_t done_ = 0;
};

/// Reads a head of the cache in whole registers, the last of which overlaps the one before it if it must.
template <bool f16, bool narrow>
struct HeadReader {
  static constexpr bool is_narrow = narrow;
  static constexpr size_t value_bytes = f16 ? 2 : 4;
  size_t width;

  size_t offset(size_t wanted) const { return narrow ? 0 : min(wanted, width - lanes); }

  [[gnu::always_inline]] F32 read(const float* head, size_t at) const {
    const void* from = reinterpret_cast<const std::byte*>(head) + at * value_bytes;
    U8 padded{};
    if constexpr (narrow) {
      padded = load_first<U8>(from, width * value_bytes);
      from = &padded;
    }
    return f16 ? load_f16(from) : load<F32>(from);
  }
};

/// A block in the scratch. `keys` has a panel for each register of columns, with a register for each value of
/// the head. `values` has a row for each column.
struct Unpacked {
  explicit Unpacked(const AttentionBlock& block)
      : padded(round_up(block.width, lanes)),
        weights(block.scratch),
        partials(weights + tile_rows * weights_stride),
        keys(partials + tile_rows * partial_floats(block.width)),
        values(keys + round_up(block.columns, lanes) * padded) {}

  size_t padded;
  float* weights;
  float* partials;
  float* keys;
  float* values;
};

/// Makes the panels of some registers of columns.
template <class Reader>
[[gnu::noinline]] void unpack_keys(const AttentionBlock& block, const Reader reader, Interval vectors,
                                   float* panel, Prefetcher& prefetcher) {
  const size_t head_bytes = reader.width * Reader::value_bytes;
  for (size_t first = vectors.begin * lanes; first < vectors.end * lanes; first += lanes) {
    prefetcher.step();
    const float* heads[lanes];
    for (size_t i = 0; i < lanes; ++i) {
      const auto slot = size_t(block.slots[min(first + i, block.columns - 1)]);
      heads[i] = block.keys[slot];
      if (block.ahead.count > 0) continue;
      prefetch(heads[i], head_bytes, head_bytes);  // The next head is usually the next block's.
      prefetch(block.values[slot], head_bytes, head_bytes);
    }
    for (size_t wanted = 0; wanted < reader.width; wanted += lanes) {
      const size_t at = reader.offset(wanted);
      F32 square[lanes];
      unrolled<lanes>([&](size_t i) { square[i] = reader.read(heads[i], at); });
      transpose(square);
      unrolled<lanes>([&](size_t i) { store(panel + (at + i) * lanes, square[i]); });
    }
    panel += round_up(reader.width, lanes) * lanes;
  }
}

template <class Reader>
void unpack_values(const AttentionBlock block, const Reader reader, const Unpacked to) {
  for (size_t column = 0; column < block.columns; ++column) {
    const float* head = block.values[size_t(block.slots[column])];
    float* row = to.values + column * to.padded;
    if (block.width < to.padded) store(row + to.padded - lanes, F32{});
    for (size_t wanted = 0; wanted < block.width; wanted += lanes)
      store(row + reader.offset(wanted), reader.read(head, reader.offset(wanted)));
  }
}

/// The right side of a product, as registers for each term: in the scratch, or a head of the cache's values.
/// `offset` says which lanes of the output a register makes.
struct InScratch {
  const float* start;
  size_t term_stride;
  size_t vector_stride;
  size_t first_offset;

  size_t offset(size_t vector) const { return first_offset + vector * lanes; }
  const float* term(size_t k) const { return start + k * term_stride; }
  F32 read(const float* term, size_t vector) const { return load<F32>(term + vector * vector_stride); }
};

template <class Reader>
struct InCache {
  Reader reader;
  Vectors<const float> values;
  const std::int32_t* slots;
  size_t first_offset;

  size_t offset(size_t vector) const { return reader.offset(first_offset + vector * lanes); }
  const float* term(size_t k) const { return values[size_t(slots[k])]; }
  F32 read(const float* term, size_t vector) const { return reader.read(term, offset(vector)); }
};

/// `output[r] = Σ left[r][k] × right[k]` over the terms k.
struct TileProduct {
  size_t rows;
  const float* const* left;
  Interval terms[2];
  float* const* output;
};

template <size_t rows, size_t vectors, class Right>
[[gnu::noinline]] void multiply_tile(const TileProduct& product, const Right right) {
  const float* left[rows];
  unrolled<rows>([&](size_t r) { left[r] = product.left[r]; });
  F32 sums[rows * vectors];
  unrolled<rows * vectors>([&](size_t i) { sums[i] = F32{}; });
  for (const Interval& terms : product.terms) {
    for (size_t k = terms.begin; k < terms.end; ++k) {
      const float* term = right.term(k);
      F32 factors[vectors];
      unrolled<vectors>([&](size_t v) { factors[v] = right.read(term, v); });
      unrolled<rows * vectors>(
          [&](size_t i) { sums[i] = fma(splat(left[i / vectors][k]), factors[i % vectors], sums[i]); });
    }
  }
  float* output[rows];
  unrolled<rows>([&](size_t r) { output[r] = product.output[r]; });
  unrolled<rows * vectors>(
      [&](size_t i) { store(output[i / vectors] + right.offset(i % vectors), sums[i]); });
}

/// Takes up to `tile_vectors` of the registers.
void multiply(const TileProduct& product, const InScratch& right, size_t vectors) {
  with_constant<tile_rows>(product.rows, [&](auto height) {
    with_constant<tile_vectors>(vectors, [&](auto width) {
      multiply_tile<decltype(height)::value, decltype(width)::value>(product, right);
    });
  });
}

template <class Reader>
void multiply(const TileProduct& product, const InCache<Reader>& right) {
  with_constant<tile_rows>(product.rows, [&](auto height) {
    multiply_tile<decltype(height)::value, tile_vectors>(product, right);
  });
}

/// Heads of queries that go through the block together.
struct Tile {
  size_t rows = 0;
  const float* queries[tile_rows];
  Sight sights[tile_rows];
  float* partials[tile_rows];
  /// The columns that any of them sees, and the registers that hold those.
  Interval shared, branches{SIZE_MAX, 0};
  Interval vectors[2];

  void add(const float* query, Sight sight, float* partial) {
    queries[rows] = query;
    sights[rows] = sight;
    partials[rows++] = partial;
    shared.end = max(shared.end, size_t(sight.shared));
    if (sight.begin < sight.end)
      branches = {min(branches.begin, size_t(sight.begin)), max(branches.end, size_t(sight.end))};
  }

  void clear() {
    rows = 0;
    shared = {};
    branches = {SIZE_MAX, 0};
  }

  void close() {
    if (branches.end == 0) branches = {};
    vectors[0] = {0, divide_up(shared.end, lanes)};
    vectors[1] = {branches.begin / lanes, divide_up(branches.end, lanes)};
    if (vectors[1].begin > vectors[0].end) return;
    vectors[0].end = max(vectors[0].end, vectors[1].end);
    vectors[1] = {};
  }
};

I32 columns_from(size_t first) {
  static constexpr std::int32_t steps[widest_lanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<I32>(steps) + std::int32_t(first);
}

/// Scales a row's scores, hides those that it does not see, and returns the greatest.
float mask_scores(const Tile& tile, Sight sight, float scale, float* scores) {
  F32 peaks = splat(-__FLT_MAX__);
  for (const Interval& vectors : tile.vectors) {
    for (size_t at = vectors.begin * lanes; at < vectors.end * lanes; at += lanes) {
      F32 scaled = load<F32>(scores + at) * scale;
      if (at + lanes > size_t(sight.shared)) {
        const I32 columns = columns_from(at);
        const F32 hidden = splat(-__builtin_inff());
        scaled = columns < sight.shared                                                ? scaled
                 : U32(columns - sight.begin) < std::uint32_t(sight.end - sight.begin) ? scaled
                                                                                       : hidden;
      }
      store(scores + at, scaled);
      peaks = max(scaled, peaks);
    }
  }
  return max_of(peaks);
}

void exponentiate(const Tile& tile, float peak, float* scores) {
  for (const Interval& vectors : tile.vectors) {
    float* const first = scores + vectors.begin * lanes;
    for_each_run((vectors.end - vectors.begin) * lanes, [&](auto run) __attribute__((always_inline)) {
      run.write(first, exp_up_to_one(each([&](F32 score) { return score - peak; }, run.read(first))));
    });
  }
}

/// A weight goes to the lane of its position, wherever its column is.
float total_weight(Sight sight, const float* weights) {
  const auto shared = size_t(sight.shared);
  F32 totals{};
  size_t at = 0;
  for (; at + lanes <= shared; at += lanes) totals += load<F32>(weights + at);
  if (at < shared) totals += columns_from(at) < sight.shared ? load<F32>(weights + at) : F32{};
  if (sight.begin == sight.end) return sum_of(totals);
  for (at = size_t(sight.begin) - shared % lanes; at < size_t(sight.end); at += lanes) {
    const I32 seen = U32(columns_from(at) - sight.begin) < std::uint32_t(sight.end - sight.begin);
    totals += seen ? load<F32>(weights + at) : F32{};
  }
  return sum_of(totals);
}

void merge(float* partial, const float* next, size_t width) {
  float* const ends = partial + peak_index(width);
  const float* const next_ends = next + peak_index(width);
  const float peak = max(ends[0], next_ends[0]);
  const Bundle<2> factors = exp_up_to_one(Bundle<2>{splat(ends[0] - peak), splat(next_ends[0] - peak)});
  const auto mixed = [&](F32 a, F32 b) { return fma(b, factors.parts[1], a * factors.parts[0]); };
  for (size_t at = 0; at < width; at += lanes)
    store(partial + at, mixed(load<F32>(partial + at), load<F32>(next + at)));
  ends[0] = peak;
  ends[1] = mixed(splat(ends[1]), splat(next_ends[1]))[0];
}

/// Turns the tile's scores into weights, and notes their peak and total in `partials`.
void weigh(const AttentionBlock& block, const Tile& tile, float* const* weights, float* const* partials) {
  const size_t peak = peak_index(block.width);
  // Step by step, so that the rows' long chains overlap.
  for (size_t r = 0; r < tile.rows; ++r)
    partials[r][peak] = mask_scores(tile, tile.sights[r], block.scale, weights[r]);
  for (size_t r = 0; r < tile.rows; ++r) exponentiate(tile, partials[r][peak], weights[r]);
  for (size_t r = 0; r < tile.rows; ++r)
    partials[r][total_index(block.width)] = total_weight(tile.sights[r], weights[r]);
}

/// Runs a block's tiles. Several share one unpacked copy. A single one would only push it out of the first
/// cache, so it unpacks keys as it goes and reads values where they are.
template <class Reader>
class BlockRunner {
 public:
  BlockRunner(const AttentionBlock& block, size_t tiles)
      : block_(block),
        reader_{block.width},
        unpacked_(block),
        prefetcher_(block.ahead, divide_up(block.columns, lanes) + 2 * tiles),
        streams_(tiles == 1 && !Reader::is_narrow) {
    if (streams_) return;
    unpack_keys(block, reader_, {0, divide_up(block.columns, lanes)}, unpacked_.keys, prefetcher_);
    unpack_values(block, reader_, unpacked_);
  }

  void run(Tile& tile) {
    tile.close();
    float* weights[tile_rows];
    float* partials[tile_rows];
    for (size_t r = 0; r < tile.rows; ++r) {
      weights[r] = unpacked_.weights + r * weights_stride;
      partials[r] = block_.merges ? unpacked_.partials + r * partial_floats(block_.width) : tile.partials[r];
    }
    for (const Interval& vectors : tile.vectors)
      score({tile.rows, tile.queries, {{0, block_.width}}, weights}, vectors);
    prefetcher_.step();
    weigh(block_, tile, weights, partials);
    prefetcher_.step();
    mix({tile.rows, weights, {tile.shared, tile.branches}, partials});
    for (size_t r = 0; block_.merges && r < tile.rows; ++r)
      merge(tile.partials[r], partials[r], block_.width);
    tile.clear();
  }

 private:
  void score(const TileProduct& product, Interval vectors) {
    const size_t panel = unpacked_.padded * lanes;
    for (size_t first = vectors.begin; first < vectors.end; first += tile_vectors) {
      const size_t end = min(first + tile_vectors, vectors.end);
      float* const panels = unpacked_.keys + (streams_ ? 0 : first * panel);
      if (streams_) unpack_keys(block_, reader_, {first, end}, panels, prefetcher_);
      multiply(product, {panels, lanes, panel, first * lanes}, end - first);
    }
  }

  void mix(const TileProduct& product) const {
    const size_t padded = unpacked_.padded;
    if constexpr (!Reader::is_narrow) {
      if (streams_) {
        for (size_t r = 0; r < product.rows; ++r) store(product.output[r] + padded - lanes, F32{});
        for (size_t at = 0; at < padded; at += tile_vectors * lanes)
          multiply(product, InCache<Reader>{reader_, block_.values, block_.slots, at});
        return;
      }
    }
    for (size_t at = 0; at < padded; at += tile_vectors * lanes)
      multiply(product, {unpacked_.values + at, padded, lanes, at}, (padded - at) / lanes);
  }

  const AttentionBlock& block_;
  Reader reader_;
  Unpacked unpacked_;
  Prefetcher prefetcher_;
  bool streams_;
};

template <class Reader>
void attend_with(const AttentionBlock& block) {
  BlockRunner<Reader> runner(block, divide_up(block.count * block.group, tile_rows));
  Tile tile;
  for (size_t q = 0; q < block.count; ++q) {
    const Sight sight = block.sights[q];
    if (sight.shared == 0 && sight.begin == sight.end) continue;
    for (size_t head = 0; head < block.group; ++head) {
      tile.add(block.queries[q] + head * block.width, sight,
               block.partials + (q * block.group + head) * partial_floats(block.width));
      if (tile.rows == tile_rows) runner.run(tile);
    }
  }
  if (tile.rows > 0) runner.run(tile);
}

void attend(const AttentionBlock& block) {
  if (block.width < lanes)
    return block.f16 ? attend_with<HeadReader<true, true>>(block)
                     : attend_with<HeadReader<false, true>>(block);
  block.f16 ? attend_with<HeadReader<true, false>>(block) : attend_with<HeadReader<false, false>>(block);
}

void finish(const float* partial, size_t width, float* output) {
  const float inverse = 1 / partial[total_index(width)];
  size_t at = 0;
  for (; at + lanes <= width; at += lanes) store(output + at, load<F32>(partial + at) * inverse);
  if (at == width) return;
  if (width < lanes) return store_first(output, load<F32>(partial) * inverse, width);
  store(output + width - lanes, load<F32>(partial + width - lanes) * inverse);
}

}  // namespace

template <>
const AttentionKernels& table<AttentionKernels>() {
  static constexpr AttentionKernels functions{.attend = attend, .merge = merge, .finish = finish};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
