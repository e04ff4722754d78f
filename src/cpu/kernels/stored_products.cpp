#include "cpu/dispatch.hpp"
#include "cpu/kernels/plain_numbers.hpp"
#include "cpu/stored_kernels.hpp"
#include "dots.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

template <class Integer>
void round_groups_to(const float* values, std::size_t length, std::size_t count,
                     const RoundedOutput& rounded) {
  constexpr float limit = sizeof(Integer) == 1 ? 127 : 32767;
  constexpr float smallest_range = 0x1p-110F;  // Keeps the scale and its inverse normal.
  constexpr std::int32_t infinity_bits = 0x7F800000;
  for (std::size_t group = 0; group < count; ++group, values += length) {
    I32 largest{};  // Compared as integers, NaN is above everything.
    for (std::size_t i = 0; i < length; i += lanes) largest = max(largest, I32(abs(load<F32>(values + i))));
    const std::int32_t range_bits = max_of(largest);
    const float range = max(load<float>(&range_bits), smallest_range);
    const float inverse = limit / range;
    const bool finite = range_bits < infinity_bits;

    I32 sum{};
    for (std::size_t i = 0; i < length; i += lanes) {
      const I32 codes = finite ? round_to_int(load<F32>(values + i) * inverse) : I32{};
      typedef Integer Narrow __attribute__((vector_size(lanes * sizeof(Integer))));
      store(rounded.codes + (group * length + i) * sizeof(Integer), __builtin_convertvector(codes, Narrow));
      sum += codes;
    }
    rounded.scales[group] = finite ? range / limit : __builtin_nanf("");
    rounded.sums[group] = rounded.scales[group] * static_cast<float>(sum_of(sum));
  }
  store(rounded.codes + count * length * sizeof(Integer), U8{});
  store(rounded.scales + count, F32{});
  store(rounded.sums + count, F32{});
}

void round_groups(DotKind kind, const float* values, std::size_t length, std::size_t count,
                  const RoundedOutput& rounded) {
  if (kind == DotKind::words) return round_groups_to<std::int16_t>(values, length, count, rounded);
  round_groups_to<std::int8_t>(values, length, count, rounded);
}

/// Writes what each group's integer sum is to be multiplied by, and returns the share of the product that
/// does not depend on the codes.
template <bool has_offsets>
F32 weigh_groups(const GroupProduct product, const Groups groups, const RoundedInput input) {
  store(groups.scales + groups.count, F32{});
  if (has_offsets) store(groups.offsets + groups.count, F32{});
  F32 constant{};
  for (std::size_t i = 0; i < groups.count; i += lanes) {
    const F32 scales = load<F32>(groups.scales + i);
    store(product.factors + i, scales * load<F32>(input.scales + i));
    const F32 offsets = has_offsets ? fma(scales, splat(product.addend), load<F32>(groups.offsets + i))
                                    : scales * product.addend;
    constant = fma(offsets, load<F32>(input.sums + i), constant);
  }
  return constant;
}

/// The products of `span` codes, summed by lane.
template <DotKind kind>
struct Dot {
  static constexpr std::size_t span = vector_bytes / input_size(kind);

  static I32 of(const std::uint8_t* codes, const std::byte* input) {
    if (kind == DotKind::words) return dot_words(I32{}, load_i8_as_i16(codes), load<I16>(input));
    if (kind == DotKind::bytes) return dot_int8(load<I8>(codes), load<I8>(input));
    return widen(dot_bytes(ByteSums{}, load<U8>(codes), load<I8>(input)));
  }
};

/// Sums `add_term(i, sum)` over `count` terms in four chains, to hide the latency of the additions.
template <class AddTerm>
inline F32 sum_terms(std::size_t count, AddTerm add_term) {
  F32 a{}, b{}, c{}, d{};
  std::size_t i = 0;
  for (; i + 4 <= count; i += 4) {
    a = add_term(i, a);
    b = add_term(i + 1, b);
    c = add_term(i + 2, c);
    d = add_term(i + 3, d);
  }
  for (; i < count; ++i) a = add_term(i, a);
  return (a + b) + (c + d);
}

/// `count` factors, each over its share of the lanes.
template <std::size_t count>
inline F32 spread(const float* factors) {
  I32 lane{};
  for (std::size_t i = 0; i < lanes; ++i) lane[i] = static_cast<std::int32_t>(i);
  F32 spread_factors = splat(factors[0]);
#pragma GCC unroll 4
  for (std::size_t i = 1; i < count; ++i) {
    spread_factors = lane < static_cast<std::int32_t>(i * lanes / count) ? spread_factors : splat(factors[i]);
  }
  return spread_factors;
}

