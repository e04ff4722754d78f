// Rotary position embedding, and the rounding of keys and values for the cache.

#include "cpu/ops/rope.hpp"
#include "cpu/ops/runs.hpp"
#include "cpu/simd/dispatch.hpp"
#include "cpu/simd/shuffles.hpp"

namespace llmcore::cpu::LLMCORE_ISA {
namespace {

using std::size_t;

struct Circle {
  F32 cosine, sine;
};

/// Of angles in 2^-32 turns. Taylor's series are within 2e-9 up to an eighth of a turn.
Circle on_circle(U32 angles) {
  const U32 quarters = (angles + (1u << 29)) >> 30;
  const F32 rest = to_float(I32(angles - (quarters << 30))) * (6.28318531f * 0x1p-32f);
  const Bundle<1> square{rest * rest};
  const F32 sine =
      rest * polynomial(square, 1.0f, -1 / 6.0f, 1 / 120.0f, -1 / 5040.0f, 1 / 362880.0f).parts[0];
  const F32 cosine =
      polynomial(square, 1.0f, -0.5f, 1 / 24.0f, -1 / 720.0f, 1 / 40320.0f, -1 / 3628800.0f).parts[0];
  const I32 odd = (quarters & 1u) != 0;
  const U32 sign = (quarters & 2u) << 30;
  return {F32(U32(odd ? -sine : cosine) ^ sign), F32(U32(odd ? cosine : sine) ^ sign)};
}

/// Neighbours get an entry for each value. The first of a pair turns backwards, which negates its sine.
void tabulate(const Rotation& rotation, const std::int32_t* frequencies, std::uint32_t position) {
  const size_t shift = rotation.halves ? 0 : 1;
  const size_t entries = rotation.pairs << shift;
  for (size_t at = 0; at < entries; at += lanes) {
    const size_t count = min(lanes, entries - at);
    std::uint32_t angles[lanes] = {};
    for (size_t i = 0; i < count; ++i) {
      const std::int32_t* words = frequencies + 2 * ((at + i) >> shift);
      const std::uint64_t frequency = std::uint64_t(words[1]) << 32 | std::uint32_t(words[0]);
      const auto angle = std::uint32_t(frequency * position >> 32);
      angles[i] = rotation.halves || i % 2 == 1 ? angle : 0 - angle;
    }
    const Circle circle = on_circle(load<U32>(angles));
    store_first(rotation.cosines + at, circle.cosine, count);
    store_first(rotation.sines + at, circle.sine, count);
  }
}

constexpr size_t neighbour(size_t lane) { return lane ^ 1; }

void rotate(const Rotation& shared_rotation, float* head) {
  const Rotation rotation = shared_rotation;
  if (!rotation.halves) {
    return for_each_run(2 * rotation.pairs, [&](auto run) {
      const auto turn = [](F32 x, F32 cosine, F32 sine) {
        return fma(pick<neighbour>(x, x), sine, x * cosine);
      };
      run.write(head, each(turn, run.read(head), run.read(rotation.cosines), run.read(rotation.sines)));
    });
  }
  for_each_run(rotation.pairs, [&](auto run) {
    const auto xs = run.read(head), ys = run.read(head + rotation.pairs);
    const auto cosines = run.read(rotation.cosines), sines = run.read(rotation.sines);
    run.write(head,
              each([](F32 x, F32 y, F32 c, F32 s) { return fma(y, -s, x * c); }, xs, ys, cosines, sines));
    run.write(head + rotation.pairs,
              each([](F32 x, F32 y, F32 c, F32 s) { return fma(x, s, y * c); }, xs, ys, cosines, sines));
  });
}

using Halves = std::uint16_t __attribute__((vector_size(vector_bytes / 2)));

Halves rounded_to_f16(F32 values) {
  const U32 bits = U32(abs(values));
  const U32 normal = (bits - (112u << 23) + 0xFFFu + (bits >> 13 & 1u)) >> 13;
  // The last bit of a float between 0.5 and 1 is worth the smallest F16.
  const U32 subnormal = U32(F32(bits) + 0.5f) - U32(splat(0.5f));
  const U32 beyond = I32(bits) > 0x7F800000 ? broadcast<U32>(0x7E00) : broadcast<U32>(0x7C00);
  const U32 magnitude = I32(bits) < 0x38800000 ? subnormal : I32(bits) < 0x47800000 ? normal : beyond;
  return __builtin_convertvector(magnitude | (U32(values) >> 16 & 0x8000u), Halves);
}

void to_f16(const float* values, size_t count, void* output) {
  auto* const halves = static_cast<std::byte*>(output);
  size_t at = 0;
  for (; at + lanes <= count; at += lanes) store(halves + 2 * at, rounded_to_f16(load<F32>(values + at)));
  if (at < count)
    store_first(halves + 2 * at, rounded_to_f16(load_first<F32>(values + at, count - at)), count - at);
}

}  // namespace

template <>
const RopeKernels& table<RopeKernels>() {
  static constexpr RopeKernels functions{.tabulate = tabulate, .rotate = rotate, .to_f16 = to_f16};
  return functions;
}

}  // namespace llmcore::cpu::LLMCORE_ISA
