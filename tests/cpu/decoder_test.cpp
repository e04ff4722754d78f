#include "cpu/decode/decoder.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "each_isa.hpp"
#include "fenced_bytes.hpp"
#include "llmcore/io/gguf.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"
#include "unusual_layouts.hpp"

namespace llmcore::test {
namespace {

using cpu::Stores;
using Fence = FencedBytes::Fence;

class SimdDecoder : public EachIsa {
 protected:
  /// Also checks that the floats around the output stay as they were. `shift` moves it off its alignment.
  static std::vector<float> decoded(const MatrixView& view, std::size_t first_row, std::size_t rows,
                                    Stores stores = Stores::cached, std::size_t shift = 0) {
    constexpr std::size_t margin = 32;
    constexpr float untouched = -12345.0F;
    const std::size_t count = rows * view.columns;
    std::vector<float> buffer(margin + shift + count + margin, untouched);
    float* values = buffer.data() + margin + shift;
    cpu::Decoder(view.format, isa()).decode(view, first_row, rows, values, stores);
    EXPECT_EQ(std::count(values - margin, values, untouched), std::ptrdiff_t{margin});
    EXPECT_EQ(std::count(values + count, values + count + margin, untouched), std::ptrdiff_t{margin});
    return {values, values + count};
  }

  static std::vector<float> decoded(const MatrixView& view) { return decoded(view, 0, view.rows); }

