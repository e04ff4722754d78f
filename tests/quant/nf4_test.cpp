// The example of docs/adding-a-format.md.

#include <gtest/gtest.h>

#include "llmcore/io/layout_file.hpp"
#include "llmcore/quant/encode.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_matrix.hpp"

namespace {

// clang-format off
// [example nf4-constant]
constexpr llmcore::BlockLayout nf4{
    .elements = 64,
    .block_bytes = 34,
    .element = {.number = llmcore::numbers::unsigned_integer(4),
                .low = {.bits = 4, .base_bits = 20, .digits = {{{2, -4}, {32, 8}}}}},
    .scale = llmcore::Field{llmcore::numbers::f16, 0},
    .codebook = {-1.0F, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                 0.0795803F, 0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1.0F}};
static_assert(llmcore::is_valid(nf4));
// [end]
// clang-format on

llmcore::Result<void> round_trip(std::span<float> weights, std::size_t rows) {
  const llmcore::Format format(nf4, "nf4");
  const std::size_t columns = weights.size() / rows;
  std::vector<std::byte> blocks(format.matrix_bytes(rows, columns).value_or(0));
  if (auto done = llmcore::encode(format, rows, columns, weights, blocks); !done) return done;
  return llmcore::decode({format, rows, columns, blocks}, weights);
}

llmcore::Result<void> from_own_codes(std::span<const std::int16_t> codes, std::span<const float> scales,
                                     std::span<std::byte> blocks) {
  return llmcore::pack(nf4, {.codes = codes, .scales = scales}, blocks);
}

}  // namespace

namespace llmcore::test {
namespace {

TEST(Nf4, TheFileThePageAndTheConstantAgree) {
  const std::string path = fixture_path("quant/nf4.json");
  EXPECT_TRUE(take(layout_from_file(path)) == Format(nf4));
  EXPECT_TRUE(contains(contents_of(source_path("docs/adding-a-format.md")), contents_of(path)));
}

TEST(Nf4, LosesLessThanScalingByTheLargestValue) {
  const std::vector<float> weights = gaussian_values(8 * 512, 1);
  std::vector<float> decoded = weights;
  ASSERT_TRUE(succeeds(round_trip(decoded, 8)));
  double searched = 0;
  double plain = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    float peak = 0;
    for (const float weight : std::span(weights).subspan(i - i % 64, 64))
      peak = std::max(peak, std::abs(weight));
    float distance = peak;
    for (const float level : nf4.codebook) distance = std::min(distance, std::abs(weights[i] - level * peak));
    plain += distance * distance;
    searched += std::pow(weights[i] - decoded[i], 2);
  }
  EXPECT_LT(searched, 0.9 * plain);
}

TEST(Nf4, PutsTheFirstCodeInTheHighHalfOfAByte) {
  std::vector<std::int16_t> codes(64, 7);
  codes[0] = 15;
  codes[1] = 0;
  const float scales[] = {2};
  std::vector<std::byte> block(34);
  ASSERT_TRUE(succeeds(from_own_codes(codes, scales, block)));
  EXPECT_EQ(as_text(block).substr(0, 4), std::string_view("\x00\x40\xF0\x77", 4));
}

}  // namespace
}  // namespace llmcore::test
