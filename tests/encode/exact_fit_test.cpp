#include <gtest/gtest.h>

#include "encode/round_trip.hpp"
#include "support/random_layout.hpp"

namespace llmcore::test {
namespace {

/// The values of random blocks whose elements keep to the middle `share` of the codes.
std::vector<float> values_on_grid(const BlockLayout& layout, double share, std::uint64_t seed) {
  StoredMatrix matrix = random_matrix(layout, 12, layout.elements, seed);
  const Code& code = layout.element;
  const int count = 1 << code.number.bits();
  const int middle = code.number.is_signed() ? 0 : count / 2;
  const int reach = std::max(1, static_cast<int>(share * count / 2));
  Random random(seed);
  for (std::size_t offset = 0; offset < matrix.bytes.size(); offset += layout.block_bytes) {
    for (std::uint32_t i = 0; i < layout.elements; ++i) {
      const auto bits =
          static_cast<std::uint32_t>(middle + random.between(-reach, std::min(reach, count / 2 - 1)));
      put_bits(code.low, &matrix.bytes[offset], i, bits);
      if (code.high) put_bits(*code.high, &matrix.bytes[offset], i, bits >> code.low.bits);
    }
  }
  return reference_values(matrix.view());
}

TEST(ExactFit, RecoversEveryNamedLayoutWhateverCodesItsBlocksReach) {
  for (const Format& format : encodable_formats()) {
    if (!format.layout() || !format.layout()->element.number.is_integer()) continue;
    for (const double share : {1.0, 0.7, 0.3}) {
      const std::vector<float> values = values_on_grid(*format.layout(), share, 1);
      const std::size_t columns = format.block_elements();
      const std::vector<float> importances = random_importances(columns, 2);
      EXPECT_EQ(error_of(format, columns, values), 0) << format.name() << ' ' << share;
      EXPECT_EQ(error_of(format, columns, values, {.importances = importances}), 0) << format.name();
    }
  }
}

TEST(ExactFit, FindsTheGridOfValuesThatWereSavedAsBf16) {
  for (const Format format : {layouts::q4_0, layouts::q4_1, layouts::q5_0, layouts::q3_K, layouts::q4_K,
                              layouts::q6_K, layouts::iq4_nl, layouts::iq4_xs}) {
    std::vector<float> values = values_on_grid(*format.layout(), 0.7, 3);
    for (float& value : values) value = bf16_to_float(float_to_bf16(value));
    EXPECT_LT(error_of(format, format.block_elements(), values), 0.004) << format.name();
  }
}

TEST(ExactFit, RecoversRowsThatDoNotReach127) {
  Random random(4);
  std::vector<float> values(3 * 1000);
  for (float& value : values) value = static_cast<float>(random.between(-90, 77)) * f16_to_float(0x1A37);
  EXPECT_EQ(error_of(layouts::q8_row, 1000, values), 0);
  EXPECT_EQ(error_of(layouts::q8_row_f32, 1000, values), 0);
}

TEST(ExactFit, RecoversFloatElements) {
  for (const NumberLayout& number : {numbers::e4m3, numbers::e5m2, numbers::e4m3_fnuz, numbers::e5m2_fnuz}) {
    std::vector<float> values;
    for (std::uint32_t bits = 0; bits < 256; ++bits) {
      const float value = to_float(number, bits);
      values.push_back(detail::is_finite(value) ? value : -0.0F);
    }
    EXPECT_EQ(error_of(number, 256, values), 0);
    BlockLayout layout = layouts::mxfp8;
    layout.element.number = number;
    for (float& value : values) value *= 0x1p-9F;
    EXPECT_EQ(error_of(layout, 256, values), 0);
    // With 3 or 2 bits of mantissa, rounding leaves 2.7% or 5.3%.
    EXPECT_LT(error_of(layout, 256, gaussian_values(1024, 5, 0.02F)), 0.23 / (1 << number.mantissa_bits));
  }
}

TEST(ExactFit, RecoversRandomLayouts) {
  int inexact = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    const BlockLayout layout = random_layout(seed);
    // These are beyond the stated limits.
    if (layout.group_elements() < 4 || (layout.min && layout.codebook.size() > 16)) continue;
    const std::vector<float> values =
        reference_values(random_matrix(layout, 2, layout.elements, seed).view());
    const double error = error_of(layout, layout.elements, values);
    EXPECT_LT(error, 0.002) << seed;
    inexact += error > 1e-6;
  }
  // F32's rounding blurs a group whose minimum is thousands of times its scale.
  EXPECT_LE(inexact, 4);
}

}  // namespace
}  // namespace llmcore::test
