// Products with quantized inputs.
//
// A lone vector reads the codes from the words. A batch first unpacks them into a panel, so that its vectors
// share that work. Both run `accumulate`, whose integer sums are exact and whose float operations have one
// order: that is why the size of a batch cannot change a bit of the result.

#include "cpu/simd/dispatch.hpp"
#include "cpu/tiles/input.hpp"
#include "cpu/tiles/levels.hpp"
#include "cpu/tiles/pass.hpp"
#include "cpu/tiles/rounded_levels.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

constexpr size_t lone_height = tile_height * (has_32_registers ? most_pass_tiles : 1);

/// When an integer sum becomes a float.
enum class Scaling {
  by_slice,  ///< The weights and the input both have a scale for each slice.
  by_32,     ///< A scale for each group of 32 weights, and the input's for one or more slices.
  by_16,     ///< The same with groups of 16.
  by_row,    ///< Only the input has scales.
};

constexpr size_t slice_groups(Scaling scaling) { return scaling == Scaling::by_16 ? 2 : 1; }

/// The terms of a pass as the integer products use them.
template <size_t height>
struct Terms : GroupTerms<height> {
  bool has_minimum = false;

  explicit Terms(const Pass& pass) {
    const TileFormat& format = *pass.format;
    if (format.group_columns == 0) return;
    const size_t groups = this->read(pass, end_slice(pass));
    has_minimum = format.has_minimum;
    for (size_t g = 0; g < groups && format.minimum_is_zero; ++g)
      unrolled<height>([&](size_t t) { this->minimums[g][t] *= this->scales[g][t]; });
    if (format.levels.remainder != 0) add_remainder(format, groups);
    if (format.group_columns != least_group_columns) return;
    if (pass.begin % slice_columns != 0) clear(2 * first_slice(pass));
    if ((pass.end - 1) % slice_columns < least_group_columns) clear(groups - 1);
  }

 private:
  /// Elements whose zero is no small integer leave a remainder, which acts as a minimum does.
  void add_remainder(const TileFormat& format, size_t groups) {
    const F32 remainder = splat(format.levels.remainder / format.minimum.factor);
    for (size_t g = 0; g < groups; ++g) {
      unrolled<height>([&](size_t t) {
        this->minimums[g][t] = fma(this->scales[g][t], remainder, has_minimum ? this->minimums[g][t] : F32{});
      });
    }
    has_minimum = true;
  }

  /// Half a slice outside the columns meets zeros, but those would not cancel an infinite scale.
  void clear(size_t g) {
    unrolled<height>([&](size_t t) { this->scales[g][t] = this->minimums[g][t] = F32{}; });
  }
};

/// `width` of a pass's vectors, and their sums.
template <class Dots, size_t width, size_t height>
struct Batch {
  const std::byte* inputs[width];
  /// Of the current slice in each input.
  size_t offset;
  F32* sums;

  Batch(const Pass& pass, size_t first)
      : offset(pass.input_offset), sums(reinterpret_cast<F32*>(pass.sums) + first * height) {
    unrolled<width>([&](size_t v) { inputs[v] = pass.inputs[first + v]; });
  }

  const InputSlice<Dots>& input(size_t v, size_t at) const {
    return *reinterpret_cast<const InputSlice<Dots>*>(inputs[v] + at);
  }
  const InputSlice<Dots>& input(size_t v) const { return input(v, offset); }

  void advance() {
    offset += sizeof(InputSlice<Dots>);
    asm("" : "+r"(offset), "+r"(sums));  // Or GCC keeps a pointer for each input, and the sums in registers.
  }
};

/// Adds what the minimums contribute, which needs only the sums of the inputs.
template <size_t groups, class Dots, size_t width, size_t height>
[[gnu::always_inline]] inline void add_minimums(const Pass& pass, const Terms<height>& terms,
                                                Batch<Dots, width, height> batch) {
  F32 sums[width][height];
  for_each_sum<width, height>([&](size_t v, size_t t) { sums[v][t] = batch.sums[v * height + t]; });
  for (size_t slice = first_slice(pass); slice < end_slice(pass); ++slice, batch.advance()) {
    unrolled<groups>([&](size_t g) {
      for_each_sum<width, height>([&](size_t v, size_t t) {
        sums[v][t] = fma(splat(batch.input(v).sums[g]), terms.minimums[slice * groups + g][t], sums[v][t]);
      });
    });
  }
  for_each_sum<width, height>([&](size_t v, size_t t) { batch.sums[v * height + t] = sums[v][t]; });
}

/// Adds some quads of the current slice to `dots`.
template <size_t count, class Source, class Dots, size_t width, size_t height>
[[gnu::always_inline]] inline void add_quads(const Source& source, const Batch<Dots, width, height>& batch,
                                             size_t slice, size_t first, Dots (&dots)[width][height]) {
  unrolled<count>([&](size_t i) {
    Operands<Dots, height> operands;
    source.read(slice, first + i, operands);
    for_each_sum<width, Dots::steps>([&](size_t v, size_t step) {
      const I32 values =
          broadcast<I32>(load<std::int32_t>(batch.input(v).values + Dots::input_offset(first + i, step)));
      unrolled<height>(
          [&](size_t t) { dots[v][t].add(operands[step % Dots::operands][t], values, i, step); });
    });
  });
}

