#include "cpu/dispatch.hpp"
#include "cpu/stored_kernels.hpp"
#include "cpu/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using HalfWords = std::int16_t __attribute__((vector_size(vector_bytes / 2)));

/// By way of 16 bits, since GCC narrows from 32 to 8 one lane at a time.
template <class Integer>
void store_narrowed(std::byte* to, I32 values) {
  typedef Integer Narrow __attribute__((vector_size(lanes * sizeof(Integer))));
  store(to, __builtin_convertvector(__builtin_convertvector(values, HalfWords), Narrow));
}

template <class Integer>
void round_groups_to(const float* values, std::size_t length, std::size_t count,
                     const RoundedOutput& rounded) {
  constexpr float limit = sizeof(Integer) == 1 ? 127 : 32767;
  constexpr float smallest_range = limit * 0x1p-126F;  // Keeps the scale and its inverse normal.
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
      store_narrowed<Integer>(rounded.codes + (group * length + i) * sizeof(Integer), codes);
      sum += codes;
    }
    rounded.scales[group] = finite ? range / limit : __builtin_nanf("");
    rounded.sums[group] = rounded.scales[group] * static_cast<float>(sum_of(sum));
  }
  __builtin_memset(rounded.codes + count * length * sizeof(Integer), 0, vector_bytes * sizeof(Integer));
  store(rounded.scales + count, F32{});
  store(rounded.sums + count, F32{});
}

/// Puts the even words of each two vectors before the odd ones, the order in which codes are widened.
void deinterleave(std::byte* words, std::size_t count) {
  for (std::size_t i = 0; i < count; i += vector_bytes, words += 2 * vector_bytes) {
    const U32 first = load<U32>(words);
    const U32 second = load<U32>(words + vector_bytes);
    store(words, __builtin_convertvector(first, HalfWords));
    store(words + sizeof(HalfWords), __builtin_convertvector(second, HalfWords));
    store(words + 2 * sizeof(HalfWords), __builtin_convertvector(first >> 16, HalfWords));
    store(words + 3 * sizeof(HalfWords), __builtin_convertvector(second >> 16, HalfWords));
  }
}

void round_groups(DotKind kind, const float* values, std::size_t length, std::size_t count,
                  const RoundedOutput& rounded) {
  if (kind != DotKind::words) return round_groups_to<std::int8_t>(values, length, count, rounded);
  round_groups_to<std::int16_t>(values, length, count, rounded);
  deinterleave(rounded.codes, length * count);
}

}  // namespace

template <>
const StoredInputKernels& table<StoredInputKernels>() {
  static constexpr StoredInputKernels functions{.round_groups = round_groups};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
