#include "llmcore/quant/encode.hpp"

#include <gtest/gtest.h>

#include <cfloat>
#include <numeric>

#include "encode/block_encoder.hpp"
#include "encode/round_trip.hpp"
#include "llmcore/io/safetensors.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

TEST(Encode, LosesNoMoreThanGgmlOnGaussianWeights) {
  // The errors of ggml's own quantizers, from `bench/compare encode`.
  const std::pair<const char*, double> ggml_errors[] = {
      {"q4_0", 0.086},   {"q4_1", 0.078},   {"q5_0", 0.043},  {"q5_1", 0.038},  {"q8_0", 0.0054},
      {"q8_1", 0.0054},  {"q1_0", 0.60},    {"q2_0", 0.72},   {"q2_K", 0.30},   {"q3_K", 0.15},
      {"q4_K", 0.071},   {"q5_K", 0.036},   {"q6_K", 0.018},  {"q8_K", 0.0070}, {"tq2_0", 0.81},
      {"iq4_nl", 0.076}, {"iq4_xs", 0.077}, {"mxfp4", 0.115}, {"nvfp4", 0.095}};
  const std::vector<float> values = gaussian_values(16 * 1024, 1);
  for (const auto& [name, error] : ggml_errors) {
    EXPECT_LT(error_of(take(Format::from_name(name)), 1024, values), 1.03 * error) << name;
  }
}

TEST(Encode, RowScaledFormatsReproduceTheGoldenData) {
  const SafetensorsFile file = take(SafetensorsFile::open(fixture_path("quant/q8_2f.safetensors")));
  for (const std::string name :
       {"q8_2f.random", "q8_2f.edge", "q8_2f.odd", "q8_2f.encoded", "q8_2f.tall", "q8_row"}) {
    const MatrixView expected = take(file.matrix(name + ".expected"));
    const MatrixView stored{take(Format::from_name(name.substr(0, name.find('.')))), expected.rows,
                            expected.columns, take(file.matrix(name)).bytes};
    EXPECT_EQ(first_difference(reference_values(stored), values_in<float>(as_text(expected.bytes))), -1)
        << name;
    if (name != "q8_2f.encoded" && name != "q8_2f.tall") continue;
    const auto source = values_in<float>(as_text(take(file.matrix(name + ".source")).bytes));
    EXPECT_TRUE(as_text(take(encoded(stored.format, stored.columns, source)).bytes) == as_text(stored.bytes))
        << name;
  }
}

TEST(Encode, UsesSubnormalRowScalesExceptInQ8_2f) {
  const std::vector<float> values = gaussian_values(2048, 7, 3e-5F);
  // A step of 1 / 127 of a peak near 3.2 deviations leaves 0.0073.
  EXPECT_LT(error_of(layouts::q8_row, 512, values), 0.0085);
  const std::vector<std::byte> bytes = take(encoded(layouts::q8_2f, 512, values)).bytes;
  EXPECT_EQ(read_number(numbers::f16, &bytes[bytes.size() - 2]), 0x1p-14F);
}

TEST(Encode, HandlesZerosConstantsAndOneSidedValues) {
  std::vector<float> above(512);
  std::vector<float> below(512);
  for (std::size_t i = 0; i < above.size(); ++i)
    below[i] = -(above[i] = 1 + static_cast<float>(i * 37 % 101) / 500);
  for (const Format& format : encodable_formats()) {
    EXPECT_EQ(error_of(format, 256, std::vector<float>(512)), 0) << format.name();
    for (const auto& values : {std::vector(512, 0.75F), std::vector(512, -0.75F), above, below}) {
      EXPECT_LT(error_of(format, 256, values), 0.15) << format.name() << ' ' << values[0];
    }
  }
}

TEST(Encode, KeepsItsQualityOverTheRangeOfTheScale) {
  const auto error_at = [](const Format& format, float deviation) {
    return error_of(format, 1024, gaussian_values(2048, 2, deviation));
  };
  for (const Format& format : encodable_formats()) {
    const double usual = error_at(format, 1);
    EXPECT_LT(error_at(format, 0x1p-4F), 1.05 * usual) << format.name();
    EXPECT_LT(error_at(format, 0x1p7F), 1.05 * usual) << format.name();
    EXPECT_LE(error_at(format, 0x1p-20F), 1) << format.name();
    EXPECT_LE(error_at(format, 0x1p-140F), 1) << format.name();
  }
  for (const Format format : {layouts::q8_K, layouts::mxfp4}) {
    EXPECT_NEAR(error_at(format, 0x1p100F), error_at(format, 1), 1e-6);
    EXPECT_NEAR(error_at(format, 0x1p-100F), error_at(format, 1), 1e-6);
  }
}

