#include "cpu/decode/kernels.hpp"
#include "cpu/decode/plain_numbers.hpp"
#include "cpu/simd/dispatch.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

static_assert(slack_floats >= lanes);

/// Calls `use` with the function that stores a vector.
template <class Use>
void with_store(Stores stores, const float* values, Use use) {
  const auto address = reinterpret_cast<std::uintptr_t>(values);
  if (stores == Stores::cached || address % 16 != 0)
    return use([](float* to, F32 value) { store(to, value); });
  if constexpr (vector_bytes > 16) {
    if (address % vector_bytes != 0) return use([](float* to, F32 value) { stream_in_parts(to, value); });
  }
  use([](float* to, F32 value) { stream(to, value); });
}

struct Int8Elements {
  F32 operator()(const std::uint8_t* codes) const { return to_float(load_i8(codes)); }
};

/// Slope and addend are small integers, so nothing is rounded.
struct AffineElements {
  F32 slope, addend;

  F32 operator()(const std::uint8_t* codes) const { return fma(to_float(load_i8(codes)), slope, addend); }
};

struct SmallBookElements {
  const float* book;

  F32 operator()(const std::uint8_t* codes) const { return lookup_16_floats(book, load_u8(codes)); }
};

struct BookElements {
  const float* book;

  F32 operator()(const std::uint8_t* codes) const {
    F32 values{};
    for (std::size_t i = 0; i < lanes; ++i) values[i] = book[codes[i]];
    return values;
  }
};

/// How a group's offset is added. The walker rounds the product first, so `fused` is for exact products only.
enum class Offset { none, fused, apart };

template <Offset offset>
class GroupScale {
 public:
  GroupScale(const Groups& groups, std::size_t group)
      : scale_(splat(groups.scales[group])),
        offset_(offset == Offset::none ? F32{} : splat(groups.offsets[group])) {}

  F32 operator()(F32 elements) const {
    if (offset == Offset::none) return elements * scale_;
    return offset == Offset::fused ? fma(elements, scale_, offset_) : elements * scale_ + offset_;
  }

 private:
  F32 scale_, offset_;
};

template <std::size_t count, class Read, class Scale, class Store>
inline void expand_run(const std::uint8_t* codes, Read read, Scale scale, Store put, float* values) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i < count; i += lanes) put(values + i, scale(read(codes + i)));
}

template <Offset offset, std::size_t length, class Read, class Store>
void expand_short(const Groups groups, Read read, Store put, float* values) {
  const std::uint8_t* codes = groups.codes;
#pragma GCC unroll 2
  for (std::size_t group = 0; group < groups.count; ++group, codes += groups.stride, values += length) {
    expand_run<length>(codes, read, GroupScale<offset>(groups, group), put, values);
  }
}

constexpr std::size_t long_unit = 64;

template <Offset offset, class Read, class Store>
void expand_long(const Groups groups, Read read, Store put, float* values) {
  for (std::size_t group = 0; group < groups.count; ++group) {
    const GroupScale<offset> scale(groups, group);
    const std::uint8_t* codes = groups.codes + group * groups.stride;
    for (const float* end = values + groups.length; values != end; codes += long_unit, values += long_unit) {
      expand_run<long_unit>(codes, read, scale, put, values);
    }
  }
}

/// A group's last vector may spill into the next group, which overwrites it.
template <Offset offset, class Read>
void expand_any_length(const Groups groups, Read read, float* values) {
  std::size_t room = groups.count * groups.length;
  for (std::size_t group = 0; group < groups.count; ++group, values += groups.length, room -= groups.length) {
    const GroupScale<offset> scale(groups, group);
    const std::uint8_t* codes = groups.codes + group * groups.stride;
    const std::size_t whole = min(groups.length, room / lanes * lanes);
    std::size_t i = 0;
    for (; i < whole; i += lanes) store(values + i, scale(read(codes + i)));
    if (i < groups.length) store_first(values + i, scale(read(codes + i)), groups.length - i);
  }
}

template <class Read>
void expand_generally(const Groups& groups, Read read, float* values) {
  if (groups.offsets) return expand_any_length<Offset::apart>(groups, read, values);
  expand_any_length<Offset::none>(groups, read, values);
}

/// With unrolled loops for the usual group lengths.
template <Offset offset, class Read>
void expand_quickly(const Groups& groups, Read read, float* values, Stores stores) {
  with_store(stores, values, [&](auto put) {
    if (groups.length == 16) return expand_short<offset, 16>(groups, read, put, values);
    if (groups.length == 32) return expand_short<offset, 32>(groups, read, put, values);
    if (groups.length % long_unit == 0) return expand_long<offset>(groups, read, put, values);
    expand_generally(groups, read, values);
  });
}

void expand(const ElementPlan& plan, const Groups& groups, float* values, Stores stores) {
  switch (plan.kind) {
    case ElementPlan::Kind::int8:
      if (!groups.offsets) return expand_quickly<Offset::none>(groups, Int8Elements{}, values, stores);
      if (plan.exact_products) return expand_quickly<Offset::fused>(groups, Int8Elements{}, values, stores);
      return expand_quickly<Offset::apart>(groups, Int8Elements{}, values, stores);
    case ElementPlan::Kind::affine:
      return expand_generally(groups, AffineElements{splat(plan.slope), splat(plan.addend)}, values);
    case ElementPlan::Kind::small_book:
      if (groups.offsets) return expand_generally(groups, SmallBookElements{plan.book}, values);
      return expand_quickly<Offset::none>(groups, SmallBookElements{plan.book}, values, stores);
    case ElementPlan::Kind::book: return expand_generally(groups, BookElements{plan.book}, values);
  }
}

/// Fills `values` from `whole(index)`, and its last incomplete vector from `first(index, count)`.
template <class Whole, class First>
void generate(float* values, std::size_t count, Stores stores, Whole whole, First first) {
  const std::size_t body = count / lanes * lanes;
  with_store(stores, values, [=](auto put) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < body; i += lanes) put(values + i, whole(i));
  });
  if (body < count) store_first(values + body, first(body, count - body), count - body);
}

void convert(PlainNumber number, const std::byte* numbers, std::size_t count, float* values, Stores stores) {
  const auto convert_with = [=](auto read) {
    generate(
        values, count, stores, [=](std::size_t i) { return read(numbers, i); },
        [=](std::size_t i, std::size_t rest) { return read.first(numbers, i, rest); });
  };
  switch (number) {
    case PlainNumber::f32: return convert_with(f32_reader());
    case PlainNumber::f16: return convert_with(f16_reader());
    case PlainNumber::bf16: return convert_with(bf16_reader());
    case PlainNumber::i8: return convert_with(i8_reader());
    case PlainNumber::i16: return convert_with(i16_reader());
    case PlainNumber::i32: return convert_with(i32_reader());
  }
}

void scale_row(const std::byte* codes, float scale, const std::byte* field, std::size_t count, float* values,
               Stores stores) {
  const auto read_codes = i8_reader();
  const auto read_field = f16_reader();
  const auto whole = [=](std::size_t i) {
    return read_codes(codes, i) * (field ? scale * read_field(field, i) : splat(scale));
  };
  const auto first = [=](std::size_t i, std::size_t rest) {
    return read_codes.first(codes, i, rest) *
           (field ? scale * read_field.first(field, i, rest) : splat(scale));
  };
  generate(values, count, stores, whole, first);
}

}  // namespace

template <>
const DecodeKernels& table<DecodeKernels>() {
  static constexpr DecodeKernels functions{
      .expand = expand, .convert = convert, .scale_row = scale_row, .end_streaming = end_streaming};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