/// Adds a pass's products with `width` vectors to their sums.
template <class Dots, Scaling scaling, size_t width, class Source, size_t height>
[[gnu::always_inline]] inline void accumulate(const Pass& pass, const Source& source,
                                              const Terms<height>& terms, size_t first_vector,
                                              Prefetcher<height>& prefetcher) {
  constexpr size_t groups = slice_groups(scaling);
  const auto each = [](const auto& visit) { for_each_sum<width, height>(visit); };
  Batch<Dots, width, height> batch(pass, first_vector);
  const size_t end = end_slice(pass);
  for (size_t slice = first_slice(pass); slice < end;) {
    // The sums stay in registers for as long as the input's step is the same, or need not be.
    const size_t run_end = scaling == Scaling::by_slice ? end : input_group_end(*pass.format, slice, end);
    const size_t run_start = batch.offset;
    const auto offset_of = [&](size_t v, size_t g) {
      return broadcast<I32>(batch.input(v, scaling == Scaling::by_row ? run_start : batch.offset).offsets[g]);
    };
    Dots dots[width][height];
    F32 scaled[width][height]{};
    if constexpr (scaling == Scaling::by_row)
      each([&](size_t v, size_t t) { dots[v][t].start(offset_of(v, 0)); });
    do {
      prefetcher.take_turn();
      unrolled<groups>([&](size_t g) {
        if constexpr (scaling != Scaling::by_row)
          each([&](size_t v, size_t t) { dots[v][t].start(offset_of(v, g)); });
        add_quads<slice_quads / groups>(source, batch, slice, g * slice_quads / groups, dots);
        if constexpr (scaling != Scaling::by_row) {
          each([&](size_t v, size_t t) {
            F32 dot = to_float(dots[v][t].total(offset_of(v, g)));
            if constexpr (scaling == Scaling::by_slice) dot *= batch.input(v).step;
            scaled[v][t] = fma(dot, terms.scales[slice * groups + g][t], scaled[v][t]);
          });
        }
      });
      batch.advance();
    } while (++slice < run_end);
    each([&](size_t v, size_t t) {
      if constexpr (scaling == Scaling::by_row) scaled[v][t] = to_float(dots[v][t].total(offset_of(v, 0)));
      F32& sum = batch.sums[v * height + t];
      sum = scaling == Scaling::by_slice ? sum + scaled[v][t]
                                         : fma(scaled[v][t], splat(batch.input(v, run_start).step), sum);
    });
  }
  if constexpr (scaling != Scaling::by_row) {
    if (terms.has_minimum) add_minimums<groups>(pass, terms, Batch<Dots, width, height>(pass, first_vector));
  }
}

template <class Dots, Scaling scaling, class Source>
[[gnu::flatten]] void multiply_lone(const Pass& pass) {
  // The terms of two tiles take so long to read that memory would idle meanwhile.
  constexpr size_t early_turns = Source::height > tile_height && scaling != Scaling::by_row ? 2 : 0;
  Prefetcher<Source::height> prefetcher(pass.ahead, early_turns + end_slice(pass) - first_slice(pass));
  for (size_t i = 0; i < early_turns; ++i) prefetcher.take_turn();
  const Terms<Source::height> terms(pass);
  accumulate<Dots, scaling, 1>(pass, Source(pass), terms, 0, prefetcher);
}

template <class Dots, Scaling scaling, size_t width>
[[gnu::noinline, gnu::flatten]] void multiply_panel(const Pass& pass, const Terms<tile_height>& terms,
                                                    size_t first_vector, Prefetcher<tile_height>& shared) {
  Prefetcher<tile_height> prefetcher = shared;
  accumulate<Dots, scaling, width>(pass, Panel<Dots>(pass), terms, first_vector, prefetcher);
  shared = prefetcher;
}

template <class Dots, Scaling scaling>
void multiply_vectors(const Pass& pass, const Terms<tile_height>& terms) {
  const size_t slices = end_slice(pass) - first_slice(pass);
  Prefetcher<tile_height> prefetcher(pass.ahead, slices * divide_up(pass.vectors, Dots::widest));
  for_each_width<2, Dots::widest>(pass.vectors, [&](auto width, size_t first) {
    multiply_panel<Dots, scaling, width>(pass, terms, first, prefetcher);
  });
}

template <class Dots, Scaling scaling>
void multiply_batch(const Pass& pass) {
  const Terms<tile_height> terms(pass);
  Panel<Dots>(pass).fill(pass);
  multiply_vectors<Dots, scaling>(pass, terms);
}

/// Takes a turn with each quad. A slice of rounded levels takes so long that memory would idle between turns.
template <class Reader>
struct Prefetching {
  const Reader& reader;
  Prefetcher<lone_height>& prefetcher;