TEST(Encode, KeepsALargeValueWhoseGroupScaleIsBelowTheLeastOfTheField) {
  // Q6_K's least step is 2^-24. Spreading this value over all 32 levels would take a quarter of that.
  std::vector<float> values(256);
  values[0] = 0x1p-21F;
  EXPECT_EQ(error_of(layouts::q6_K, 256, values), 0);
}

/// Plain rounding between the ends of each group leaves about 1.3 / 2^bits of Gaussian values.
TEST(Encode, UsesTheBitsOfRandomLayouts) {
  int judged = 0;
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    const BlockLayout layout = random_layout(seed);
    const std::vector<float> values =
        gaussian_values(layout.elements * (1 + 256 / layout.elements), seed, 0.25F);
    const double error = error_of(layout, layout.elements, values);
    ASSERT_TRUE(std::isfinite(error)) << seed;

    const auto fine = [](const std::optional<Field>& field) { return field && field->number.bits() >= 16; };
    const auto plain = [](const Code& code) { return code.bias == 0 && code.number.bits() >= 5; };
    const int levels = 1 << layout.element.number.bits();
    const bool centred =
        layout.multiplier == 1 && layout.element.bias == (layout.element.number.is_signed() ? 0 : levels / 2);
    if (!layout.codebook.empty() || !fine(layout.scale) || !(layout.min ? fine(layout.min) : centred))
      continue;
    if (layout.sub &&
        (!plain(layout.sub->scale) || layout.min || layout.sub->scale.number.mantissa_bits == 0))
      continue;
    EXPECT_LT(error, 2.0 / levels) << seed;
    ++judged;
  }
  EXPECT_GT(judged, 60);
}

TEST(Encode, MakesUpForALargeBiasOrACoarseMinimum) {
  const std::vector<float> values = gaussian_values(4096, 8, 0.25F);
  BlockLayout biased = layouts::q4_1;
  biased.element.bias = 200;
  EXPECT_LT(error_of(biased, 256, values), 1.02 * error_of(layouts::q4_1, 256, values));
  // Its offsets are 13 times as large, and have 6 bits.
  biased = layouts::q4_K;
  biased.element.bias = 200;
  EXPECT_LT(error_of(biased, 256, values), 0.15);
  // The offset is positive and up to twice too large, so the scale must be negative.
  BlockLayout power_of_two = layouts::q5_1;
  power_of_two.min->number = numbers::e8m0;
  EXPECT_LT(error_of(power_of_two, 256, values), 1.5 * error_of(layouts::q5_1, 256, values));
}

TEST(Encode, GivesTheSameBytesOnEveryInstructionSet) {
  std::vector<BlockLayout> all{layouts::mxfp8};
  for (const Format& format : encodable_formats()) {
    if (format.layout()) all.push_back(*format.layout());
  }
  for (std::uint64_t seed = 0; seed < 150; ++seed) all.push_back(random_layout(seed));
  constexpr std::size_t blocks = 19;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const BlockLayout& layout = all[index];
    std::vector<float> values = gaussian_values(blocks * layout.elements, index, 0.25F);
    // Blocks that need further attempts lie beside those that do not.
    for (std::size_t i = 0; i < layout.elements; ++i) {
      values[i] = std::abs(values[i]);
      values[5 * layout.elements + i] *= 1e-6F;
    }
    const std::vector<float> importances = random_importances(values.size(), index);
    const auto bytes_on = [&](cpu::Isa isa) {
      std::vector<std::byte> bytes(blocks * layout.block_bytes);
      std::vector<encoding::BlockJob> jobs;
      for (std::size_t i = 0; i < blocks; ++i) {
        jobs.push_back({&values[i * layout.elements], index % 2 ? &importances[i * layout.elements] : nullptr,
                        &bytes[i * layout.block_bytes]});
      }
      encoding::BlockEncoder(layout, isa).search(jobs);
      return bytes;
    };
    const std::vector<std::byte> expected = bytes_on(cpu::Isa::portable);
    for (const cpu::Isa isa : cpu::supported_isas()) EXPECT_TRUE(bytes_on(isa) == expected) << index;
  }
}

