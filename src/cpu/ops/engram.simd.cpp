#include <utility>

#include "base/arithmetic.hpp"
#include "cpu/ops/engram.hpp"
#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

// The heads of an order share a dividend, and models have eight, so wider vectors would be half empty.
constexpr std::size_t head_lanes = lanes < EngramHeads::capacity ? lanes : EngramHeads::capacity;
using Rows = std::uint32_t __attribute__((vector_size(4 * head_lanes)));
using Reals = double __attribute__((vector_size(4 * head_lanes)));
using RealBits = std::uint64_t __attribute__((vector_size(4 * head_lanes)));

template <std::size_t... lane>
[[gnu::always_inline]] inline Rows interleave(Rows even, Rows odd, std::index_sequence<lane...> /*lanes*/) {
  return __builtin_shufflevector(even, odd, (lane % 2 * head_lanes + lane)...);
}

/// Exact in every rounding mode. A quotient is below 2^47, so its estimate is off by less than an eighth.
/// The sum with `shifter` adds a half and keeps two bits of fraction; without them it is the true quotient
/// or one more. Only its low 32 bits matter.
[[gnu::always_inline]] inline Rows row_ids_of(std::uint64_t dividend, const EngramHeads& heads,
                                              std::size_t lane) {
  constexpr double shifter = 0x1p50 + 0.5;
  const auto real = static_cast<double>(static_cast<std::int64_t>(dividend));
  const auto even = RealBits(real * load<Reals>(&heads.reciprocal[0][lane / 2]) + shifter);
  const auto odd = RealBits(real * load<Reals>(&heads.reciprocal[1][lane / 2]) + shifter);
  const Rows quotient = interleave(Rows(even >> 2), Rows(odd << 30), std::make_index_sequence<head_lanes>());

  const auto modulus = load<Rows>(heads.modulus + lane);
  const Rows rest = static_cast<std::uint32_t>(dividend) - quotient * modulus;
  return min(rest, rest + modulus) + load<Rows>(heads.first_row + lane);
}

[[gnu::always_inline]] inline void hash_tokens(const EngramHashConstants& constants, std::size_t heads,
                                               const std::uint32_t* ids, std::size_t tokens,
                                               std::uint32_t* row_ids) {
  constexpr std::size_t capacity = EngramHeads::capacity;
  const std::size_t layers = constants.layers, max_order = constants.max_order;
  for (const std::uint32_t* end = ids + tokens; ids != end; ++ids) {
    const std::uint64_t* multiplier = constants.multipliers;
    const EngramHeads* groups = constants.groups;
    for (std::size_t layer = 0; layer < layers; ++layer) {
      std::uint64_t mix = *ids * *multiplier++;
      for (const std::uint32_t* seen = ids; seen != ids - (max_order - 1); row_ids += heads) {
        mix ^= *--seen * *multiplier++;
        for (std::size_t head = 0; head < heads; head += head_lanes) {
          const Rows rows = row_ids_of(mix, groups[head / capacity], head % capacity);
          if (head + head_lanes <= heads) {
            store(row_ids + head, rows);
          } else {
            store_first(row_ids + head, rows, heads - head);
          }
        }
        groups += divide_up(heads, capacity);
      }
    }
  }
}

void hash(const EngramHashConstants& constants, const std::uint32_t* ids, std::size_t tokens,
          std::uint32_t* row_ids) {
  // With the usual number of heads known, the innermost loop disappears.
  if (constants.heads == EngramHeads::capacity)
    return hash_tokens(constants, EngramHeads::capacity, ids, tokens, row_ids);
  hash_tokens(constants, constants.heads, ids, tokens, row_ids);
}

bool any(U8 flags) {
  std::uint64_t joined = 0;
  for (std::size_t i = 0; i < lanes / 2; ++i) joined |= U64(flags)[i];
  return joined != 0;
}

/// The sign and the other seven bits of an E4M3 code, moved into an F16, are its value over 2^8.
/// Conversions from F16 keep subnormals in every flush-to-zero mode, and give normal numbers.
bool decode_ordinary_row(const std::byte* row, float* values) {
  U8 not_a_number{};
  for (std::size_t i = 0; i < engram_row_width; i += vector_bytes)
    not_a_number |= U8((load<U8>(row + i) | 0x80) == 0xFF);
  if (any(not_a_number)) return false;

  alignas(vector_bytes) std::uint16_t halves[engram_row_width];
  for (std::size_t i = 0; i < engram_row_width; i += 2 * lanes) {
    store(halves + i, U16(load_i8_as_i16(row + i)) << 7 & 0xBF80);
  }
  for (std::size_t first = 0; first < engram_row_width; first += engram_row_group) {
    const std::uint32_t scale = load<std::uint8_t>(row + engram_row_width + first / engram_row_group);
    if (scale < 10 || scale > 246) return false;
    const auto factor = F32(broadcast<U32>((scale + 8) << 23));
    for (std::size_t i = 0; i < engram_row_group; i += lanes) {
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
