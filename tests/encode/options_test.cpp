#include <gtest/gtest.h>

#include "encode/round_trip.hpp"
#include "support/expect.hpp"
#include "support/random_layout.hpp"

namespace llmcore::test {
namespace {

TEST(Importances, MoveTheErrorToColumnsThatMatterLess) {
  const std::vector<float> values = gaussian_values(16 * 512, 1);
  const std::vector<float> importances = random_importances(512, 2);
  for (const Format& format : encodable_formats()) {
    if (!format.layout()) continue;
    const bool has_little_choice =
        format.layout()->scale && format.layout()->scale->number.mantissa_bits == 0;
    EXPECT_LE(error_of(format, 512, values, {.importances = importances}, importances),
              (has_little_choice ? 1 : 0.99) * error_of(format, 512, values, {}, importances))
        << format.name();
  }
}

TEST(Importances, ServeRandomLayouts) {
  double log_ratios = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const BlockLayout layout = random_layout(seed);
    const std::vector<float> values = gaussian_values(8 * layout.elements, seed, 0.25F);
    const std::vector<float> weights = random_importances(layout.elements, ~seed);
    log_ratios +=
        std::log((error_of(layout, layout.elements, values, {.importances = weights}, weights) + 1e-6) /
                 (error_of(layout, layout.elements, values, {}, weights) + 1e-6));
  }
  EXPECT_LT(std::exp(log_ratios / 100), 0.9);
}

TEST(Importances, CountOnlyByTheirRatiosWithinAnExpert) {
  const std::vector<float> values = gaussian_values(6 * 256, 3);
  const std::vector<float> first = random_importances(256, 4);
  std::vector<float> both(512);
  std::ranges::transform(first, both.begin(), [](float importance) { return importance * 0x1p80F; });
  std::vector<std::byte> expected =
      take(encoded(layouts::q4_K, 256, std::span(values).first(768), {.importances = first})).bytes;
  std::ranges::copy(take(encoded(layouts::q4_K, 256, std::span(values).last(768))).bytes,
                    std::back_inserter(expected));
  EXPECT_EQ(take(encoded(layouts::q4_K, 256, values, {.importances = both})).bytes, expected);
}

TEST(Importances, OfZeroStillLeaveTheirColumnsEncoded) {
  std::vector<float> importances(256);
  importances[7] = 1;
  for (const Format format : {layouts::q4_0, layouts::q4_1, layouts::q4_K, layouts::q6_K})
    EXPECT_LT(error_of(format, 256, gaussian_values(2048, 5), {.importances = importances}), 0.13)
        << format.name();
}

TEST(EncodeOptions, AreChecked) {
  const std::vector<float> values(3 * 32);
  const auto refused = [&](const EncodeOptions& options, std::string_view part) {
    return fails_with(encoded(layouts::q4_0, 32, values, options), ErrorCode::invalid_argument, part);
  };
  EXPECT_TRUE(refused({.importances = std::vector<float>(31)}, "found 31"));
  EXPECT_TRUE(refused({.importances = std::vector<float>(64)}, "found 64"));
  EXPECT_TRUE(refused({.importances = std::vector<float>(32, -1)}, "importance 0"));
  EXPECT_TRUE(refused({.importances = std::vector<float>(32, NAN)}, "importance 0"));
  EXPECT_TRUE(refused({.factors = std::vector<float>{1, 1}}, "2 factors"));
  EXPECT_TRUE(refused({.factors = std::vector<float>{0}}, "factor"));
}

TEST(ScaleRange, GivesNarrowFormatsAFactorThatServesAnyWeights) {
  BlockLayout integer_scales = layouts::q4_1;
  integer_scales.scale->number = numbers::unsigned_integer(8);
  for (const Format& format : {Format(layouts::nvfp4), Format(numbers::e4m3), Format(integer_scales)}) {
    const ScaleRange range = take(scale_range(format));
    EXPECT_TRUE(range.is_narrow);
    for (const float deviation : {1e-20F, 1e-3F, 1e9F}) {
      const std::vector<float> values = gaussian_values(4096, 6, deviation);
      const float factor = range.factor_for(std::max(-std::ranges::min(values), std::ranges::max(values)));
      EXPECT_LT(error_of(format, 256, values, {.factors = {&factor, 1}}), 0.09) << deviation;
    }
  }
  EXPECT_FALSE(take(scale_range(layouts::mxfp4)).is_narrow);
  EXPECT_FALSE(take(scale_range(layouts::q4_K)).is_narrow);
}

TEST(ScaleRange, KeepsExactValuesExact) {
  const std::vector<float> values = reference_values(random_matrix(layouts::nvfp4, 4, 256, 7).view());
  const float peak = std::max(-std::ranges::min(values), std::ranges::max(values));
  const float factor = take(scale_range(layouts::nvfp4)).factor_for(peak);
  EXPECT_EQ(error_of(layouts::nvfp4, 256, values, {.factors = {&factor, 1}}), 0);
}

TEST(ScaleRange, SaysWhereScalesUnderflow) {
  for (const Format& format : encodable_formats()) {
    const float least = take(scale_range(format)).least_rms;
    if (least < 1e-30F) continue;  // F32 itself ends there.
    const auto error_at = [&](float deviation) {
      return error_of(format, 512, gaussian_values(4096, 8, deviation));
    };
    EXPECT_LT(error_at(least), 1.3 * error_at(1)) << format.name();
    EXPECT_GT(error_at(least / 64), 1.3 * error_at(1)) << format.name();
  }
}

TEST(EncodeStream, GivesTheBytesOfEncode) {
  const std::size_t rows = 6, columns = 256;
  const std::vector<float> values = gaussian_values(rows * columns, 9);
  const std::vector<float> importances = random_importances(2 * columns, 10);
  const float factors[] = {0.5F, 3, -1};
  const EncodeOptions options{.importances = importances, .factors = factors};
  for (const Format& format : {Format(layouts::q5_K), Format(layouts::q8_2f), Format(numbers::bf16)}) {
    std::vector<std::byte> bytes;
    std::vector<float> seen, decoded;
    const EncodeStream stream{
        .read = [&](Range range, std::span<float> out) -> Result<void> {
          std::copy_n(&values[range.begin * columns], out.size(), out.begin());
          return {};
        },
        .write = [&](std::span<const std::byte> piece) -> Result<void> {
          bytes.insert(bytes.end(), piece.begin(), piece.end());
          return {};
        },
        .inspect = [&](std::span<const float> piece, const MatrixView& view) -> Result<void> {
          seen.insert(seen.end(), piece.begin(), piece.end());
          std::ranges::copy(reference_values(view), std::back_inserter(decoded));
          return {};
        }};
    ASSERT_TRUE(succeeds(encode_stream(format, rows, columns, stream, options)));
    EXPECT_EQ(bytes, take(encoded(format, columns, values, options)).bytes);
    EXPECT_EQ(seen, values);
    EXPECT_EQ(decoded, reference_values({format, rows, columns, bytes, factors}));
  }
}

TEST(EncodeStream, ReturnsTheErrorOfACallback) {
  const EncodeStream stream{[](Range, std::span<float>) -> Result<void> {
    return Error{ErrorCode::invalid_data, "no values"};
  }};
  EXPECT_TRUE(fails_with(encode_stream(layouts::q4_0, 1, 32, stream), ErrorCode::invalid_data, "no values"));
  EXPECT_TRUE(fails_with(encode_stream(layouts::q4_0, 1, 32, {}), ErrorCode::invalid_argument, "read"));
}

}  // namespace
}  // namespace llmcore::test
