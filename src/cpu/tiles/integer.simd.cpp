// Products with quantized inputs.
//
// A lone vector reads the codes from the words. A batch first unpacks them into a panel, so that its vectors
// share that work. Both run `accumulate`, whose integer sums are exact and whose float operations have one
// order: that is why the size of a batch cannot change a bit of the result.

#include "cpu/simd/dispatch.hpp"
#include "cpu/tiles/dots.hpp"
#include "cpu/tiles/input.hpp"
#include "cpu/tiles/pass.hpp"
#include "cpu/tiles/strip_reader.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

/// As a number of groups in a slice: none, since the row has one scale.
constexpr size_t by_row = 0;

template <class Dots, size_t tiles>
using Operands = U8[Dots::operands][tiles];

/// Gives a quad's levels from the words of a pass.
template <class Dots, size_t tile_count, Planes planes, bool has_table>
class WordSource {
 public:
  static constexpr size_t tiles = tile_count;

  explicit WordSource(const Pass& pass)
      : codes_(*pass.format),
        table_(has_table ? broadcast_16_bytes(pass.format->levels.table)
                         : broadcast<U8>(pass.format->levels.flip)),
        strip_(*pass.strip) {
    unrolled<tiles>([&](size_t t) { words_[t] = pass.words[t]; });
  }

  void read(size_t quad, Operands<Dots, tiles>& operands) const {
    U8 codes[tiles];
    codes_.read(strip_, quad, words_, codes);
    unrolled<tiles>([&](size_t t) {
      const U8 levels = has_table                 ? lookup(table_, codes[t])
                        : planes == Planes::bytes ? codes[t] ^ table_
                                                  : codes[t];
      unrolled<Dots::operands>([&](size_t i) { operands[i][t] = Dots::operand(levels, i); });
    });
  }

 private:
  CodeReader<planes> codes_;
  U8 table_;  ///< Or the flip.
  const Strip& strip_;
  const std::byte* words_[tiles];
};

template <class Dots>
struct PanelSource {
  static constexpr size_t tiles = batch_tiles;

  Operands<Dots, tiles>* quads;

  void read(size_t quad, Operands<Dots, tiles>& operands) const {
    for_each_sum<Dots::operands, tiles>([&](size_t i, size_t t) { operands[i][t] = quads[quad][i][t]; });
  }
};

/// Returns `use(std::type_identity<Source>{})` for the source of a format's levels.
template <class Dots, size_t tiles, class Use>
auto with_source(const TileFormat& format, const Use& use) {
  const auto with = [&]<Planes planes, bool has_table>() {
    return use(std::type_identity<WordSource<Dots, tiles, planes, has_table>>{});
  };
  const Planes planes = planes_of(format);
  if (planes == Planes::bytes) return with.template operator()<Planes::bytes, false>();
  if (format.levels.has_table) {
    return planes == Planes::one ? with.template operator()<Planes::one, true>()
                                 : with.template operator()<Planes::two, true>();
  }
  return planes == Planes::one ? with.template operator()<Planes::one, false>()
                               : with.template operator()<Planes::two, false>();
}

/// The terms of a pass as the integer products use them.
template <size_t tiles>
struct Terms : GroupTerms<tiles> {
  bool has_minimum = false;

  explicit Terms(const Pass& pass) {
    const TileFormat& format = *pass.format;
    if (format.group_columns == 0) return;
    const size_t groups = this->read(pass, end_slice(pass));
    has_minimum = format.has_minimum || format.levels.remainder != 0;
    // Elements whose zero is no small integer leave a remainder, which acts as a minimum does.
    const float remainder = format.levels.remainder / format.minimum.factor;
    for (size_t g = 0; g < groups && remainder != 0; ++g) {
      unrolled<tiles>([&](size_t t) {
        this->minimums[g][t] =
            fma(this->scales[g][t], splat(remainder), format.has_minimum ? this->minimums[g][t] : F32{});
      });
    }
    // Half a slice outside the columns meets zeros, but those would not cancel an infinite scale.
    const auto clear = [&](size_t g) {
      unrolled<tiles>([&](size_t t) { this->scales[g][t] = this->minimums[g][t] = F32{}; });
    };
    if (pass.begin % slice_columns != 0) clear(2 * first_slice(pass));
    if (pass.end % slice_columns != 0) clear(groups - 1);
  }
};

