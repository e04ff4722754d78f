// The runs of the planar form, put together by its formula, against the reference walker.

#include "compute/planar.hpp"

#include <gtest/gtest.h>

#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

float value_of(ScaleType type, std::uint32_t bits) {
  return to_float(type == ScaleType::f16    ? numbers::f16
                  : type == ScaleType::bf16 ? numbers::bf16
                                            : numbers::f32,
                  bits);
}

std::vector<float> values_from_runs(const MatrixView& view) {
  const auto extractor = make_planar_extractor(view.format);
  const PlanarFormat& format = extractor->format();
  const std::size_t length = view.rows * view.columns;
  std::vector<std::uint8_t> codes(length);
  std::vector<std::uint8_t> sub_scales(length / format.group_length);
  std::vector<std::uint8_t> sub_minimums(sub_scales.size());
  std::vector<std::uint32_t> scales(length / format.block_length);
  std::vector<std::uint32_t> minimums(scales.size());
  extractor->extract(view.bytes.data(), length,
                     {codes.data(), sub_scales.data(), sub_minimums.data(), scales.data(), minimums.data()});

  std::vector<float> values(length);
  for (std::size_t i = 0; i < length; ++i) {
    const std::size_t group = i / format.group_length;
    const std::size_t block = i / format.block_length;
    EXPECT_LT(codes[i], 1 << format.code_bits);
    const float c = format.codebook.empty() ? static_cast<float>(format.multiplier * codes[i] - format.bias)
                                            : format.codebook.at(codes[i]);
    const auto s = static_cast<float>(format.has_sub_scales ? sub_scales[group] - format.sub_scale_bias : 1);
    const auto t =
        static_cast<float>(format.has_sub_minimums ? sub_minimums[group] - format.sub_minimum_bias : 1);
    values[i] = c * (value_of(format.scale_type, scales[block]) * s);
    if (format.minimum_type)
      values[i] += format.min_multiplier * (value_of(*format.minimum_type, minimums[block]) * t);
  }
  return values;
}

void expect_lossless(const Format& format, std::size_t blocks, std::uint64_t seed) {
  const StoredMatrix stored = random_bits_matrix(format, 2, blocks * format.block_elements(), seed);
  EXPECT_EQ(first_difference(values_from_runs(stored.view()), reference_values(stored.view())), -1)
      << format.name() << ", seed " << seed;
}

TEST(PlanarExtractor, KeepsEveryBitOfTheNamedFormats) {
  for (const NamedFormat& named : named_formats()) {
    if (named.format.layout() || named.format.decoder()) {
      expect_lossless(named.format, 150, 1);
    } else {
      EXPECT_EQ(make_planar_extractor(named.format), nullptr);
    }
  }
}

TEST(PlanarExtractor, KeepsEveryBitOfRandomLayouts) {
  for (std::uint64_t seed = 0; seed < 1000; ++seed) expect_lossless(random_layout(seed), 3, seed);
}

TEST(IntegerLevels, FindTheGridOfACodebook) {
  const IntegerLevels e2m1 = integer_levels_of({0, 0.5F, 1.5F, 6, -0.0F, -6}).value();
  EXPECT_EQ(e2m1.unit, 0.5F);
  EXPECT_EQ(e2m1.zero, 12);
  EXPECT_EQ(e2m1.levels, (std::vector<std::uint8_t>{12, 13, 15, 24, 12, 0}));
  EXPECT_EQ(integer_levels_of({-9, -7, 1, 9}).value().zero, 4.5F);
  EXPECT_EQ(integer_levels_of({3, 3}).value().levels, (std::vector<std::uint8_t>{0, 0}));
}

TEST(IntegerLevels, RefuseValuesOffAnyGridOfAByte) {
  EXPECT_FALSE(integer_levels_of({-1, -0.6961928F, 0, 0.0795803F}));
  EXPECT_FALSE(integer_levels_of({0, 1, 256}));
  EXPECT_FALSE(integer_levels_of({-3e38F, 1e-38F, 3e38F}));
}

}  // namespace
}  // namespace llmcore::test
