// Products on every instruction set, against a float64 sum of the reference walker's values.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "each_isa.hpp"
#include "fenced_bytes.hpp"
#include "llmcore/backend/backend.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/random_layout.hpp"
#include "support/random_matrix.hpp"
#include "unusual_layouts.hpp"

namespace llmcore::test {
namespace {

constexpr Precision precisions[] = {Precision::exact, Precision::high, Precision::fast};

double bound_of(Precision precision) {
  return precision == Precision::exact ? 1e-5 : precision == Precision::high ? 1e-3 : 1e-2;
}

/// A float64 product, and the size that it would have if its terms had random signs. Errors are measured
/// against that size, since a few sums may well be near zero.
struct Reference {
  std::vector<double> sums;
  double energy = 0;

  Reference(const MatrixView& view, const std::vector<float>& input, Range rows, Range columns) {
    const std::vector<float> weights = reference_values(view);
    for (std::size_t start = 0; start < input.size(); start += columns.size()) {
      for (std::size_t row = rows.begin; row < rows.end; ++row) {
        double sum = 0;
        for (std::size_t i = 0; i < columns.size(); ++i) {
          const double term = double{weights[row * view.columns + columns.begin + i]} * input[start + i];
          sum += term;
          energy += term * term;
        }
        sums.push_back(sum);
      }
    }
  }
  Reference(const MatrixView& view, const std::vector<float>& input)
      : Reference(view, input, {0, view.rows}, {0, view.columns}) {}

  double error_of(const std::vector<float>& output) const {
    double squares = 0;
    for (std::size_t i = 0; i < sums.size(); ++i) squares += std::pow(output.at(i) - sums[i], 2);
    return squares == 0 ? 0 : std::sqrt(squares / energy);
  }
};

/// An odd number of blocks, at least `columns` long.
std::size_t columns_for(const Format& format, std::size_t columns) {
  return ((columns / format.block_elements() + 1) | 1) * format.block_elements();
}

/// One plane of `bits` bits after an F16 scale.
BlockLayout plain_layout(std::uint32_t elements, std::uint32_t bits) {
  return {.elements = elements,
          .block_bytes = 2 + (elements * bits + 7) / 8,
          .element = {.number = numbers::unsigned_integer(bits),
                      .low = {bits, 16, {{{elements, static_cast<std::int32_t>(bits)}}}}},
          .scale = Field{}};
}

class Products : public EachIsa {
 protected:
  void SetUp() override {
    EachIsa::SetUp();
    if (!IsSkipped()) backend_ = open();
  }

  static Backend open(const BackendOptions& options = {}) {
    return take(Backend::open("cpu:" + std::string(name_of(isa())), options));
  }

  std::vector<float> multiply(const Matrix& matrix, std::span<const float> input, Precision precision) const {
    std::vector<float> output(input.size() / matrix.columns() * matrix.rows());
    take(backend_.matmul(matrix, input, output, precision));
    return output;
  }

  std::vector<float> multiply_part(const Matrix& matrix, const std::vector<float>& input, Precision precision,
                                   Range rows, Range columns) const {
    const std::size_t count = input.size() / columns.size();
    std::vector<float> output(count * rows.size());
    const Product product{.matrix = matrix,
                          .input = take(backend_.allocate(input.size())),
                          .output = take(backend_.allocate(output.size())),
                          .count = count,
                          .rows = rows,
                          .columns = columns,
                          .precision = precision};
    CommandList list = take(backend_.make_command_list());
    take(list.upload(input, product.input));
    take(list.multiply(product));
    take(list.download(product.output, output));
    take(list.run());
    return output;
  }

