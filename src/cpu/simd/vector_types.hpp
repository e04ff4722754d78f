#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cpu/simd/isa.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

inline constexpr Isa this_isa = Isa::LLMCORE_ISA;
inline constexpr std::size_t vector_bytes = vector_bytes_of(this_isa);

/// The number of 32-bit lanes in a vector.
inline constexpr std::size_t lanes = vector_bytes / 4;

// One register each. Arithmetic, shifts, comparisons, `?:` and `[]` work lane by lane, and a cast between
// two of these types keeps the bits.
using F32 = float __attribute__((vector_size(vector_bytes)));
using I8 = std::int8_t __attribute__((vector_size(vector_bytes)));
using U8 = std::uint8_t __attribute__((vector_size(vector_bytes)));
using I16 = std::int16_t __attribute__((vector_size(vector_bytes)));
using U16 = std::uint16_t __attribute__((vector_size(vector_bytes)));
using I32 = std::int32_t __attribute__((vector_size(vector_bytes)));
using U32 = std::uint32_t __attribute__((vector_size(vector_bytes)));
using U64 = std::uint64_t __attribute__((vector_size(vector_bytes)));

/// Reads a vector or a number at any alignment.
template <class T>
[[gnu::always_inline]] inline T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

/// Writes a vector or a number at any alignment.
template <class T>
[[gnu::always_inline]] inline void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof value);
}

/// Reads only the first `count` lanes; the others are zero. For the ends of loops.
template <class Vector>
inline Vector load_first(const void* from, std::size_t count) {
  Vector value{};
  __builtin_memcpy(&value, from, count * sizeof value[0]);
  return value;
}

/// Writes only the first `count` lanes.
template <class Vector>
inline void store_first(void* to, Vector value, std::size_t count) {
  __builtin_memcpy(to, &value, count * sizeof value[0]);
}

/// `value` in every lane.
template <class Vector, class T>
[[gnu::always_inline]] inline Vector broadcast(T value) {
  using Lane = std::remove_cvref_t<decltype(Vector{}[0])>;
  return static_cast<Lane>(value) - Vector{};  // Adding zero instead would turn -0 into +0.
}

}  // namespace llmcore::cpu::LLMCORE_ISA
