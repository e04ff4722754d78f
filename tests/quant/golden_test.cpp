#include <gtest/gtest.h>

#include <algorithm>

#include "llmcore/io/gguf.hpp"
#include "quant/grid_formats.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

TEST(Golden, EveryGgmlTypeDecodesBitForBit) {
  const GgufFile file = take(GgufFile::open(fixture_path("quant/blocks.gguf")));
  const auto types = take(file.get<std::vector<std::string>>("golden.types"));
  ASSERT_EQ(types.size(), 30U);
  for (const std::string& type : types) {
    const MatrixView stored = take(file.matrix(type));
    const auto expected = values_in<float>(as_text(take(file.matrix(type + ".expected")).bytes));
    EXPECT_EQ(stored.format.name(), type);
    EXPECT_TRUE(stored.format == take(Format::from_name(type)));
    EXPECT_EQ(first_difference(reference_values(stored), expected), -1) << type;
  }
}

TEST(GridFormats, KeepToTheirStatedValuesAndGroups) {
  for (const NamedFormat& named : named_formats()) {
    if (!named.format.decoder()) continue;
    const GridFormat& grid = *find_grid_format(*named.format.decoder());
    const StoredMatrix matrix = random_matrix(named.format, 1, 256, 1);
    const std::vector<float> expected = reference_values(matrix.view());
    std::int8_t codes[256];
    std::uint8_t sub_scales[16];
    const float d = f16_to_float(grid.unpack(matrix.bytes.data(), codes, sub_scales)) * grid.unit;
    for (std::size_t i = 0; i < 256; ++i) {
      ASSERT_LT(static_cast<std::size_t>(codes[i]), grid.values.size()) << named.name;
      const std::size_t group = (i - i % grid.group_elements) / 16;
      ASSERT_EQ(grid.values[codes[i]] * d * sub_scales[group], expected[i]) << named.name;
    }
  }
}

TEST(RandomLayouts, AreValidAndDecodeToFiniteValues) {
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const BlockLayout layout = random_layout(seed);
    ASSERT_TRUE(succeeds(validate(layout))) << seed;
    const std::vector<float> values =
        reference_values(random_matrix(layout, 1, layout.elements, seed).view());
    ASSERT_TRUE(std::all_of(values.begin(), values.end(), detail::is_finite)) << seed;
  }
}

}  // namespace
}  // namespace llmcore::test
