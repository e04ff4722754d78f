#include "cpu/dispatch.hpp"
#include "cpu/engram_kernels.hpp"
#include "cpu/vector.hpp"
#include "llmcore/engram/row.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using F64 = double __attribute__((vector_size(vector_bytes)));
using HalfU32 = uint32_t __attribute__((vector_size(vector_bytes / 2)));
constexpr size_t wide_lanes = lanes / 2;

/// A 63-bit dividend, in parts so small that doubles hold their products with a modulus exactly.
struct Dividend {
  explicit Dividend(uint64_t x)
      : low(exactly(broadcast<U64>(x) & 0xFFFFFFFF)),
        middle(exactly(broadcast<U64>(x) >> 32 & 0xFFFF)),
        high(exactly(broadcast<U64>(x) >> 48)) {}

  static F64 exactly(U64 small) { return F64(small | U64(broadcast<F64>(0x1p52))) - 0x1p52; }

  F64 low, middle, high;
};

/// Exact in every rounding mode. `folded` is below 2^49 and has the dividend's remainder. Adding a half
/// keeps its quotient further from an integer than rounding errors reach, so `quotient` is the true one
/// or one more.
HalfU32 row_ids_of(const Dividend& x, const EngramHeads& heads, size_t lane) {
  const F64 modulus = load<F64>(heads.modulus + lane);
  const F64 folded =
      x.low + x.middle * load<F64>(heads.middle_weight + lane) + x.high * load<F64>(heads.high_weight + lane);
  const F64 quotient = (folded + 0.5) * load<F64>(heads.reciprocal + lane) + 0x1p52 - 0x1p52;
  const F64 rest = folded - quotient * modulus;
  const F64 remainder = rest + F64(U64(rest < 0.0) & U64(modulus));
  return __builtin_convertvector(U64(remainder + load<F64>(heads.first_row + lane)), HalfU32);
}

/// Writes the ids of one layer and order, and returns the constants of the next.
const EngramHeads* hash_heads(const Dividend& x, const EngramHeads* group, size_t heads, uint32_t* row_ids) {
  for (; heads >= EngramHeads::capacity; heads -= EngramHeads::capacity, ++group) {
    for (size_t lane = 0; lane < EngramHeads::capacity; lane += wide_lanes, row_ids += wide_lanes) {
      store(row_ids, row_ids_of(x, *group, lane));
    }
  }
  for (size_t lane = 0; lane < heads; lane += wide_lanes) {
    const HalfU32 ids = row_ids_of(x, *group, lane);
    for (size_t i = 0; i < wide_lanes && lane + i < heads; ++i) row_ids[lane + i] = ids[i];
  }
  return heads == 0 ? group : group + 1;
}

void hash(const EngramHashConstants& constants, const uint32_t* windows, size_t tokens, uint32_t* row_ids) {
  const auto [layers, max_order, heads, all_multipliers, groups] = constants;
  for (size_t token = 0; token < tokens; ++token, windows += max_order) {
    const uint64_t* multipliers = all_multipliers;
    const EngramHeads* group = groups;
    for (size_t layer = 0; layer < layers; ++layer, multipliers += max_order) {
      uint64_t mix = windows[0] * multipliers[0];
      for (size_t back = 1; back < max_order; ++back, row_ids += heads) {
        mix ^= windows[back] * multipliers[back];
        group = hash_heads(Dividend(mix), group, heads, row_ids);
      }
    }
  }
}

bool any(U8 flags) {
  uint64_t joined = 0;
  for (size_t i = 0; i < wide_lanes; ++i) joined |= U64(flags)[i];
  return joined != 0;
}

/// The sign and the other seven bits of an E4M3 code, moved into an F16, are its value over 2^8.
/// Conversions from F16 keep subnormals in every flush-to-zero mode, and give normal numbers.
bool decode_ordinary_row(const std::byte* row, float* values) {
  U8 not_a_number{};
  for (size_t i = 0; i < EngramRow::width; i += vector_bytes)
    not_a_number |= U8((load<U8>(row + i) | 0x80) == 0xFF);
  if (any(not_a_number)) return false;

  alignas(vector_bytes) uint16_t halves[EngramRow::width];
  for (size_t i = 0; i < EngramRow::width; i += 2 * lanes) {
    store(halves + i, U16(load_i8_as_i16(row + i)) << 7 & 0xBF80);
  }
  for (size_t first = 0; first < EngramRow::width; first += EngramRow::group) {
    const uint32_t scale = load<uint8_t>(row + EngramRow::width + first / EngramRow::group);
    if (scale < 10 || scale > 246) return false;
    const auto factor = F32(broadcast<U32>((scale + 8) << 23));
    for (size_t i = 0; i < EngramRow::group; i += lanes) {
      store(values + first + i, load_f16(halves + first + i) * factor);
    }
  }
  return true;
}

}  // namespace

template <>
const EngramKernels& table<EngramKernels>() {
  static constexpr EngramKernels functions{.hash = hash, .decode_ordinary_row = decode_ordinary_row};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