  /// Checks the error of a batch, that each vector alone and the matrix in place give the same bits, and that
  /// nothing is read beside the matrix or after the input.
  void check_products(const StoredMatrix& stored, std::size_t vectors, std::uint64_t seed) const {
    const FencedBytes fenced(stored.bytes,
                             seed % 4 == 3 ? FencedBytes::Fence::before : FencedBytes::Fence::after);
    const MatrixView view{stored.format, stored.rows, stored.columns, fenced.bytes()};
    const Matrix matrices[] = {take(backend_.prepare(view)), take(backend_.in_place(view))};
    const std::vector<float> values = gaussian_values(vectors * stored.columns, seed);
    const FencedBytes fenced_input(std::as_bytes(std::span(values)), FencedBytes::Fence::after);
    const std::span input(reinterpret_cast<const float*>(fenced_input.bytes().data()), values.size());
    const Reference reference(view, values);
    for (const Precision precision : precisions) {
      SCOPED_TRACE(testing::Message() << "precision " << static_cast<int>(precision));
      const std::vector<float> batch = multiply(matrices[0], input, precision);
      EXPECT_LE(reference.error_of(batch), bound_of(precision));
      EXPECT_EQ(first_difference(multiply(matrices[1], input, precision), batch), -1);
      for (const std::size_t v : {std::size_t{0}, vectors / 2, vectors - 1}) {
        const auto alone =
            multiply(matrices[v > 0], input.subspan(v * stored.columns, stored.columns), precision);
        EXPECT_EQ(first_difference(alone, std::span(batch).subspan(v * stored.rows, stored.rows)), -1);
      }
    }
  }

  void check_lossless(const StoredMatrix& stored) const {
    std::vector<float> values(stored.rows * stored.columns);
    take(backend_.decode(take(backend_.prepare(stored.view())), values));
    EXPECT_EQ(first_difference(values, reference_values(stored.view())), -1);
  }

  void check_random_part(const StoredMatrix& stored, std::uint64_t seed) const {
    Random random(seed);
    const auto pick = [&](std::size_t units, std::size_t unit) {
      const std::size_t begin = random.below(units);
      return Range{begin * unit, (begin + 1 + random.below(units - begin)) * unit};
    };
    const std::size_t block = stored.format.block_elements();
    const Range rows = pick(stored.rows, 1);
    const Range columns = pick(stored.columns / block, block);
    check_part(stored, rows, columns, seed);
  }

  void check_part(const StoredMatrix& stored, Range rows, Range columns, std::uint64_t seed) const {
    const Matrix prepared = take(backend_.prepare(stored.view()));
    const Matrix in_place = take(backend_.in_place(stored.view()));
    const std::vector<float> input = gaussian_values(21 * columns.size(), seed);
    const std::vector<float> first(input.begin(),
                                   input.begin() + static_cast<std::ptrdiff_t>(columns.size()));
    const Reference reference(stored.view(), input, rows, columns);
    for (const Precision precision : precisions) {
      const std::vector<float> batch = multiply_part(prepared, input, precision, rows, columns);
      EXPECT_LE(reference.error_of(batch), bound_of(precision));
      EXPECT_EQ(first_difference(multiply_part(in_place, first, precision, rows, columns),
                                 std::span(batch).first(rows.size())),
                -1);
    }
  }

  Backend backend_ = take(Backend::cpu());
};

TEST_P(Products, MultipliesEveryNamedFormat) {
  for (const NamedFormat& named : named_formats()) {
    SCOPED_TRACE(named.name);
    const StoredMatrix stored = random_matrix(named.format, 37, columns_for(named.format, 600), 1);
    check_products(stored, 9, 2);
    check_random_part(stored, 3);
  }
}

TEST_P(Products, KeepsEveryBitOfEveryNamedFormat) {
  for (const NamedFormat& named : named_formats()) {
    SCOPED_TRACE(named.name);
    check_lossless(random_bits_matrix(named.format, 35, columns_for(named.format, 600), 4));
  }
}

TEST_P(Products, ServesRandomLayoutsAndShapes) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const Format format(random_layout(seed));
    Random random(seed);
    const std::size_t rows = 1 + random.below(40);
    const std::size_t columns =
        (1 + random.below(1 + 700 / format.block_elements())) * format.block_elements();
    const StoredMatrix stored = random_matrix(format, rows, columns, seed);
    check_products(stored, 8 + random.below(4), seed);
    check_random_part(stored, seed);
    check_lossless(random_bits_matrix(format, rows, columns, seed));
  }
}