/// Adds a pass's products with `width` vectors to their sums. A slice has `groups` groups.
template <class Dots, size_t groups, size_t width, class Source>
[[gnu::always_inline]] inline void accumulate(const Pass& pass, const Source& source,
                                              const Terms<Source::tiles>& terms, size_t first_vector,
                                              Prefetcher<Source::tiles>& prefetcher) {
  using Input = InputSlice<Dots>;
  constexpr size_t tiles = Source::tiles;
  const std::byte* inputs[width];
  unrolled<width>([&](size_t v) { inputs[v] = pass.inputs[first_vector + v]; });
  size_t input_offset = pass.input_offset;
  const auto input = [&](size_t v, size_t offset) -> auto& {
    return *reinterpret_cast<const Input*>(inputs[v] + offset);
  };
  F32* __restrict const sums = reinterpret_cast<F32*>(pass.sums) + first_vector * tiles;

  Dots dots[width][tiles];
  const auto add_quads = [&]<size_t count>(size_t slice, size_t first) {
    unrolled<count>([&](size_t i) {
      const size_t quad = first + i;
      Operands<Dots, tiles> operands;
      source.read(slice * slice_quads + quad, operands);
      for_each_sum<width, Dots::steps>([&](size_t v, size_t step) {
        const I32 values = broadcast<I32>(
            load<std::int32_t>(input(v, input_offset).values + Dots::input_offset(quad, step)));
        unrolled<tiles>(
            [&](size_t t) { dots[v][t].add(operands[step % Dots::operands][t], values, quad, step); });
      });
    });
  };

  const size_t end = end_slice(pass);
  for (size_t slice = first_slice(pass); slice < end;) {
    const size_t group_end = input_group_end(*pass.format, slice, end);
    const size_t first_input = input_offset;
    const auto offset_of = [&](size_t v, size_t g) {
      return broadcast<I32>(input(v, groups == by_row ? first_input : input_offset).offsets[g]);
    };
    F32 scaled[width][tiles]{};
    if constexpr (groups == by_row)
      for_each_sum<width, tiles>([&](size_t v, size_t t) { dots[v][t].start(offset_of(v, 0)); });
    for (; slice < group_end; ++slice, input_offset += sizeof(Input)) {
      asm("" : "+r"(input_offset));  // One index for all the vectors: GCC would advance a pointer for each.
      prefetcher.take_turn();
      if constexpr (groups == by_row) {
        add_quads.template operator()<slice_quads>(slice, 0);
      } else {
        unrolled<groups>([&](size_t g) {
          for_each_sum<width, tiles>([&](size_t v, size_t t) { dots[v][t].start(offset_of(v, g)); });
          add_quads.template operator()<slice_quads / groups>(slice, g * slice_quads / groups);
          for_each_sum<width, tiles>([&](size_t v, size_t t) {
            scaled[v][t] = fma(to_float(dots[v][t].total(offset_of(v, g))),
                               terms.scales[slice * groups + g][t], scaled[v][t]);
          });
        });
        if (!terms.has_minimum) continue;
        unrolled<groups>([&](size_t g) {
          for_each_sum<width, tiles>([&](size_t v, size_t t) {
            scaled[v][t] = fma(splat(input(v, input_offset).sums[g]), terms.minimums[slice * groups + g][t],
                               scaled[v][t]);
          });
        });
      }
    }
    for_each_sum<width, tiles>([&](size_t v, size_t t) {
      if constexpr (groups == by_row) scaled[v][t] = to_float(dots[v][t].total(offset_of(v, 0)));
      sums[v * tiles + t] = fma(scaled[v][t], splat(input(v, first_input).step), sums[v * tiles + t]);
    });
  }
}