  void read(size_t slice, size_t quad, auto& operands) const {
    prefetcher.take_turn();
    reader.read(slice, quad, operands);
  }
};

/// The same two with a reader of rounded levels, which has a say in the scales.
template <class Dots, Scaling scaling, class Reader>
[[gnu::flatten]] void multiply_rounded_lone(const Pass& pass) {
  Terms<lone_height> terms(pass);
  const Reader reader(pass);
  reader.add_units(pass, terms);
  Prefetcher<lone_height> prefetcher(pass.ahead, (end_slice(pass) - first_slice(pass)) * slice_quads);
  Prefetcher<lone_height> idle({}, 1);
  accumulate<Dots, scaling, 1>(pass, Prefetching<Reader>{reader, prefetcher}, terms, 0, idle);
}

template <class Dots, Scaling scaling, class Reader>
[[gnu::flatten]] void multiply_rounded_batch(const Pass& pass) {
  Terms<tile_height> terms(pass);
  const Reader reader(pass);
  reader.add_units(pass, terms);
  Panel<Dots>(pass).fill(pass, reader);
  multiply_vectors<Dots, scaling>(pass, terms);
}

template <class Dots, Scaling scaling, class LoneReader, class BatchReader>
constexpr Method rounded_method{quantize<Dots>, sizeof(InputSlice<Dots>),
                                multiply_rounded_batch<Dots, scaling, BatchReader>,
                                multiply_rounded_lone<Dots, scaling, LoneReader>, lone_height / tile_height};

template <class Dots>
constexpr Method byte_float_method =
    rounded_method<Dots, Scaling::by_slice, ByteFloatReader<Dots, lone_height>,
                   ByteFloatReader<Dots, tile_height>>;

template <class Codes>
Method wide_book_method(const TileFormat& format) {
  using Lone = WideBookReader<lone_height, Codes>;
  using Many = WideBookReader<tile_height, Codes>;
  return format.group_columns == slice_columns ? rounded_method<Int16Dots, Scaling::by_slice, Lone, Many>
                                               : rounded_method<Int16Dots, Scaling::by_16, Lone, Many>;
}

Method wide_method(const TileFormat& format, bool packed) {
  if (format.element.kind == NumberType::Kind::byte_float) return byte_float_method<Int16Dots>;
  if (packed && format.low_bits == 4) return wide_book_method<PackedCodes<4, 0>>(format);
  // Without a high plane, its mask is empty.
  return wide_book_method<PlannedCodes<Planes::two>>(format);
}

template <class Dots, Scaling scaling>
Method method_of(const TileFormat& format, bool packed) {
  const auto with = []<class Source>(std::type_identity<Source>) {
    return Method{quantize<Dots>, sizeof(InputSlice<Dots>), multiply_batch<Dots, scaling>,
                  multiply_lone<Dots, scaling, Source>, Source::height / tile_height};
  };
  if constexpr (scaling == Scaling::by_row) {
    return with(std::type_identity<LevelReader<Dots, lone_height, PlannedCodes<Planes::bytes>, false>>{});
  } else {
    return with_level_reader<Dots, lone_height>(format, packed, with);
  }
}

template <class Dots>
Method method_with(const TileFormat& format, bool packed) {
  if constexpr (Dots::largest_level >= UINT8_MAX) {
    if (format.group_columns == 0) return method_of<Dots, Scaling::by_row>(format, packed);
  }
  if (format.group_columns == least_group_columns) return method_of<Dots, Scaling::by_16>(format, packed);
  return format.input_group_slices == 1 ? method_of<Dots, Scaling::by_slice>(format, packed)
                                        : method_of<Dots, Scaling::by_32>(format, packed);
}

/// Takes inputs of 8 bits only where they are faster.
template <class Sums>
Method method_for(const TileFormat& format, Precision precision, bool packed) {
  const bool fast = precision == Precision::fast;
  if (format.levels.is_wide) return wide_method(format, packed);
  if constexpr (std::is_same_v<Sums, I32>) {
    if (format.element.kind == NumberType::Kind::byte_float) return byte_float_method<ByteDots<1, Sums>>;
    return fast ? method_with<ByteDots<1, Sums>>(format, packed)
                : method_with<ByteDots<2, Sums>>(format, packed);
  } else {
    if constexpr (std::is_same_v<Sums, I16>) {
      const int largest = format.levels.largest;
      if (fast && largest <= NarrowDots<8, Sums>::largest_level)
        return method_with<NarrowDots<8, Sums>>(format, packed);
      if (fast && largest <= NarrowDots<4, Sums>::largest_level)
        return method_with<NarrowDots<4, Sums>>(format, packed);
      if (fast && largest <= NarrowDots<2, Sums>::largest_level)
        return method_with<NarrowDots<2, Sums>>(format, packed);
    }
    return method_with<Int16Dots>(format, packed);
  }
}

}  // namespace

template <>
const IntegerKernels& table<IntegerKernels>() {
  static constexpr IntegerKernels functions{.method_for = method_for<ByteSums>};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