TEST_P(Products, ServesLayoutsAtTheLimitsOfTheDescriptor) {
  for (const BlockLayout& layout : unusual_layouts()) {
    const bool small = layout.elements < 100;
    const StoredMatrix stored =
        random_matrix(layout, small ? 9 : 2, (small ? 9 : 1) * std::size_t{layout.elements}, 1);
    check_products(stored, small ? 8 : 2, 2);
    check_lossless(stored);
  }
}

TEST_P(Products, ServesLongBlocksWithAnOddNumberOfGroups) {
  for (const std::uint32_t groups : {65U, 129U, 255U}) {
    const std::uint32_t elements = 16 * groups;
    const BlockLayout layout{.elements = elements,
                             .block_bytes = 2 + groups + elements / 2,
                             .element = packed_code(4, 16 + 8 * groups, elements, 8),
                             .scale = detail::f16_at(0),
                             .sub = SubBlocks{groups, detail::int8_code(16, groups)}};
    check_products(random_matrix(layout, 6, 5 * std::size_t{elements}, 1), 4, 2);
  }
}

TEST_P(Products, ServesSubBlocksOfAnyLengthAndBiasInLongBlocks) {
  std::uint64_t seed = 0;
  for (const std::uint32_t count : {24, 12, 8, 4, 1}) {
    for (const std::int32_t bias : {-3, 0, 255}) {
      BlockLayout layout = plain_layout(384, 2 + ++seed % 5);
      const auto code_at = [&](std::uint32_t byte) {
        return Code{
            .number = numbers::unsigned_integer(8), .bias = bias, .low = {8, 8 * byte, {{{count, 8}}}}};
      };
      layout.element.bias = 3;
      layout.min = Field{numbers::f16, layout.block_bytes};
      layout.sub = SubBlocks{.count = count, .scale = code_at(layout.block_bytes + 2)};
      if (seed % 2 == 0) layout.sub->min = code_at(layout.block_bytes + 2 + count);
      layout.block_bytes += 2 + 2 * count;
      SCOPED_TRACE(testing::Message() << count << " sub-blocks, bias " << bias);
      const StoredMatrix stored = random_matrix(layout, 18, 3 * std::size_t{384}, seed);
      check_products(stored, 9, seed);
      check_random_part(stored, seed);
    }
  }
}

TEST_P(Products, ServesBitStringsAtAnyOffset) {
  for (const std::uint32_t elements : {32, 40, 96}) {
    for (const std::uint32_t base : {16, 19}) {
      BlockLayout layout = plain_layout(elements, 1);
      layout.element.low.base_bits = base;
      ++layout.block_bytes;
      check_lossless(random_bits_matrix(layout, 9, 7 * std::size_t{elements}, base));
    }
  }
}

TEST_P(Products, ServesACallersOwnDecoder) {
  const BlockDecoder decoder{
      .elements = 48, .block_bytes = 49, .unpack = [](auto* block, auto* codes, auto* scales) {
        std::memcpy(codes, block + 1, 48);
        for (int i = 0; i < 3; ++i) scales[i] = static_cast<float>(static_cast<int>(*block) - i) / 77;
      }};
  const StoredMatrix stored = random_bits_matrix(decoder, 19, 240, 5);
  check_products(stored, 6, 6);
  check_lossless(stored);
}

TEST_P(Products, BatchSizeAndThreadsChangeNoBit) {
  const Backend threaded = open({.executor = take(make_thread_pool(3))});
  for (const char* name : {"q4_0", "q3_K", "q5_1", "q8_0", "iq4_xs", "f16"}) {
    const StoredMatrix stored = random_matrix(take(Format::from_name(name)), 203, 768, 7);
    const Matrix matrix = take(backend_.prepare(stored.view()));
    const Matrix shared = take(threaded.prepare(stored.view()));
    const std::vector<float> input = gaussian_values(70 * stored.columns, 8);
    for (const Precision precision : precisions) {
      const std::vector<float> all = multiply(matrix, input, precision);
      for (const std::size_t count : {1, 3, 4, 13, 70}) {
        std::vector<float> some(count * stored.rows);
        take(threaded.matmul(shared, std::span(input).last(count * stored.columns), some, precision));
        EXPECT_EQ(first_difference(some, std::span(all).last(some.size())), -1) << name << " x " << count;
      }
    }
  }
}

