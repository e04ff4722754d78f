#include "cpu/decode_kernels.hpp"
#include "cpu/dispatch.hpp"
#include "cpu/kernels/plain_numbers.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

static_assert(slack_floats >= lanes);

/// Calls `use` with the function that stores a vector.
template <class Use>
void with_store(Stores stores, const float* values, Use use) {
  if (stores == Stores::streamed && reinterpret_cast<std::uintptr_t>(values) % 16 == 0) {
    use([](float* to, F32 value) { stream(to, value); });
  } else {
    use([](float* to, F32 value) { store(to, value); });
  }
}

/// Scalar loads beat the gather instructions, and leave the vector units to other work.
template <class Number>
void gather(const std::byte* from, std::size_t stride, std::size_t count, void* to) {
#pragma GCC unroll 8
  for (std::size_t i = 0; i < count; ++i) {
    store(static_cast<Number*>(to) + i, load<Number>(from + i * stride));
  }
}

void read_fields(const FieldPlan& plan, const std::byte* blocks, std::size_t block_bytes, std::size_t count,
                 float* values) {
  const std::byte* field = blocks + plan.byte_offset;
  if (const float* table = plan.table) {
#pragma GCC unroll 8
    for (std::size_t i = 0; i < count; ++i) {
      store(values + i, load<std::uint32_t>(table + load<std::uint8_t>(field + i * block_bytes)));
    }
    return;
  }
  if (plan.number == PlainNumber::f32) return gather<std::uint32_t>(field, block_bytes, count, values);

  std::uint16_t halves[max_chunk_blocks + 2 * lanes];
  gather<std::uint16_t>(field, block_bytes, count, halves);
  store(halves + count, U16{});
  const bool is_f16 = plan.number == PlainNumber::f16;
  for (std::size_t i = 0; i < count; i += lanes) {
    store(values + i, is_f16 ? load_f16(halves + i) : load_bf16(halves + i));
  }
}

void scale_sub_blocks(const SubCodePlan& plan, const SubBlockJob& job, float* values) {
  const auto [codes, pitch, groups, fields, blocks, factor] = job;
  if (const float* table = plan.table) {
    for (std::size_t block = 0; block < blocks; ++block) {
      const float field = fields[block];
      for (std::size_t i = 0; i < groups; ++i) *values++ = factor * (field * table[codes[block * pitch + i]]);
    }
    return;
  }
  const I32 flip = broadcast<I32>(plan.flip);
  const F32 slope = splat(plan.slope);
  const F32 addend = splat(plan.addend);
  // The last vector of a block may reach into the next block's values, so it goes first.
  for (std::size_t i = (groups + lanes - 1) / lanes * lanes; i > 0;) {
    i -= lanes;
    for (std::size_t block = 0; block < blocks; ++block) {
      const F32 code = fma(to_float(load_u8(codes + block * pitch + i) ^ flip), slope, addend);
      store(values + block * groups + i, factor * (fields[block] * code));
    }
  }
}

/// Calls `use` with the function that reads a vector of unscaled elements.
template <class Use>
void with_elements(const ElementPlan& plan, Use use) {
  const float* book = plan.book;
  switch (plan.kind) {
    case ElementPlan::Kind::int8:
      return use([](const std::uint8_t* codes) { return to_float(load_i8(codes)); });
    case ElementPlan::Kind::affine:
      return use([slope = splat(plan.slope), addend = splat(plan.addend)](const std::uint8_t* codes) {
        return fma(to_float(load_i8(codes)), slope, addend);  // Small integers, so nothing is rounded.
      });
    case ElementPlan::Kind::small_book:
      return use([book](const std::uint8_t* codes) { return lookup_16_floats(book, load_u8(codes)); });
    case ElementPlan::Kind::book:
      return use([book](const std::uint8_t* codes) {
        F32 values{};
        for (std::size_t i = 0; i < lanes; ++i) values[i] = book[codes[i]];
        return values;
      });
  }
}

/// Scales the elements of one group. The product and the sum are rounded apart, as the walker rounds them.
template <bool has_offset>
class GroupScale {
 public:
  GroupScale(const Groups& groups, std::size_t group)
      : scale_(splat(groups.scales[group])), offset_(has_offset ? splat(groups.offsets[group]) : F32{}) {}

  F32 operator()(F32 elements) const { return has_offset ? elements * scale_ + offset_ : elements * scale_; }

 private:
  F32 scale_, offset_;
};

/// For groups whose length is a multiple of `unit`.
template <class Scale, std::size_t unit, class Read, class Store>
void expand_units(const Groups groups, Read read, Store put, float* values) {
  for (std::size_t group = 0; group < groups.count; ++group) {
    const Scale scale(groups, group);
    const std::uint8_t* codes = groups.codes + group * groups.stride;
    const float* end = values + groups.length;
    do {
#pragma GCC unroll 8
      for (std::size_t i = 0; i < unit; i += lanes) put(values + i, scale(read(codes + i)));
      codes += unit;
      values += unit;
    } while (values != end);
  }
}

/// For any other length. A group's last vector spills into the next group, which overwrites it.
template <class Scale, class Read>
void expand_ragged(const Groups groups, Read read, float* values) {
  const std::size_t total = groups.count * groups.length;
  for (std::size_t group = 0; group < groups.count; ++group) {
    const Scale scale(groups, group);
    for (std::size_t i = group * groups.length; i < (group + 1) * groups.length; i += lanes) {
      const F32 scaled = scale(read(groups.codes + i));
      if (i + lanes <= total) {
        store(values + i, scaled);
      } else {
        store_first(values + i, scaled, total - i);
      }
    }
  }
}

template <class Scale>
void expand_with(const ElementPlan& plan, const Groups& groups, float* values, Stores stores) {
  with_elements(plan, [&](auto read) {
    if (groups.length % 16 != 0) return expand_ragged<Scale>(groups, read, values);
    with_store(stores, values, [&](auto put) {
      if (groups.length % 32 != 0) return expand_units<Scale, 16>(groups, read, put, values);
      expand_units<Scale, 32>(groups, read, put, values);
    });
  });
}

void expand(const ElementPlan& plan, const Groups& groups, float* values, Stores stores) {
  if (groups.offsets) return expand_with<GroupScale<true>>(plan, groups, values, stores);
  expand_with<GroupScale<false>>(plan, groups, values, stores);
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
  static constexpr DecodeKernels functions{.read_fields = read_fields,
                                           .scale_sub_blocks = scale_sub_blocks,
                                           .expand = expand,
                                           .convert = convert,
                                           .scale_row = scale_row,
                                           .end_streaming = end_streaming};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
