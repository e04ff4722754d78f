#pragma once

#include "cpu/simd/vector_types.hpp"

// The primitives that need no instruction of their own where a vector has sixteen bytes, and their contracts.
namespace llmcore::cpu::LLMCORE_ISA {

static_assert(vector_bytes == 16);

/// Sixteen bytes, repeated through the vector.
inline U8 broadcast_16_bytes(const void* from) { return load<U8>(from); }

/// Sixteen bytes from each offset, side by side.
inline U8 load_runs(const std::byte* base, const std::size_t (&offsets)[1]) {
  return load<U8>(base + offsets[0]);
}

/// The same, where each offset serves two runs of sixteen.
inline U8 load_run_pairs(const std::byte* base, const std::size_t (&offsets)[1]) {
  return load_runs(base, offsets);
}

/// A 32-bit word every `stride` bytes.
inline U32 gather_words(const std::byte* first, std::size_t stride) {
  const auto word = [=](std::size_t i) { return load<std::uint32_t>(first + i * stride); };
  return U32{word(0), word(1), word(2), word(3)};
}

/// Stores past the caches where the set can. `to` is aligned to a vector; end_streaming() must follow.
inline void stream(float* to, F32 value) { store(to, value); }

/// The same where `to` is aligned to 16 bytes only.
inline void stream_in_parts(float* to, F32 value) { store(to, value); }

/// Orders streamed stores before all later ones.
inline void end_streaming() {}

}  // namespace llmcore::cpu::LLMCORE_ISA
