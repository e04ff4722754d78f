#include "cpu/stored_weights.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "each_isa.hpp"
#include "fenced_bytes.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"
#include "unusual_layouts.hpp"

namespace llmcore::test {
namespace {

constexpr Precision precisions[] = {Precision::exact, Precision::high, Precision::fast};

double tolerance(Precision precision) {
  return precision == Precision::exact ? 1e-5 : precision == Precision::high ? 1e-3 : 1e-2;
}

/// Aligned memory in which every float is NaN, so that reading what was never written shows.
class Poisoned {
 public:
  explicit Poisoned(std::size_t bytes) : lines_(divide_up(bytes, sizeof(Line)) + 1) {
    std::memset(lines_.data(), 0xFF, lines_.size() * sizeof(Line));
  }

  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data()); }

 private:
  struct alignas(cpu::scratch_alignment) Line {
    std::byte bytes[cpu::scratch_alignment];
  };
  std::vector<Line> lines_;
};

/// Runs `job`, of which the precision and the ranges are set, with the vectors in `inputs`.
std::vector<float> multiply(const cpu::Weights& weights, cpu::ProductJob job, std::span<const float> inputs) {
  const cpu::Footprint footprint = weights.footprint(job.precision, job.columns);
  job.vectors = inputs.size() / job.columns;
  Poisoned rounded(job.vectors * footprint.input_bytes);
  Poisoned scratch(footprint.scratch_bytes);
  for (std::size_t v = 0; v < job.vectors; ++v) {
    weights.round_input(job.precision, &inputs[v * job.columns], job.columns,
                        rounded.data() + v * footprint.input_bytes);
  }
  std::vector<float> sums(job.vectors * job.rows, std::numeric_limits<float>::quiet_NaN());
  job.inputs = rounded.data();
  job.input_stride = footprint.input_bytes;
  job.sums = sums.data();
  job.sums_stride = job.rows;
  job.scratch = scratch.data();
  weights.multiply(job);
  return sums;
}

cpu::ProductJob whole(const StoredMatrix& matrix, Precision precision) {
  return {.precision = precision, .rows = matrix.rows, .columns = matrix.columns};
}

/// The RMS error of the sums, relative to the RMS that sums of their terms with random signs would have.
double relative_error(std::span<const float> sums, std::span<const float> weights, std::size_t row_length,
                      const cpu::ProductJob& job, std::span<const float> inputs) {
  double errors = 0, terms = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const float* row = &weights[(job.first_row + i % job.rows) * row_length + job.first_column];
    const float* input = &inputs[i / job.rows * job.columns];
    double expected = 0;
    for (std::size_t column = 0; column < job.columns; ++column) {
      const double term = double{row[column]} * input[column];
      expected += term;
      terms += term * term;
    }
    errors += (sums[i] - expected) * (sums[i] - expected);
  }
  return errors == 0 ? 0 : std::sqrt(errors / terms);
}

std::vector<Format> formats_in_place() {
  std::vector<Format> formats;
  for (const NamedFormat& named : named_formats()) {
    if (!named.format.row_scaled()) formats.push_back(named.format);
  }
  return formats;
}

class StoredWeights : public EachIsa {
 protected:
  /// In each precision the product is accurate, and a vector has the same bits alone as in the batch.
  static void check_products(const StoredMatrix& matrix, cpu::ProductJob job, std::size_t vectors) {
    const FencedBytes fenced(matrix.bytes, FencedBytes::Fence::after);
    const auto weights =
        cpu::borrow_stored({matrix.format, matrix.rows, matrix.columns, fenced.bytes()}, isa());
    const std::vector<float> values = reference_values(matrix.view());
    const std::vector<float> inputs = gaussian_values(vectors * job.columns, job.columns);
    for (const Precision precision : precisions) {
      SCOPED_TRACE(testing::Message() << matrix.format.name() << ", " << job.columns << " columns, tolerance "
                                      << tolerance(precision));
      job.precision = precision;
      const std::vector<float> sums = multiply(*weights, job, inputs);
      EXPECT_LE(relative_error(sums, values, matrix.columns, job, inputs), tolerance(precision));
      const std::vector<float> alone = multiply(*weights, job, std::span(inputs).first(job.columns));
      EXPECT_EQ(first_difference(alone, std::span(sums).first(job.rows)), -1);
    }
  }

  static void check_products(const Format& format, std::size_t rows, std::size_t blocks,
                             std::size_t vectors) {
    const StoredMatrix matrix = random_matrix(format, rows, blocks * format.block_elements(), blocks);
    check_products(matrix, whole(matrix, Precision::exact), vectors);
  }
};

INSTANTIATE_TEST_SUITE_P(Isa, StoredWeights, compiled_isas(), isa_name);

TEST_P(StoredWeights, MultiplyEveryNamedFormat) {
  for (const Format& format : formats_in_place()) {
    check_products(format, 13, 1, 8);
    check_products(format, 11, 3, 7);
    check_products(format, 9, 1 + 4400 / format.block_elements(), 4);
  }
}

TEST_P(StoredWeights, MultiplyRandomLayouts) {
  for (std::uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const BlockLayout layout = random_layout(seed);
    check_products(layout, 7, 1 + (seed % 16 == 0 ? 4400 : 200) / layout.elements + seed % 3, 7);
  }
}