TEST(Encode, FillsTheSumsOfActivationFormats) {
  const std::vector<float> values = gaussian_values(256, 3);
  const std::vector<std::byte> small = take(encoded(layouts::q8_1, 256, values)).bytes;
  const auto sum_at = [](const std::vector<std::byte>& bytes, std::size_t first, std::size_t count) {
    const auto codes = values_in<std::int8_t>(as_text(bytes).substr(first, count));
    EXPECT_EQ(std::count(codes.begin(), codes.end(), -128), 0);
    return static_cast<float>(std::accumulate(codes.begin(), codes.end(), 0));
  };
  for (std::size_t block = 0; block < small.size(); block += 36) {
    const float expected = read_number(numbers::f16, &small[block]) * sum_at(small, block + 4, 32);
    EXPECT_NEAR(read_number(numbers::f16, &small[block + 2]), expected, std::abs(expected) * 0x1p-11);
  }
  const std::vector<std::byte> large = take(encoded(layouts::q8_K, 256, values)).bytes;
  for (std::size_t k = 0; k < 16; ++k) {
    EXPECT_EQ(read_number(numbers::signed_integer(16), &large[260 + 2 * k]), sum_at(large, 4 + 16 * k, 16));
  }
}

TEST(Encode, RoundsPlainFloats) {
  const float values[] = {1, -0.0F, 1 + 0x1p-11F, 65519};
  EXPECT_EQ(values_in<std::uint16_t>(as_text(take(encoded(numbers::f16, 4, values)).bytes)),
            (std::vector<std::uint16_t>{0x3C00, 0x8000, 0x3C00, 0x7BFF}));
  EXPECT_EQ(error_of(numbers::f32, 4, values), 0);
}

TEST(Encode, GivesTheSameBytesOnAnyNumberOfThreads) {
  const auto pool = take(make_thread_pool(3));
  const std::vector<float> values = gaussian_values(300 * 256, 4);
  for (const char* name : {"q4_K", "q8_2f", "bf16"}) {
    const Format format = take(Format::from_name(name));
    EXPECT_EQ(take(encoded(format, 256, values, {pool.get()})).bytes,
              take(encoded(format, 256, values)).bytes);
  }
}

TEST(Encode, RefusesValuesThatAreNotFiniteOrTooLarge) {
  std::vector<Format> formats = encodable_formats();
  formats.emplace_back(numbers::f16);
  for (const Format& format : formats) {
    std::vector<float> values = gaussian_values(512, 5);
    for (const float bad : {NAN, -INFINITY}) {
      values[300] = bad;
      EXPECT_TRUE(fails_with(encoded(format, 256, values), ErrorCode::invalid_argument, "row 1, column 44"));
    }
    if (format == layouts::q8_K || format == layouts::mxfp4 || format == layouts::mxfp8 ||
        format == layouts::q8_row_f32)
      continue;
    for (const float bad : {1e12F, -1e12F, FLT_MAX}) {
      values[300] = bad;
      EXPECT_TRUE(fails_with(encoded(format, 256, values), ErrorCode::invalid_argument, "does not fit"))
          << format.name();
    }
  }
  EXPECT_TRUE(
      fails_with(encoded(layouts::q8_1, 32, std::vector(32, 3000.0F)), ErrorCode::invalid_argument, "sum"));
  EXPECT_TRUE(
      fails_with(encoded(layouts::q4_1, 32, std::vector(32, -1e5F)), ErrorCode::invalid_argument, "minimum"));
}

TEST(Encode, NeverWritesAValueThatDecodesAsInfinite) {
  std::vector<float> values = gaussian_values(256, 6, 1e37F);
  values[0] = FLT_MAX;
  for (const Format& format : encodable_formats()) {
    const Result<StoredMatrix> matrix = encoded(format, 256, values);
    EXPECT_TRUE(!matrix || detail::is_finite(reference_values(matrix->view())[0])) << format.name();
  }
}

TEST(Encode, RefusesWrongSizesAndFormatsWithoutAnEncoder) {
  const std::vector<float> values(256);
  std::vector<std::byte> out(18);
  EXPECT_TRUE(
      fails_with(encode(layouts::q4_0, 1, 32, values, out), ErrorCode::invalid_argument, "found 256"));
  EXPECT_TRUE(
      fails_with(encode(layouts::q4_0, 8, 32, values, out), ErrorCode::invalid_argument, "144 bytes"));
  EXPECT_TRUE(
      fails_with(encoded(take(Format::from_name("iq2_s")), 256, values), ErrorCode::unsupported, "iq2_s"));
  EXPECT_TRUE(succeeds(encode(layouts::q4_0, 0, 32, {}, {})));
}

}  // namespace
}  // namespace llmcore::test
