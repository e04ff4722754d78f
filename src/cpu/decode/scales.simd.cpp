#include "cpu/decode/kernels.hpp"
#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

struct Blocks {
  const std::byte* first;
  std::size_t stride;
  std::size_t count;
};

/// Calls `use(i, words)` with the `size` bytes at `offset` in a vector of blocks from block `i` on. Whatever
/// else is in a word is arbitrary.
template <std::size_t size, class Use>
inline void for_each_word(const Blocks& blocks, std::size_t offset, Use use) {
  const std::size_t stride = blocks.stride, count = blocks.count;
  const std::byte* field = blocks.first + offset;
  // Words are read whole, which for a field at the very end would leave the last block.
  const std::size_t readable = count - (offset + 4 > stride ? 1 : 0);
  std::size_t i = 0;
  for (; i + lanes <= readable; i += lanes, field += lanes * stride) use(i, gather_words(field, stride));
  if (i == count) return;
  if (i + lanes == count && offset >= 2) return use(i, gather_words(field - 2, stride) >> 16);
  // Selected, not assigned by lane: that goes through memory, and waits there for all earlier stores.
  using Field = std::conditional_t<size == 2, std::uint16_t, std::uint32_t>;
  I32 distance{};
  for (std::size_t lane = 0; lane < lanes; ++lane) distance[lane] = static_cast<std::int32_t>(lane);
  U32 words{};
  for (std::size_t block = i; block < count; ++block, field += stride, distance -= 1) {
    words = distance == 0 ? broadcast<U32>(load<Field>(field)) : words;
  }
  use(i, words);
}

/// The term's field in each block, times `factor`.
[[gnu::noinline]] void read_field(const TermPlan& term, const Blocks& blocks, float factor, float* values) {
  const auto put = [=](std::size_t i, F32 fields) { store(values + i, fields * factor); };
  if (!term.has_field) {
    for (std::size_t i = 0; i < blocks.count; i += lanes) put(i, splat(1));
  } else if (const float* table = term.field_table) {
    const std::size_t stride = blocks.stride, count = blocks.count;
    const std::byte* field = blocks.first + term.field_offset;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < count; ++i, field += stride) {
      store(values + i, load<std::uint32_t>(table + load<std::uint8_t>(field)));
    }
    for (std::size_t i = 0; i < count && factor != 1; ++i) values[i] *= factor;
  } else if (term.field_number == PlainNumber::f16) {
    for_each_word<2>(blocks, term.field_offset, [=](std::size_t i, U32 words) { put(i, from_f16(words)); });
  } else if (term.field_number == PlainNumber::bf16) {
    for_each_word<2>(blocks, term.field_offset, [=](std::size_t i, U32 words) { put(i, F32(words << 16)); });
  } else {
    for_each_word<4>(blocks, term.field_offset, [=](std::size_t i, U32 words) { put(i, F32(words)); });
  }
}

/// `minimums` may be null.
void read_fields(const ScalePlan& plan, const Blocks& blocks, float factor, float* scales, float* minimums) {
  if (plan.adjacent_f16_fields) {
    return for_each_word<4>(blocks, plan.scale.field_offset, [=](std::size_t i, U32 words) {
      store(scales + i, from_f16(words));
      store(minimums + i, from_f16(words >> 16) * factor);
    });
  }
  read_field(plan.scale, blocks, 1, scales);
  if (minimums) read_field(plan.offset, blocks, factor, minimums);
}

constexpr std::size_t batch_blocks = 64;

/// Some blocks' fields, and the sub-block codes to multiply them by.
struct Batch {
  alignas(vector_bytes) float scales[batch_blocks];
  float minimums[batch_blocks];
  const std::uint8_t* codes;
  std::size_t count;
};

template <bool has_offsets>
inline void multiply_int8_codes(const ScalePlan& plan, const Batch& batch, float* scales, float* offsets) {
  const std::size_t groups = plan.groups, pitch = plan.code_pitch, count = batch.count;
  // The last vector of a block may reach into the next block's values, so it goes first.
  for (std::size_t vector = (groups + lanes - 1) / lanes; vector-- > 0;) {
    const std::uint8_t* codes = batch.codes + vector * lanes;
    std::size_t at = vector * lanes;
#pragma GCC unroll 2
    for (std::size_t block = 0; block < count; ++block, codes += pitch, at += groups) {
      store(scales + at, batch.scales[block] * to_float(load_i8(codes)));
      if (has_offsets) store(offsets + at, batch.minimums[block] * to_float(load_i8(codes + groups)));
    }
  }
}

void multiply_table_codes(const ScalePlan& plan, const TermPlan& term, const Batch& batch,
                          const float* fields, float* values) {
  const float* table = term.code_table;
  const float factor = term.factor;
  for (std::size_t block = 0; block < batch.count; ++block) {
    const float field = fields[block];
    const std::uint8_t* codes = batch.codes + block * plan.code_pitch + term.first_code;
    for (std::size_t i = 0; i < plan.groups; ++i) *values++ = factor * (field * table[codes[i]]);
  }
}

[[gnu::flatten]] void compute(const ScalePlan& plan, const std::byte* blocks, const std::uint8_t* sub_codes,
                              std::size_t count, float* scales, float* offsets) {
  if (plan.code_pitch == 0) {
    return read_fields(plan, {blocks, plan.block_bytes, count}, plan.offset.factor, scales, offsets);
  }
  const bool has_tables = plan.scale.code_table != nullptr;
  for (std::size_t first = 0; first < count; first += batch_blocks) {
    Batch batch;
    batch.codes = sub_codes + first * plan.code_pitch;
    batch.count = min(batch_blocks, count - first);
    // A factor that is only a sign may be applied first, to far fewer numbers.
    read_fields(plan, {blocks + first * plan.block_bytes, plan.block_bytes, batch.count},
                has_tables ? 1 : plan.offset.factor, batch.scales, offsets ? batch.minimums : nullptr);
    const std::size_t at = first * plan.groups;
    if (has_tables) {
      multiply_table_codes(plan, plan.scale, batch, batch.scales, scales + at);
      if (offsets) multiply_table_codes(plan, plan.offset, batch, batch.minimums, offsets + at);
    } else if (offsets) {
      multiply_int8_codes<true>(plan, batch, scales + at, offsets + at);
    } else {
      multiply_int8_codes<false>(plan, batch, scales + at, nullptr);
    }
  }
}

}  // namespace

template <>
const ScaleKernels& table<ScaleKernels>() {
  static constexpr ScaleKernels functions{.compute = compute};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
