#include <gtest/gtest.h>

#include "llmcore/io/gguf.hpp"
#include "llmcore/quant/encode.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/locations.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

/// Takes blocks apart with the walker, and packs them again.
std::vector<std::byte> repacked(const BlockLayout& layout, std::span<const std::byte> blocks) {
  std::vector<std::int16_t> codes, sub_scales, sub_mins;
  std::vector<float> scales, mins;
  for (std::size_t offset = 0; offset < blocks.size(); offset += layout.block_bytes) {
    const std::byte* block = blocks.data() + offset;
    const auto read = [&](const Code& code, std::uint32_t count, std::vector<std::int16_t>& out) {
      for (std::uint32_t i = 0; i < count; ++i) {
        const std::uint32_t bits = read_code(code, block, i);
        out.push_back(static_cast<std::int16_t>(
            code.number.is_integer() ? detail::to_integer(code.number, bits) : bits));
      }
    };
    read(layout.element, layout.elements, codes);
    if (layout.scale) scales.push_back(detail::read_field(*layout.scale, block));
    if (layout.min) mins.push_back(detail::read_field(*layout.min, block));
    if (layout.sub) read(layout.sub->scale, layout.groups(), sub_scales);
    if (layout.sub && layout.sub->min) read(*layout.sub->min, layout.groups(), sub_mins);
  }
  std::vector<std::byte> out(blocks.size(), std::byte{0xFF});
  take(pack(layout, {codes, scales, mins, sub_scales, sub_mins}, out));
  return out;
}

TEST(Pack, ReproducesTheGoldenBlocksWithTheirSums) {
  const GgufFile file = take(GgufFile::open(fixture_path("quant/blocks.gguf")));
  for (const NamedFormat& named : named_formats()) {
    if (!named.format.layout() || !named.ggml_id) continue;
    // The later rows have scales whose Q8_1 sums overflow.
    const std::size_t rows = named.name == "q8_1" ? 5 : 7;
    const auto golden = take(file.matrix(named.name)).bytes.first(rows * named.format.row_bytes(768));
    EXPECT_TRUE(as_text(repacked(*named.format.layout(), golden)) == as_text(golden)) << named.name;
  }
}

TEST(Pack, InvertsTheWalkerForRandomLayouts) {
  for (std::uint64_t seed = 0; seed < 500; ++seed) {
    const BlockLayout layout = random_layout(seed);
    StoredMatrix matrix = random_matrix(layout, 2, layout.elements, seed);
    const std::vector<float> expected = reference_values(matrix.view());
    matrix.bytes = repacked(layout, matrix.bytes);
    ASSERT_EQ(first_difference(reference_values(matrix.view()), expected), -1) << seed;
  }
}

TEST(Pack, KeepsTheSignOfAZeroScale) {
  BlockLayout layout = layouts::mxfp4;
  layout.scale->number = numbers::e4m3;
  std::vector<std::byte> block(17);
  block[0] = std::byte{0x80};
  EXPECT_EQ(repacked(layout, block), block);
}

TEST(Pack, TakesFloatElementsByTheirBitsAndMakesNoNanOfMinusZero) {
  BlockLayout layout = layouts::mxfp8;
  layout.scale->number = numbers::e4m3_fnuz;
  const std::vector<std::int16_t> codes(64, 0xB8);  // -1 in E4M3
  const float scales[] = {0.5F, -0.0F};
  std::vector<std::byte> blocks(66);
  ASSERT_TRUE(succeeds(pack(layout, {codes, scales}, blocks)));
  const std::vector<float> values = reference_values({layout, 2, 32, blocks});
  EXPECT_EQ(values.front(), -0.5F);
  EXPECT_EQ(values.back(), 0);
}

TEST(Pack, RefusesWhatDoesNotFit) {
  std::vector<std::int16_t> codes(32);
  std::vector<std::byte> out(18);
  const float one[] = {1}, large[] = {70000}, nan[] = {NAN}, negative[] = {-1};
  const auto refused = [](const Result<void>& result, std::string_view part) {
    return fails_with(result, ErrorCode::invalid_argument, part);
  };
  EXPECT_TRUE(refused(pack(layouts::q4_0, {codes, large}, out), "scales[0]: 70000 does not fit F16"));
  EXPECT_TRUE(refused(pack(layouts::q4_0, {codes, nan}, out), "does not fit"));
  EXPECT_TRUE(refused(pack(layouts::mxfp4, {codes, negative}, std::span(out).first(17)), "E8M0_HALF"));
  EXPECT_TRUE(refused(pack(layouts::q4_0, {codes}, out), "expected 1 scales"));
  EXPECT_TRUE(refused(pack(layouts::q4_0, {codes, one, one}, out), "expected 0 mins"));
  EXPECT_TRUE(refused(pack(layouts::q4_1, {codes, one, one}, out), "whole blocks of 20"));
  EXPECT_TRUE(refused(pack(BlockLayout{}, {}, out), "invalid layout"));
  codes[5] = 16;
  EXPECT_TRUE(refused(pack(layouts::q4_0, {codes, one}, out), "codes[5]: expected 0 to 15"));

  BlockLayout overlapping = layouts::q4_0;
  overlapping.scale->byte_offset = 1;
  EXPECT_TRUE(
      fails_with(pack(overlapping, {codes, one}, out), ErrorCode::unsupported, "element.low and scale"));
}

}  // namespace
}  // namespace llmcore::test
