#include <gtest/gtest.h>

#include <unordered_set>

#include "llmcore/quant/layouts.hpp"
#include "llmcore/quant/matrix_view.hpp"
#include "support/expect.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

constexpr float first_value_of_q4_0() {
  const std::byte block[18] = {std::byte{0x00}, std::byte{0x38}, std::byte{0x0B}};
  float values[32]{};
  decode_block(layouts::q4_0, block, values);
  return values[0];
}

static_assert(first_value_of_q4_0() == (11 - 8) * 0.5F);
static_assert(!is_valid(BlockLayout{}));
static_assert(layouts::q4_0 != layouts::iq4_nl &&
              std::hash<BlockLayout>{}(layouts::q4_0) != std::hash<BlockLayout>{}(layouts::iq4_nl));
static_assert(layouts::q4_0.element.low.address(17) == 16 + 8 + 4);

TEST(Plane, CursorAgreesWithIndexAndWrapsAround) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const BlockLayout layout = random_layout(seed);
    PlaneCursor cursor(layout.element.low);
    for (std::uint32_t i = 0; i < 2 * layout.elements; ++i, cursor.advance()) {
      ASSERT_EQ(cursor.address(), layout.element.low.address(i % layout.elements)) << seed;
    }
  }
}

TEST(Layout, IsAKeyOfHashTables) {
  std::unordered_set<BlockLayout> seen;
  std::unordered_set<std::uint64_t> hashes;
  for (std::uint64_t i = 0; i < 400; ++i) {
    seen.insert(random_layout(i % 200));
    hashes.insert(std::hash<BlockLayout>{}(random_layout(i % 200)));
  }
  EXPECT_EQ(seen.size(), 200U);
  EXPECT_EQ(hashes.size(), 200U);
}

TEST(Layout, ValidationNamesTheFieldAndTheReason) {
  using L = BlockLayout;
  const std::pair<void (*)(L&), const char*> cases[] = {
      {[](L& l) { l.elements = 0; }, "elements: must be from 1"},
      {[](L& l) { l.elements = 1 << 17; }, "elements: must be from 1 to 65536, found 131072"},
      {[](L& l) { l.block_bytes = UINT32_MAX; }, "block_bytes: must be from 1"},
      {[](L& l) { l.block_bytes = 143; }, "element.low: reads outside the block"},
      {[](L& l) { l.element.low.digits[0].radix = 0; }, "element.low: a radix"},
      {[](L& l) { l.element.low.digits[0].radix = 16; }, "item count, expected 256, found 128"},
      {[](L& l) { l.element.low.digits[0].stride_bits = -8; }, "before bit 0"},
      {[](L& l) { l.element.low.digits[2].stride_bits = INT32_MAX; }, "element.low: reads outside"},
      {[](L& l) { l.element.low.base_bits = UINT32_MAX; }, "element.low: reads outside"},
      {[](L& l) { l.element.low.bits = 9; }, "element.low: bits must be from 1 to 8"},
      {[](L& l) { l.element.low.bits = 3; }, "element.code: the bits of its planes"},
      {[](L& l) { l.element.number = numbers::e4m3, l.codebook = layouts::mxfp4.codebook; },
       "element.code: must be an integer"},
      {[](L& l) { l.element.bias = INT32_MIN; }, "element.bias"},
      {[](L& l) { l.multiplier = 0; }, "multiplier: must not be 0"},
      {[](L& l) { l.scale->byte_offset = 143; }, "scale.byte_offset: reads outside"},
      {[](L& l) { l.min->byte_offset = UINT32_MAX; }, "min.byte_offset: reads outside"},
      {[](L& l) { l.scale->number = numbers::f64; }, "scale.layout"},
      {[](L& l) { l.scale.reset(), l.sub.reset(); }, "scale: is required"},
      {[](L& l) { l.min.reset(); }, "sub.min: needs the block's min"},
      {[](L& l) { l.sub->count = 0; }, "sub.count: must divide"},
      {[](L& l) { l.sub->count = 7; }, "sub.count: must divide"},
      {[](L& l) { l.sub->scale.number = numbers::f16; }, "sub.scale.code"},
      {[](L& l) { l.sub->min->high->base_bits = 1151; }, "sub.min.high: reads outside"},
      {[](L& l) {
         l.codebook = {1, 2, 3};
       },
       "codebook: needs a value for each code, expected 16, found 3"},
      {[](L& l) { l.codebook = Codebook(std::vector<float>(300)); }, "found 300"},
      {[](L& l) { l.codebook = Codebook(std::vector<float>(16, NAN)); }, "codebook: every value"},
      {[](L& l) { l.codebook = layouts::mxfp4.codebook, l.element.bias = 8; }, "0 with a codebook"},
  };
  for (const auto& [spoil, message] : cases) {
    BlockLayout layout = layouts::q4_K;
    spoil(layout);
    EXPECT_FALSE(is_valid(layout));
    EXPECT_TRUE(fails_with(validate(layout), ErrorCode::invalid_argument, message));
  }
}

