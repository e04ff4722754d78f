// Decoding, gathering and copying rows.

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "backend/fixture.hpp"

namespace llmcore::test {
namespace {

Floats rows_of(const Floats& values, std::size_t width, const Ids& rows) {
  Floats picked;
  for (const std::size_t row : rows) {
    if (row < values.size() / width) {
      picked.insert(picked.end(), &values[row * width], &values[row * width] + width);
    } else {
      picked.insert(picked.end(), width, std::numeric_limits<float>::quiet_NaN());
    }
  }
  return picked;
}

TEST_P(OnEveryBackend, EveryFormatDecodesToTheReferenceBits) {
  for (const NamedFormat& named : named_formats()) {
    const StoredMatrix stored = random_matrix(named.format, 19, 512, 1);
    const Floats expected = reference_values(stored.view());
    Floats values(expected.size());
    take(backend_.decode(matrix(stored), values));
    EXPECT_TRUE(same_bits(values, expected)) << named.name << " prepared";
    values.assign(5 * 512, 0);
    take(backend_.decode(stored.view(), values, {13, 18}));
    EXPECT_TRUE(same_bits(values, std::span(expected).subspan(13 * 512, 5 * 512)))
        << named.name << " in place";
  }
}

TEST_P(OnEveryBackend, DecodingTakesARangeAndAStride) {
  for (const Format& format : {Format(layouts::q8_2f), Format(layouts::q8_row_f32), Format(numbers::bf16)}) {
    const StoredMatrix stored = random_matrix(format, 71, 301, 1);
    const Floats expected = reference_values(stored.view());
    for (const Placement placement : placements) {
      const Spaced output = spaced(Floats(68 * 301), 301);
      run(compute::Decode{matrix(stored, placement), {3, 71}, output.view});
      EXPECT_TRUE(same_bits(read(output), std::span(expected).subspan(3 * 301))) << format.name();
    }
  }
}

TEST_P(OnEveryBackend, GatherDecodesTheRowsAskedForAndNaNForOthers) {
  const Ids wanted = {70, 0, 33, -1, 33, 71, INT32_MAX, INT32_MIN, 16};
  for (const Format& format : {Format(layouts::q8_2f), Format(layouts::q4_0), Format(numbers::f16)}) {
    const StoredMatrix stored = random_matrix(format, 71, 96, 1);
    for (const Placement placement : placements) {
      const Spaced output = spaced(Floats(wanted.size() * 96), 96);
      CommandList list = take(backend_.make_command_list());
      take(list.gather(matrix(stored, placement), ids(wanted), wanted.size(), output.view));
      take(list.run());
      EXPECT_TRUE(same_bits(read(output), rows_of(reference_values(stored.view()), 96, wanted)))
          << format.name();
    }
  }
}

TEST_P(OnEveryBackend, GatherCanAddToItsOutput) {
  const StoredMatrix stored = random_matrix(layouts::q8_row_f32, 20, 43, 1);
  const Ids wanted = {19, 4, 4};
  const Floats start = gaussian_values(3 * 43, 2);
  const Spaced output = spaced(start, 43);
  run(compute::Gather{matrix(stored), ids(wanted), 3, output.view, true});
  ExpectedValues expected;
  for (const float value : rows_of(reference_values(stored.view()), 43, wanted))
    expected.push_back({value, 2e-6});
  EXPECT_TRUE(matches(read(output), plus(expected, start)));
}

TEST_P(OnEveryBackend, RowsAreCopiedFromAndToAnySlots) {
  const Floats source = gaussian_values(4 * 21, 1);
  const Buffer<float> input = spaced(source, 21).view;
  const auto copied = [&](const Buffer<std::int32_t>& from, const Buffer<std::int32_t>& to) {
    const Spaced output = spaced(rows_of(source, 21, {0, 0, 0, 0}), 21);
    run(CopyRows{.input = input,
                 .output = output.view,
                 .count = 3,
                 .width = 21,
                 .from = from,
                 .input_count = 4,
                 .to = to,
                 .output_count = 4});
    return read(output);
  };
  EXPECT_TRUE(same_bits(copied({}, {}), rows_of(source, 21, {0, 1, 2, 0})));
  EXPECT_TRUE(same_bits(copied(ids({3, 3, 1}), {}), rows_of(source, 21, {3, 3, 1, 0})));
  EXPECT_TRUE(same_bits(copied({}, ids({2, 3, 0})), rows_of(source, 21, {2, 0, 0, 1})));
  EXPECT_TRUE(same_bits(copied(ids({1, 2, 3}), ids({3, 1, 2})), rows_of(source, 21, {0, 2, 3, 1})));
}

TEST_P(OnEveryBackend, ACopyKeepsEveryBitAndStaysWithinItsRows) {
  // As pairs of F16 may be: a signalling NaN and a subnormal.
  const Floats source = {std::bit_cast<float>(0x7F800001), std::bit_cast<float>(1), 3, 4, 5, 6};
  const Spaced output = spaced(Floats(10, 9), 2);
  run(CopyRows{buffer(source), output.view, 6, 2, ids({0, 2, -1, 1, 1, 1}), 2,
               ids({1, 0, 3, 4, -1, INT32_MAX}), 4});
  const Floats copied = read(output);
  EXPECT_EQ(std::memcmp(&copied[2], source.data(), 8), 0);
  EXPECT_TRUE(same_bits(copied, rows_of({source[0], source[1], 9, 9}, 2, {-1, 0, 1, -1, 1})));
}

}  // namespace
}  // namespace llmcore::test