  /// Decodes random bits that end at an unreadable page, and again that start at one.
  static void expect_walker_bits(const Format& format, std::size_t rows, std::size_t columns,
                                 std::uint64_t seed) {
    const StoredMatrix matrix = random_bits_matrix(format, rows, columns, seed);
    ASSERT_TRUE(succeeds(validate(matrix.view())));
    const std::vector<float> expected = reference_values(matrix.view());
    for (const Fence fence : {Fence::after, Fence::before}) {
      const FencedBytes fenced(matrix.bytes, fence);
      const Stores stores = fence == Fence::after ? Stores::cached : Stores::streamed;
      const auto values = decoded({format, rows, columns, fenced.bytes()}, 0, rows, stores, seed % 3 * 2);
      ASSERT_EQ(first_difference(values, expected), -1)
          << format.name() << ", " << rows << "x" << columns << ", seed " << seed;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Isa, SimdDecoder, compiled_isas(), isa_name);

TEST_P(SimdDecoder, GivesTheGoldenBitsOfEveryGgmlType) {
  const GgufFile file = take(GgufFile::open(fixture_path("quant/blocks.gguf")));
  for (const std::string& type : take(file.get<std::vector<std::string>>("golden.types"))) {
    const auto expected = values_in<float>(as_text(take(file.matrix(type + ".expected")).bytes));
    EXPECT_EQ(first_difference(decoded(take(file.matrix(type))), expected), -1) << type;
  }
}

TEST_P(SimdDecoder, MatchesTheWalkerOnNamedFormats) {
  std::uint64_t seed = 0;
  for (const NamedFormat& named : named_formats()) {
    const std::size_t block = named.format.block_elements();
    for (const std::size_t blocks : {std::size_t{1}, std::size_t{2}, std::size_t{7}, 4500 / block}) {
      expect_walker_bits(named.format, 3, blocks * block, ++seed);
    }
  }
}

TEST_P(SimdDecoder, MatchesTheWalkerOnRandomLayouts) {
  for (std::uint64_t seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    const BlockLayout layout = random_layout(seed);
    const std::size_t blocks = seed % 8 == 0 ? 1 + 5000 / layout.elements : 1 + seed % 5;
    expect_walker_bits(layout, 1 + seed % 2, blocks * layout.elements, seed);
  }
}

TEST_P(SimdDecoder, MatchesTheWalkerAtTheLimitsOfTheDescriptor) {
  std::uint64_t seed = 0;
  for (const BlockLayout& layout : unusual_layouts()) {
    expect_walker_bits(layout, 1, layout.elements, ++seed);
    if (layout.elements < 100) expect_walker_bits(layout, 3, std::size_t{201} * layout.elements, ++seed);
  }
}

TEST_P(SimdDecoder, ConvertsEveryNumberOfUpToSixteenBits) {
  std::vector<std::uint16_t> patterns(65536);
  std::iota(patterns.begin(), patterns.end(), std::uint16_t{0});
  const auto bytes = std::as_bytes(std::span(patterns));
  for (const NumberLayout& number :
       {numbers::f16, numbers::bf16, numbers::e4m3, numbers::e8m0, numbers::signed_integer(8),
        numbers::unsigned_integer(8), numbers::signed_integer(16), numbers::unsigned_integer(16)}) {
    const MatrixView view{number, 1, bytes.size() / number.bytes(), bytes};
    EXPECT_EQ(first_difference(decoded(view), reference_values(view)), -1) << view.format.name();
  }
}

TEST_P(SimdDecoder, StreamsToAnOutputOfAnyAlignment) {
  for (const Format& format :
       {Format(layouts::q4_0), Format(layouts::q2_K), Format(layouts::q8_K), Format(numbers::f16)}) {
    const StoredMatrix matrix = random_bits_matrix(format, 3, 2304, 1);
    const std::vector<float> expected = reference_values(matrix.view());
    for (std::size_t shift = 0; shift < 16; ++shift) {
      EXPECT_EQ(first_difference(decoded(matrix.view(), 0, 3, Stores::streamed, shift), expected), -1)
          << shift;
    }
  }
}

TEST_P(SimdDecoder, DecodesARangeOfRows) {
  for (const NamedFormat& named : named_formats()) {
    const StoredMatrix matrix = random_bits_matrix(named.format, 5, 3 * named.format.block_elements(), 1);
    const std::vector<float> all = reference_values(matrix.view());
    const auto expected = std::span(all).subspan(matrix.columns, 3 * matrix.columns);
    EXPECT_EQ(first_difference(decoded(matrix.view(), 1, 3), expected), -1) << named.name;
    EXPECT_TRUE(decoded(matrix.view(), 5, 0).empty());
    EXPECT_TRUE(decoded(random_bits_matrix(named.format, 2, 0, 1).view()).empty());
  }
}

// Faults that other projects' decoders have had. The expected values are worked out from the formats.

void put_f16(std::vector<std::byte>& bytes, std::size_t offset, float value) {
  const std::uint16_t bits = float_to_f16(value);
  std::memcpy(&bytes[offset], &bits, sizeof bits);
}

TEST_P(SimdDecoder, ReadsQ41CodesAfterTheMinimum) {
  std::vector<std::byte> block(20, std::byte{0x21});
  put_f16(block, 0, 0.5F);
  put_f16(block, 2, 3);
  const std::vector<float> values = decoded({layouts::q4_1, 1, 32, block});
  for (std::size_t i = 0; i < 32; ++i) EXPECT_EQ(values[i], i < 16 ? 3.5F : 4.0F) << i;
}

TEST_P(SimdDecoder, PairsEachQ2KScaleWithItsOwnSixteenValues) {
  std::vector<std::byte> block(84, std::byte{0x55});
  for (std::size_t group = 0; group < 16; ++group)
    block[group] = static_cast<std::byte>((15 - group) << 4 | group);
  put_f16(block, 80, 100);
  put_f16(block, 82, 1);
  const std::vector<float> values = decoded({layouts::q2_K, 1, 256, block});
  for (int i = 0; i < 256; ++i) {
    const int group = i / 16;
    EXPECT_EQ(values[i], static_cast<float>(100 * group - (15 - group))) << i;
  }
}

TEST_P(SimdDecoder, WritesEachQ6KBlockToItsOwnPlace) {
  std::vector<std::byte> row(420);
  for (std::size_t block = 0; block < 2; ++block) {
    std::fill_n(&row[210 * block + 192], 16, std::byte{1});
    put_f16(row, 210 * block + 208, block == 0 ? 1 : 2);
  }
  const std::vector<float> values = decoded({layouts::q6_K, 1, 512, row});
  for (std::size_t i = 0; i < 512; ++i) EXPECT_EQ(values[i], i < 256 ? -32 : -64) << i;
}

TEST_P(SimdDecoder, StepsThirtySixBytesBetweenQ81Blocks) {
  std::vector<std::byte> row(std::size_t{8} * 36, std::byte{3});
  for (std::size_t block = 0; block < 8; ++block) put_f16(row, 36 * block, static_cast<float>(block));
  const FencedBytes last_in_file(row, Fence::after);
  const std::vector<float> values = decoded({layouts::q8_1, 1, 256, last_in_file.bytes()});
  for (int i = 0; i < 256; ++i) EXPECT_EQ(static_cast<int>(values[i]), i / 32 * 3) << i;
}

TEST_P(SimdDecoder, ReadsASubnormalNvfp4Scale) {
  std::vector<std::byte> block(36, std::byte{0x11});
  std::fill_n(block.begin(), 4, std::byte{0x01});
  EXPECT_EQ(decoded({layouts::nvfp4, 1, 64, block}), std::vector<float>(64, 0x1p-10F));
}

TEST_P(SimdDecoder, FindsTheColumnScalesAfterAnOddNumberOfRows) {
  constexpr std::size_t rows = 17, columns = 37;
  std::vector<std::byte> bytes(rows * columns + 2 * rows + 2 * columns, std::byte{0xFF});
  for (std::size_t i = 0; i < rows + columns; ++i)
    put_f16(bytes, rows * columns + 2 * i, static_cast<float>(i));
  const std::vector<float> values = decoded({layouts::q8_2f, rows, columns, bytes});
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < columns; ++column) {
      EXPECT_EQ(values[row * columns + column], -static_cast<float>(row * (rows + column)));
    }
  }
}

}  // namespace
}  // namespace llmcore::test