template <class Dots, size_t groups, class Source>
[[gnu::flatten]] void multiply_lone(const Pass& pass) {
  const Terms<lone_tiles> terms(pass);
  Prefetcher<lone_tiles> prefetcher(pass.ahead, end_slice(pass) - first_slice(pass));
  accumulate<Dots, groups, 1>(pass, Source(pass), terms, 0, prefetcher);
}

template <class Dots>
[[gnu::noinline, gnu::flatten]] void unpack(const Pass& pass, const PanelSource<Dots> panel) {
  with_source<Dots, batch_tiles>(*pass.format, [&]<class Source>(std::type_identity<Source>) {
    const Source source(pass);
    const size_t end = end_slice(pass) * slice_quads;
#pragma GCC unroll 4
    for (size_t quad = first_slice(pass) * slice_quads; quad < end; ++quad)
      source.read(quad, panel.quads[quad]);
  });
}

template <class Dots, size_t groups, size_t width>
[[gnu::noinline, gnu::flatten]] void multiply_panel(const Pass& pass, const PanelSource<Dots> panel,
                                                    const Terms<batch_tiles>& terms, size_t first_vector,
                                                    Prefetcher<batch_tiles>& shared) {
  Prefetcher<batch_tiles> prefetcher = shared;
  accumulate<Dots, groups, width>(pass, panel, terms, first_vector, prefetcher);
  shared = prefetcher;
}

template <class Dots, size_t groups>
void multiply_batch(const Pass& pass) {
  const Terms<batch_tiles> terms(pass);
  const PanelSource<Dots> panel{reinterpret_cast<Operands<Dots, batch_tiles>*>(pass.scratch)};
  unpack(pass, panel);
  const size_t slices = end_slice(pass) - first_slice(pass);
  Prefetcher<batch_tiles> prefetcher(pass.ahead, slices * divide_up(pass.vectors, Dots::widest));
  for_each_width<Dots::widest>(pass.vectors, [&](auto width, size_t first) {
    multiply_panel<Dots, groups, width>(pass, panel, terms, first, prefetcher);
  });
}

template <class Dots, size_t groups>
Method method_of(const TileFormat& format) {
  const auto with = []<class Source>(std::type_identity<Source>) {
    return Method{quantize<Dots>, sizeof(InputSlice<Dots>), multiply_batch<Dots, groups>,
                  multiply_lone<Dots, groups, Source>};
  };
  if constexpr (groups == by_row) {
    return with(std::type_identity<WordSource<Dots, lone_tiles, Planes::bytes, false>>{});
  } else {
    return with_source<Dots, lone_tiles>(format, with);
  }
}

template <class Dots>
Method method_with_groups(const TileFormat& format) {
  return format.group_columns == slice_columns ? method_of<Dots, 1>(format) : method_of<Dots, 2>(format);
}

template <class Dots>
Method method_with(const TileFormat& format) {
  return format.group_columns == 0 ? method_of<Dots, by_row>(format) : method_with_groups<Dots>(format);
}

/// Takes inputs of 8 bits only where they are faster.
template <class Sums>
Method method_for(const TileFormat& format, Precision precision) {
  const bool fast = precision == Precision::fast;
  if constexpr (std::is_same_v<Sums, I32>) {
    return fast ? method_with<ByteDots<1, Sums>>(format) : method_with<ByteDots<2, Sums>>(format);
  } else {
    if constexpr (std::is_same_v<Sums, I16>) {
      const int largest = format.levels.largest;
      if (fast && largest <= NarrowDots<4, Sums>::largest_level)
        return method_with_groups<NarrowDots<4, Sums>>(format);
      if (fast && largest <= NarrowDots<2, Sums>::largest_level)
        return method_with_groups<NarrowDots<2, Sums>>(format);
    }
    return method_with<WordDots>(format);
  }
}

}  // namespace

template <>
const IntegerKernels& table<IntegerKernels>() {
  static constexpr IntegerKernels functions{.method_for = method_for<ByteSums>};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
