#pragma once

#include "cpu/decode/kernels.hpp"
#include "cpu/simd/vector.hpp"

namespace llmcore::cpu::LLMCORE_ISA {

/// Reads vectors of floats from an array of stored numbers, `size` bytes each.
template <std::size_t size, class Load>
struct NumberReader {
  Load load_vector;

  F32 operator()(const std::byte* numbers, std::size_t index) const {
    return load_vector(numbers + index * size);
  }

  /// Reads only `count` numbers, fewer than a vector. The other lanes are zero.
  F32 first(const std::byte* numbers, std::size_t index, std::size_t count) const {
    const U8 bytes = load_first<U8>(numbers + index * size, count * size);
    return load_vector(&bytes);
  }
};

template <std::size_t size, class Load>
inline NumberReader<size, Load> number_reader(Load load_vector) {
  return {load_vector};
}

inline auto f32_reader() {
  return number_reader<4>([](const void* from) { return load<F32>(from); });
}
inline auto f16_reader() {
  return number_reader<2>([](const void* from) { return load_f16(from); });
}
inline auto bf16_reader() {
  return number_reader<2>([](const void* from) { return load_bf16(from); });
}
inline auto i8_reader() {
  return number_reader<1>([](const void* from) { return to_float(load_i8(from)); });
}
inline auto i16_reader() {
  return number_reader<2>([](const void* from) { return to_float(load_i16(from)); });
}
inline auto i32_reader() {
  return number_reader<4>([](const void* from) { return to_float(load<I32>(from)); });
}

}  // namespace llmcore::cpu::LLMCORE_ISA