/// For groups of which `per_span` fill a vector.
template <DotKind kind, std::size_t per_span>
F32 dot_short_groups(const Groups groups, const std::byte* input, const float* factors) {
  const std::size_t stride = groups.stride * per_span;
  return sum_terms((groups.count + per_span - 1) / per_span, [=](std::size_t i, F32 sum) {
    const I32 products = Dot<kind>::of(groups.codes + i * stride, input + i * vector_bytes);
    return fma(to_float(products), spread<per_span>(factors + i * per_span), sum);
  });
}

/// For groups of several vectors. At most 256 products of 128 by 32767 stay within 32 bits.
template <DotKind kind>
F32 dot_long_groups(const Groups groups, const std::byte* input, const float* factors) {
  return sum_terms(groups.count, [=](std::size_t group, F32 sum) {
    const std::uint8_t* codes = groups.codes + group * groups.stride;
    const std::byte* values = input + group * groups.length * input_size(kind);
    I32 products = Dot<kind>::of(codes, values);
    for (std::size_t i = Dot<kind>::span; i < groups.length; i += Dot<kind>::span) {
      products += Dot<kind>::of(codes + i, values + i * input_size(kind));
    }
    return fma(to_float(products), splat(factors[group]), sum);
  });
}

template <DotKind kind>
F32 dot_codes(const Groups& groups, const std::byte* input, const float* factors) {
  constexpr std::size_t span = Dot<kind>::span;
  if constexpr (span >= 64) {
    if (groups.length * 4 == span) return dot_short_groups<kind, 4>(groups, input, factors);
  }
  if constexpr (span >= 32) {
    if (groups.length * 2 == span) return dot_short_groups<kind, 2>(groups, input, factors);
  }
  if (groups.length == span) return dot_short_groups<kind, 1>(groups, input, factors);
  return dot_long_groups<kind>(groups, input, factors);
}

float dot_groups(const GroupProduct& product, const Groups& groups, const RoundedInput& input) {
  const F32 constant = groups.offsets ? weigh_groups<true>(product, groups, input)
                                      : weigh_groups<false>(product, groups, input);
  const auto dot = product.kind == DotKind::words   ? dot_codes<DotKind::words>
                   : product.kind == DotKind::bytes ? dot_codes<DotKind::bytes>
                                                    : dot_codes<DotKind::small_bytes>;
  return sum_of(fma(dot(groups, input.codes, product.factors), splat(product.slope), constant));
}

/// Every row of the panel with `vectors` inputs. Each pair has one chain of sums, whatever `vectors` is.
template <std::size_t vectors, class Reader>
void multiply_tile(const PanelProduct& product, std::size_t first_vector, Reader read_row) {
  const std::byte* inputs = product.inputs + first_vector * product.input_stride;
  F32 sums[panel_rows][vectors] = {};
  const auto add_products = [&](auto read) {
#pragma GCC unroll 4
    for (std::size_t r = 0; r < panel_rows; ++r) {
      const F32 weights = read(read_row, product.rows[r]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < vectors; ++v) {
        sums[r][v] = fma(weights, read(f32_reader(), inputs + v * product.input_stride), sums[r][v]);
      }
    }
  };
  std::size_t i = 0;
  for (; i + lanes <= product.columns; i += lanes) {
    add_products([i](auto reader, const std::byte* from) { return reader(from, i); });
  }
  if (const std::size_t rest = product.columns - i) {
    add_products([i, rest](auto reader, const std::byte* from) { return reader.first(from, i, rest); });
  }
#pragma GCC unroll 4
  for (std::size_t r = 0; r < panel_rows; ++r) {
#pragma GCC unroll 4
    for (std::size_t v = 0; v < vectors; ++v) {
      if (r < product.row_count)
        product.sums[(first_vector + v) * product.sums_stride + r] += sum_of(sums[r][v]);
    }
  }
}

template <class Reader>
void multiply_panel_of(const PanelProduct& product, Reader read_row) {
  constexpr std::size_t tile_vectors = 3;
  std::size_t v = 0;
  for (; v + tile_vectors <= product.vectors; v += tile_vectors)
    multiply_tile<tile_vectors>(product, v, read_row);
  for (; v < product.vectors; ++v) multiply_tile<1>(product, v, read_row);
}

void multiply_panel(const PanelProduct& product) {
  if (product.number == PlainNumber::f16) return multiply_panel_of(product, f16_reader());
  if (product.number == PlainNumber::bf16) return multiply_panel_of(product, bf16_reader());
  multiply_panel_of(product, f32_reader());
}

}  // namespace

template <>
const StoredKernels& table<StoredKernels>() {
  static constexpr StoredKernels functions{
      .round_groups = round_groups, .dot_groups = dot_groups, .multiply_panel = multiply_panel};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