TEST(Walker, ReadsSignedCodesThatCrossBytes) {
  const BlockLayout layout{.elements = 5,
                           .block_bytes = 3,
                           .element = {numbers::signed_integer(3), 0, {3, 8, {{{5, 3}}}}},
                           .scale = Field{numbers::e8m0, 0}};
  // The codes 1, -1, 3, -4 and 2 are the bits 010 100 011 111 001, read from the right.
  const std::byte block[] = {std::byte{128}, std::byte{0b11'111'001}, std::byte{0b0'010'100'0}};
  EXPECT_EQ(reference_values({layout, 1, 5, block}), (std::vector<float>{2, -2, 6, -8, 4}));
}

// The next three are mistakes that other projects have shipped.

TEST(Walker, Q4_1CodesStartAfterTheMinimum) {
  std::vector<std::byte> block(20);
  block[1] = std::byte{0x40};  // d = 2
  block[3] = std::byte{0xBC};  // m = -1
  block[4] = std::byte{0x53};
  std::vector<float> expected(32, -1);
  expected[0] = 5;
  expected[16] = 9;
  EXPECT_EQ(reference_values({layouts::q4_1, 1, 32, block}), expected);
}

TEST(Walker, Q2_KPairsEachScaleWithItsOwnSixteenElements) {
  std::vector<std::byte> block(84, std::byte{0x55});
  for (std::size_t k = 0; k < 16; ++k) block[k] = static_cast<std::byte>(k);
  block[80] = std::byte{0x00};
  block[81] = std::byte{0x3C};
  const std::vector<float> values = reference_values({layouts::q2_K, 1, 256, block});
  for (std::size_t i = 0; i < 256; ++i) ASSERT_EQ(static_cast<std::size_t>(values[i]), i / 16);
}

TEST(Walker, EachBlockOfARowGoesToItsOwnPlace) {
  const StoredMatrix row = random_matrix(layouts::q6_K, 1, 512, 1);
  const std::vector<float> values = reference_values(row.view());
  const std::vector<float> second = reference_values({row.format, 1, 256, std::span(row.bytes).subspan(210)});
  EXPECT_EQ(first_difference(std::span(values).subspan(256), second), -1);
  EXPECT_EQ(first_difference(std::span(values).first(256), second), 0);
}

TEST(Format, KnowsNamesIdsAndSizes) {
  EXPECT_TRUE(take(Format::from_name("Q4_k")) == Format(layouts::q4_K));
  EXPECT_EQ(take(Format::from_ggml_id(9)).block_bytes(), 36U);
  EXPECT_EQ(Format(layouts::q6_K).name(), "q6_K");
  EXPECT_EQ(Format(random_layout(1)).name(), "custom");
  EXPECT_EQ(Format(layouts::q8_2f).matrix_bytes(7, 37), 7U * 37 + 2 * 7 + 2 * 37);
  EXPECT_FALSE(Format(layouts::q4_0).matrix_bytes(1, 33));
  EXPECT_FALSE(Format().matrix_bytes(SIZE_MAX / 4, 2));
  EXPECT_TRUE(fails_with(Format::from_name("q9"), ErrorCode::not_found, "q4_K"));
  EXPECT_TRUE(fails_with(Format::from_ggml_id(36), ErrorCode::unsupported, "36"));
}

TEST(MatrixView, RefusesWhatDoesNotAddUp) {
  const std::byte bytes[36]{};
  std::vector<float> out(32);
  const auto refused = [](const Result<void>& result, std::string_view part) {
    return fails_with(result, ErrorCode::invalid_argument, part);
  };
  EXPECT_TRUE(refused(validate(MatrixView{layouts::q4_0, 3, 32, bytes}), "expected 54 bytes, found 36"));
  EXPECT_TRUE(refused(validate(MatrixView{layouts::q4_0, 2, 33, bytes}), "block of 32"));
  EXPECT_TRUE(refused(validate(MatrixView{layouts::q4_0, SIZE_MAX, 32, bytes}), "overflows"));
  EXPECT_TRUE(refused(validate(MatrixView{BlockLayout{}, 1, 1, bytes}), "invalid layout"));
  EXPECT_TRUE(refused(validate(MatrixView{BlockDecoder{}, 1, 1, bytes}), "decoder"));
  EXPECT_TRUE(refused(validate(MatrixView{NumberLayout{}, 1, 1, bytes}), "plain numbers"));
  EXPECT_TRUE(refused(validate(MatrixView{RowScaledLayout{numbers::e4m3}, 1, 1, bytes}), "row scales"));
  EXPECT_TRUE(refused(decode({layouts::q4_0, 2, 32, bytes}, out, {2, 3}), "rows 2:3"));
  EXPECT_TRUE(refused(decode({layouts::q4_0, 2, 32, bytes}, out), "64 floats, found 32"));
  EXPECT_TRUE(succeeds(decode({layouts::q4_0, 2, 32, bytes}, out, {1, 2})));
  EXPECT_TRUE(succeeds(decode({layouts::q4_0, SIZE_MAX, 0, {}}, {})));
}

}  // namespace
}  // namespace llmcore::test