TEST_P(Products, SumsHoldWithEveryValueAtItsLimit) {
  std::vector<BlockLayout> candidates;
  for (std::uint32_t bits = 1; bits <= 8; ++bits) {
    for (const std::uint32_t elements : {16, 32, 2048}) candidates.push_back(plain_layout(elements, bits));
  }
  for (const float top : {31, 32, 127, 128, 255}) {
    candidates.push_back(plain_layout(32, 2));
    candidates.back().codebook = {0, 1, 2, top};
  }
  for (std::uint32_t bits = 2; bits <= 6; ++bits) {
    for (const std::uint32_t count : {16, 8, 1}) {
      // Every sub-scale is the first byte of the scale, which is 255.
      candidates.push_back(plain_layout(256, bits));
      candidates.back().sub = {
          .count = count, .scale = {.number = numbers::unsigned_integer(8), .low = {8, 0, {{{count, 0}}}}}};
    }
  }
  for (const BlockLayout& layout : candidates) {
    StoredMatrix stored = random_bits_matrix(layout, 3, 4096, 0);
    std::fill(stored.bytes.begin(), stored.bytes.end(), std::byte{0xFF});
    for (std::size_t i = 0; i < stored.bytes.size(); i += layout.block_bytes)
      stored.bytes[i + 1] = std::byte{0x3B};
    const Matrix matrix = take(backend_.prepare(stored.view()));
    for (const float value : {1.0F, -1.0F}) {
      const std::vector<float> input(5 * stored.columns, value);
      const double expected = Reference(stored.view(), input).sums[0];
      for (const Precision precision : precisions) {
        for (const float sum : multiply(matrix, input, precision)) {
          ASSERT_NEAR(sum / expected, 1, 1e-5) << layout.element.low.bits << " bits, " << layout.elements;
        }
      }
    }
  }
}

TEST_P(Products, NamedFormatsDoNotOverflowWithEveryCodeAtItsLimit) {
  for (const NamedFormat& named : named_formats()) {
    const Format& format = named.format;
    if (!format.layout() && !format.row_scaled()) continue;
    for (const std::byte fill : {std::byte{0x80}, std::byte{0x7F}, std::byte{0xFF}, std::byte{0}}) {
      StoredMatrix stored = random_matrix(format, 1, format.layout() ? format.block_elements() : 256, 1);
      std::fill_n(stored.bytes.begin(), format.row_bytes(stored.columns), fill);
      Random random(1);
      if (format.layout()) tame_block(*format.layout(), stored.bytes.data(), random);
      double sum = 0, magnitude = 0;
      for (const float value : reference_values(stored.view())) sum += value, magnitude += std::abs(value);
      const Matrix matrix = take(backend_.in_place(stored.view()));
      for (const Precision precision : precisions) {
        // The levels of NF4 are rounded, and here all its errors have one sign.
        const double error = format == layouts::nf4 ? 3 * bound_of(precision) : 1e-4;
        for (const float input : {3.0F, -3.0F}) {
          EXPECT_NEAR(multiply(matrix, std::vector(stored.columns, input), precision)[0], input * sum,
                      error * magnitude + 1e-6)
              << named.name;
        }
      }
    }
  }
}

TEST_P(Products, NonFiniteInputSpoilsItsOwnVectorOnly) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  for (const NamedFormat& named : named_formats()) {
    StoredMatrix stored = random_matrix(named.format, 5, 512, 9);
    // Weights of zero must not hide it.
    std::fill_n(stored.bytes.begin(), named.format.row_bytes(stored.columns), std::byte{0});
    const Matrix matrix = take(backend_.prepare(stored.view()));
    for (const float bad : {infinity, -infinity, std::numeric_limits<float>::quiet_NaN()}) {
      std::vector<float> input = gaussian_values(5 * stored.columns, 10);
      input[stored.columns + 17] = input.back() = bad;
      for (const Precision precision : precisions) {
        const std::vector<float> output = multiply(matrix, input, precision);
        for (std::size_t i = 0; i < output.size(); ++i) {
          ASSERT_EQ(std::isfinite(output[i]), i / stored.rows % 3 != 1) << named.name << " at " << i;
        }
      }
    }
  }
}