TEST_P(StoredWeights, MultiplyLayoutsAtTheLimitsOfTheDescriptor) {
  for (const BlockLayout& layout : unusual_layouts()) {
    const bool small = layout.elements < 100;
    check_products(layout, small ? 9 : 2, small ? 9 : 1, small ? 8 : 2);
  }
}

TEST_P(StoredWeights, MultiplyLongBlocksWithAnOddNumberOfGroups) {
  for (const std::uint32_t groups : {65U, 129U, 255U}) {
    const std::uint32_t elements = 16 * groups;
    const BlockLayout layout{.elements = elements,
                             .block_bytes = 2 + groups + elements / 2,
                             .element = packed_code(4, 16 + 8 * groups, elements, 8),
                             .scale = detail::f16_at(0),
                             .sub = SubBlocks{groups, detail::int8_code(16, groups)}};
    check_products(layout, 6, 5, 4);
  }
}

TEST_P(StoredWeights, MultiplyARangeOfRowsAndAChunkOfColumns) {
  for (const Format& format : formats_in_place()) {
    const std::size_t block = format.block_elements();
    const cpu::ProductJob job{.first_row = 2, .rows = 10, .first_column = block, .columns = 3 * block};
    check_products(random_matrix(format, 13, 5 * block, 1), job, 8);
  }
}

TEST_P(StoredWeights, GiveARowTheSameBitsInAnyJob) {
  for (const Format& format : formats_in_place()) {
    const StoredMatrix matrix = random_matrix(format, 7, 768, 1);
    const auto weights = cpu::borrow_stored(matrix.view(), isa());
    const std::vector<float> input = gaussian_values(matrix.columns, 2);
    for (const Precision precision : precisions) {
      const std::vector<float> all = multiply(*weights, whole(matrix, precision), input);
      for (std::size_t row = 0; row < matrix.rows; ++row) {
        const cpu::ProductJob job{
            .precision = precision, .first_row = row, .rows = 1, .columns = matrix.columns};
        EXPECT_EQ(multiply(*weights, job, input)[0], all[row]) << format.name();
      }
    }
  }
}

TEST_P(StoredWeights, HandleEveryTailOfARow) {
  for (const std::size_t columns : {1, 7, 15, 17, 63, 129, 511, 513, 1025})
    check_products(numbers::f16, 6, columns, 4);
  for (std::size_t blocks = 1; blocks <= 20; ++blocks) check_products(layouts::q4_1, 9, blocks, 7);
}

TEST_P(StoredWeights, DoNotOverflowWithEveryValueAtItsLimit) {
  for (const Format& format : formats_in_place()) {
    if (!format.layout()) continue;
    for (const std::byte fill : {std::byte{0x80}, std::byte{0x7F}, std::byte{0xFF}, std::byte{0}}) {
      StoredMatrix matrix = random_matrix(format, 1, format.block_elements(), 1);
      std::fill(matrix.bytes.begin(), matrix.bytes.end(), fill);
      Random random(1);
      tame_block(*format.layout(), matrix.bytes.data(), random);
      const std::vector<float> values = reference_values(matrix.view());
      double sum = 0, magnitude = 0;
      for (const float value : values) sum += value, magnitude += std::abs(value);

      const auto weights = cpu::borrow_stored(matrix.view(), isa());
      for (const Precision precision : precisions) {
        for (const float input : {3.0F, -3.0F}) {
          const auto sums = multiply(*weights, whole(matrix, precision), std::vector(matrix.columns, input));
          EXPECT_NEAR(sums[0], input * sum, 1e-4 * magnitude + 1e-6) << format.name();
        }
      }
    }
  }
}

TEST_P(StoredWeights, NeverTurnNonFiniteInputsIntoNumbers) {
  for (const Format& format : formats_in_place()) {
    const StoredMatrix matrix = random_matrix(format, 5, 512, 1);
    const auto weights = cpu::borrow_stored(matrix.view(), isa());
    for (const Precision precision : precisions) {
      std::vector<float> inputs = gaussian_values(3 * matrix.columns, 2);
      inputs[37] = std::numeric_limits<float>::quiet_NaN();
      inputs[3 * matrix.columns - 1] = -std::numeric_limits<float>::infinity();
      const std::vector<float> sums = multiply(*weights, whole(matrix, precision), inputs);
      for (std::size_t i = 0; i < sums.size(); ++i) {
        EXPECT_EQ(std::isfinite(sums[i]), i / matrix.rows == 1) << format.name();
      }
    }
  }
}

TEST_P(StoredWeights, TakeInputsOfAnyMagnitude) {
  const StoredMatrix matrix = random_matrix(layouts::q4_K, 32, 512, 1);
  const auto weights = cpu::borrow_stored(matrix.view(), isa());
  const std::vector<float> values = reference_values(matrix.view());
  for (const Precision precision : precisions) {
    for (const float deviation : {0.0F, 1e-35F, 1e-30F, 1e30F}) {
      const std::vector<float> input = gaussian_values(matrix.columns, 2, deviation);
      const cpu::ProductJob job = whole(matrix, precision);
      EXPECT_LE(relative_error(multiply(*weights, job, input), values, matrix.columns, job, input),
                tolerance(precision));
    }
  }
}

}  // namespace
}  // namespace llmcore::test
