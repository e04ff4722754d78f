#pragma once

// ggml's block formats as constants. A plane reads `{bits, base_bits, {{{radix, stride_bits}, ...}}}`.

#include "llmcore/quant/block_layout.hpp"
#include "llmcore/quant/validation.hpp"

namespace llmcore {
namespace detail {

constexpr Code unsigned_code(const Plane& low, std::int32_t bias = 0) {
  return {numbers::unsigned_integer(low.bits), bias, low};
}
constexpr Code unsigned_code(const Plane& low, const Plane& high, std::int32_t bias = 0) {
  return {numbers::unsigned_integer(low.bits + high.bits), bias, low, high};
}
constexpr Code int8_code(std::uint32_t base_bits, std::uint32_t count) {
  return {numbers::signed_integer(8), 0, {8, base_bits, {{{count, 8}}}}};
}
constexpr Field f16_at(std::uint32_t byte_offset) { return {numbers::f16, byte_offset}; }

/// 32 nibbles in 16 bytes: the low halves, then the high halves.
constexpr Plane nibbles_at(std::uint32_t base_bits) { return {4, base_bits, {{{16, 8}, {2, 4}}}}; }

/// The 6-bit scales and minimums that Q4_K and Q5_K keep in bytes 4 to 15.
inline constexpr SubBlocks six_bit_pairs{
    .count = 8,
    .scale = unsigned_code({4, 32, {{{4, 8}, {2, 64}}}}, {2, 36, {{{4, 8}, {2, 2}}}}),
    .min = unsigned_code({4, 64, {{{4, 8}, {2, 36}}}}, {2, 68, {{{4, 8}, {2, 2}}}})};

inline constexpr Codebook nonlinear_book{-127, -104, -83, -65, -49, -35, -22, -10,
                                         1,    13,   25,  38,  53,  69,  89,  113};
/// E2M1 doubled, which is why the scales that go with it are halved. ggml reads code 8 as +0.
inline constexpr Codebook fp4_book{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

}  // namespace detail

namespace layouts {

// clang-format off
inline constexpr BlockLayout q4_0{
    .elements = 32, .block_bytes = 18,
    .element = detail::unsigned_code(detail::nibbles_at(16), 8),
    .scale = detail::f16_at(0)};

inline constexpr BlockLayout q4_1{
    .elements = 32, .block_bytes = 20,
    .element = detail::unsigned_code(detail::nibbles_at(32)),
    .scale = detail::f16_at(0), .min = detail::f16_at(2)};

inline constexpr BlockLayout q5_0{
    .elements = 32, .block_bytes = 22,
    .element = detail::unsigned_code(detail::nibbles_at(48), {1, 16, {{{32, 1}}}}, 16),
    .scale = detail::f16_at(0)};

inline constexpr BlockLayout q5_1{
    .elements = 32, .block_bytes = 24,
    .element = detail::unsigned_code(detail::nibbles_at(64), {1, 32, {{{32, 1}}}}),
    .scale = detail::f16_at(0), .min = detail::f16_at(2)};

inline constexpr BlockLayout q8_0{
    .elements = 32, .block_bytes = 34,
    .element = detail::int8_code(16, 32),
    .scale = detail::f16_at(0)};

/// Bytes 2 and 3 hold `d * sum(codes)`, which `pack` and `encode` fill in and decoding ignores.
inline constexpr BlockLayout q8_1{
    .elements = 32, .block_bytes = 36,
    .element = detail::int8_code(32, 32),
    .scale = detail::f16_at(0)};

inline constexpr BlockLayout q1_0{
    .elements = 128, .block_bytes = 18,
    .element = detail::unsigned_code({1, 16, {{{128, 1}}}}, 1),
    .scale = detail::f16_at(0), .multiplier = 2};

inline constexpr BlockLayout q2_0{
    .elements = 64, .block_bytes = 18,
    .element = detail::unsigned_code({2, 16, {{{64, 2}}}}, 1),
    .scale = detail::f16_at(0)};

inline constexpr BlockLayout q2_K{
    .elements = 256, .block_bytes = 84,
    .element = detail::unsigned_code({2, 128, {{{16, 8}, {2, 128}, {4, 2}, {2, 256}}}}),
    .scale = detail::f16_at(80), .min = detail::f16_at(82),
    .sub = SubBlocks{16, detail::unsigned_code({4, 0, {{{16, 8}}}}), detail::unsigned_code({4, 4, {{{16, 8}}}})},
    .min_multiplier = -1};

inline constexpr BlockLayout q3_K{
    .elements = 256, .block_bytes = 110,
    .element = detail::unsigned_code({2, 256, {{{16, 8}, {2, 128}, {4, 2}, {2, 256}}}},
                                     {1, 0, {{{16, 8}, {2, 128}, {4, 1}, {2, 4}}}}, 4),
    .scale = detail::f16_at(108),
    .sub = SubBlocks{16, detail::unsigned_code({4, 768, {{{4, 8}, {2, 32}, {2, 4}}}},
                                               {2, 832, {{{4, 8}, {4, 2}}}}, 32)}};

inline constexpr BlockLayout q4_K{
    .elements = 256, .block_bytes = 144,
    .element = detail::unsigned_code({4, 128, {{{32, 8}, {2, 4}, {4, 256}}}}),
    .scale = detail::f16_at(0), .min = detail::f16_at(2),
    .sub = detail::six_bit_pairs, .min_multiplier = -1};

inline constexpr BlockLayout q5_K{
    .elements = 256, .block_bytes = 176,
    .element = detail::unsigned_code({4, 384, {{{32, 8}, {2, 4}, {4, 256}}}},
                                     {1, 128, {{{32, 8}, {2, 1}, {4, 2}}}}),
    .scale = detail::f16_at(0), .min = detail::f16_at(2),
    .sub = detail::six_bit_pairs, .min_multiplier = -1};

inline constexpr BlockLayout q6_K{
    .elements = 256, .block_bytes = 210,
    .element = detail::unsigned_code({4, 0, {{{32, 8}, {2, 256}, {2, 4}, {2, 512}}}},
                                     {2, 1024, {{{32, 8}, {4, 2}, {2, 256}}}}, 32),
    .scale = detail::f16_at(208),
    .sub = SubBlocks{16, detail::int8_code(1536, 16)}};

/// From byte 260 come sixteen int16 sums of 16 codes each, which `pack` and `encode` fill in.
inline constexpr BlockLayout q8_K{
    .elements = 256, .block_bytes = 292,
    .element = detail::int8_code(32, 256),
    .scale = Field{numbers::f32, 0}};

inline constexpr BlockLayout tq2_0{
    .elements = 256, .block_bytes = 66,
    .element = detail::unsigned_code({2, 0, {{{32, 8}, {4, 2}, {2, 256}}}}, 1),
    .scale = detail::f16_at(64)};

inline constexpr BlockLayout iq4_nl{
    .elements = 32, .block_bytes = 18,
    .element = detail::unsigned_code(detail::nibbles_at(16)),
    .scale = detail::f16_at(0), .codebook = detail::nonlinear_book};

inline constexpr BlockLayout iq4_xs{
    .elements = 256, .block_bytes = 136,
    .element = detail::unsigned_code({4, 64, {{{16, 8}, {2, 4}, {8, 128}}}}),
    .scale = detail::f16_at(0),
    .sub = SubBlocks{8, detail::unsigned_code({4, 32, {{{8, 4}}}}, {2, 16, {{{8, 2}}}}, 32)},
    .codebook = detail::nonlinear_book};

inline constexpr BlockLayout mxfp4{
    .elements = 32, .block_bytes = 17,
    .element = detail::unsigned_code(detail::nibbles_at(8)),
    .scale = Field{numbers::e8m0_half, 0}, .codebook = detail::fp4_book};

inline constexpr BlockLayout nvfp4{
    .elements = 64, .block_bytes = 36,
    .element = detail::unsigned_code({4, 32, {{{8, 8}, {2, 4}, {4, 64}}}}),
    .sub = SubBlocks{4, Code{numbers::ue4m3_half, 0, {8, 0, {{{4, 8}}}}}},
    .codebook = detail::fp4_book};

/// The OCP's MXFP8, as a fork of ggml stores it.
inline constexpr BlockLayout mxfp8{
    .elements = 32, .block_bytes = 33,
    .element = Code{numbers::e4m3, 0, {8, 8, {{{32, 8}}}}},
    .scale = Field{numbers::e8m0, 0}};

/// QLoRA's NormalFloat: quantiles of the normal distribution, high nibble first, with an F16 scale.
inline constexpr BlockLayout nf4{
    .elements = 64, .block_bytes = 34,
    .element = detail::unsigned_code({4, 20, {{{2, -4}, {32, 8}}}}),
    .scale = detail::f16_at(0),
    .codebook = {-1.0F, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                 0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1.0F}};
// clang-format on

static_assert(is_valid(q4_0) && is_valid(q4_1) && is_valid(q5_0) && is_valid(q5_1) && is_valid(q8_0));
static_assert(is_valid(q8_1) && is_valid(q1_0) && is_valid(q2_0) && is_valid(q2_K) && is_valid(q3_K));
static_assert(is_valid(q4_K) && is_valid(q5_K) && is_valid(q6_K) && is_valid(q8_K) && is_valid(tq2_0));
static_assert(is_valid(iq4_nl) && is_valid(iq4_xs) && is_valid(mxfp4) && is_valid(nvfp4) && is_valid(mxfp8));
static_assert(is_valid(nf4));

}  // namespace layouts
}  // namespace llmcore