TEST_P(Products, ChunksIgnoreNonFiniteWeightsBesideThem) {
  for (const std::uint32_t elements : {5, 16, 48}) {
    const BlockLayout layout = plain_layout(elements, 4);
    StoredMatrix stored = random_matrix(layout, 1, 4 * std::size_t{elements}, 11);
    for (const std::size_t block : {0, 3}) stored.bytes[block * layout.block_bytes + 1] = std::byte{0x7E};
    check_part(stored, {0, 1}, {elements, 3 * std::size_t{elements}}, 12);
  }
  for (const NumberLayout& number : {numbers::f32, numbers::f16, numbers::bf16, numbers::e4m3}) {
    StoredMatrix stored = random_matrix(number, 1, 70, 11);
    for (const std::size_t column : {2, 67})
      std::fill_n(&stored.bytes[column * number.bytes()], number.bytes(), std::byte{0xFF});
    check_part(stored, {0, 1}, {3, 67}, 12);
  }
}

TEST_P(Products, InputsOfAnyMagnitudeKeepTheirPrecision) {
  for (const BlockLayout& layout : {layouts::q4_0, layouts::q4_K, layouts::q8_0}) {
    const StoredMatrix stored = random_matrix(layout, 16, 512, 13);
    const Matrix matrix = take(backend_.prepare(stored.view()));
    for (const float deviation : {0.0F, 1e-33F, 1e-12F, 1e12F, 1e33F}) {
      const std::vector<float> input = gaussian_values(5 * stored.columns, 14, deviation);
      const Reference reference(stored.view(), input);
      for (const Precision precision : precisions) {
        EXPECT_LE(reference.error_of(multiply(matrix, input, precision)), bound_of(precision)) << deviation;
      }
    }
  }
}

TEST_P(Products, TailsOfReportedShapesAreRight) {
  for (const std::size_t rows : {1056, 1057})
    check_products(random_matrix(numbers::f16, rows, 129, 15), 1, 16);
  for (const std::size_t columns : {1, 64, 256, 511, 513}) {
    check_products(random_matrix(numbers::f32, 3, columns, 17), 5, 18);
  }
  for (const std::size_t columns : {1, 67, 259}) {
    for (const std::size_t rows : {1, 19, 257})
      check_products(random_matrix(layouts::q8_row, rows, columns, 1), 300 / rows + 3, rows);
  }
  for (std::size_t blocks = 1; blocks <= 20; ++blocks)
    check_products(random_matrix(layouts::q4_1, 9, 32 * blocks, 1), 7, blocks);
  check_products(random_matrix(layouts::q4_0, 65537, 32, 19), 1, 20);
}

TEST_P(Products, LongRowsStayWithinTheBounds) {
  check_products(random_matrix(layouts::q8_0, 4, std::size_t{1} << 18, 21), 2, 22);
}

TEST_P(Products, PreparedMatricesAreAboutAsLargeAsTheStoredOnes) {
  for (const NamedFormat& named : named_formats()) {
    const Format& format = named.format;
    if (format.number() && format.block_bytes() > 1 && format.number()->is_integer())
      continue;  // Held as F32.
    const StoredMatrix stored = random_bits_matrix(format, 64, 1024, 23);
    const std::size_t percent = format.decoder() ? 160 : 104;
    EXPECT_LE(take(backend_.prepare(stored.view())).owned_bytes(), stored.bytes.size() * percent / 100)
        << named.name;
    EXPECT_EQ(take(backend_.in_place(stored.view())).owned_bytes(), format == layouts::q8_2f ? 4096U : 0U)
        << named.name;
  }
}

TEST_P(Products, PreparesEmptyMatrices) {
  for (const Format& format : {Format(layouts::q4_K), Format(numbers::f16)}) {
    EXPECT_EQ(take(backend_.prepare({format, 0, 256, {}})).owned_bytes(), 0U);
    EXPECT_EQ(take(backend_.prepare({format, 7, 0, {}})).owned_bytes(), 0U);
  }
}

INSTANTIATE_TEST_SUITE_P(Isa, Products, compiled_isas(), isa_name);

}  // namespace
}  // namespace llmcore::test
