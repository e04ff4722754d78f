// Products on the host's memory and threads.

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "io/system/aligned_bytes.hpp"
#include "llmcore/backend/backend.hpp"
#include "llmcore/compute/split_product.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

using Floats = std::vector<float>;
using testing::HasSubstr;

class OnTheHost : public testing::Test {
 protected:
  Matrix prepared(const Format& format, std::size_t rows, std::uint64_t seed = 1) const {
    return take(backend_.prepare(random_matrix(format, rows, columns, seed).view()));
  }

  Floats matmul(const Matrix& matrix, std::span<const float> input) const {
    Floats output(input.size() / columns * matrix.rows());
    take(backend_.matmul(matrix, input, output, Precision::fast));
    return output;
  }

  static Product product(const Matrix& matrix, const Floats& input, Floats& output) {
    return {.matrix = matrix,
            .input = Buffer<float>::borrow_read_only(input),
            .output = Buffer<float>::borrow(output),
            .count = input.size() / columns,
            .precision = Precision::fast};
  }

  /// With a scratch that is misaligned and full of NaN.
  static void run_on_threads(const SplitProduct& split, std::size_t parts) {
    std::vector<std::byte> memory(split.scratch_bytes(parts) + 1, std::byte{0xFF});
    const std::span scratch = std::span(memory).subspan(1);
    // Not a std::barrier, which can miss its wake-up in MinGW's libstdc++ 12.
    std::atomic<std::size_t> arrived = 0;
    std::vector<std::thread> threads;
    for (std::size_t part = 0; part < parts; ++part) {
      threads.emplace_back([&, part] {
        EXPECT_TRUE(split.quantize(part, parts, scratch));
        for (++arrived; arrived < parts;) std::this_thread::yield();
        EXPECT_TRUE(split.multiply(part, parts, scratch));
      });
    }
    for (std::thread& thread : threads) thread.join();
  }

  static constexpr std::size_t columns = 512;
  Backend backend_ = take(Backend::cpu());
};

TEST_F(OnTheHost, ThreadsGiveTheBitsOfMatmul) {
  for (const Format& format : {Format(layouts::q4_K), Format(layouts::q8_2f), Format(numbers::bf16)}) {
    const Matrix matrix = prepared(format, 333);
    for (const std::size_t count : {1, 7, 101}) {
      const Floats input = gaussian_values(count * columns, 2);
      for (const std::size_t parts : {1, 2, 9}) {
        Floats output(count * matrix.rows());
        run_on_threads(take(SplitProduct::create(product(matrix, input, output))), parts);
        EXPECT_EQ(output, matmul(matrix, input)) << format.name() << " x " << count << " in " << parts;
      }
    }
  }
}

TEST_F(OnTheHost, PairsShareAnInputOnlyWhereTheirFormatsAllow) {
  const Floats input = gaussian_values(5 * columns, 2);
  const Matrix first = prepared(layouts::q4_0, 40);
  for (const Format& format : {Format(layouts::q4_0), Format(layouts::q5_0), Format(layouts::q4_1),
                               Format(layouts::q6_K), Format(layouts::q8_2f)}) {
    const Matrix second = prepared(format, 24, 2);
    Floats outputs[] = {Floats(5 * first.rows()), Floats(5 * second.rows())};
    run_on_threads(
        take(SplitProduct::create(product(first, input, outputs[0]), product(second, input, outputs[1]))), 3);
    EXPECT_EQ(outputs[0], matmul(first, input));
    EXPECT_EQ(outputs[1], matmul(second, input)) << format.name();
  }
}

TEST_F(OnTheHost, APairMayHaveBatchesOfVeryDifferentSizes) {
  const Matrix matrix = prepared(layouts::q4_0, 8);
  const Floats inputs[] = {gaussian_values(columns, 2), gaussian_values(600 * columns, 3)};
  for (const std::size_t first : {0, 1}) {
    Floats outputs[] = {Floats(8), Floats(600 * 8)};
    CommandList list = take(backend_.make_command_list());
    take(list.multiply(product(matrix, inputs[first], outputs[first]),
                       product(matrix, inputs[1 - first], outputs[1 - first])));
    take(list.run());
    for (const std::size_t i : {0, 1}) EXPECT_EQ(outputs[i], matmul(matrix, inputs[i]));
  }
}

TEST_F(OnTheHost, GatedExpertsOnThreadsGiveTheBitsOfMatmul) {
  constexpr std::size_t rows = 50, tokens = 130;
  const Matrix gates = prepared(layouts::q4_K, 3 * rows);
  const Matrix ups = prepared(layouts::q4_K, 3 * rows, 2);
  const Floats input = gaussian_values(tokens * columns, 3);
  std::vector<std::int32_t> ids(2 * tokens);
  for (std::size_t i = 0; i < ids.size(); ++i) ids[i] = i == 7 ? 1 : static_cast<std::int32_t>(i % 2 * 2);
  Floats output(ids.size() * rows);
  Product up = product(ups, input, output);
  up.experts = {3, 2, Buffer<std::int32_t>::borrow(ids)};
  Product gate = up;
  gate.matrix = gates;
  gate.output = {};
  run_on_threads(take(SplitProduct::create_gated(gate, up)), 4);
  const Floats all_gates = matmul(gates, input), all_ups = matmul(ups, input);
  for (std::size_t i = 0; i < output.size(); ++i) {
    const std::size_t at = (i / rows / 2 * 3 + ids[i / rows]) * rows + i % rows;
    ASSERT_EQ(output[i], all_ups[at] * all_gates[at]) << i;
  }
}

TEST_F(OnTheHost, OnlyASplitProductMayOverwriteItsInput) {
  const Matrix matrix = prepared(layouts::q4_0, columns);
  Floats values = gaussian_values(3 * columns, 2);
  const Floats expected = matmul(matrix, values);
  const Product in_place = product(matrix, values, values);
  EXPECT_THAT(take(backend_.make_command_list()).multiply(in_place).error().message, HasSubstr("overlap"));
  run_on_threads(take(SplitProduct::create(in_place)), 2);
  EXPECT_EQ(values, expected);
}

TEST_F(OnTheHost, AListWorksOnBorrowedVectorsWithStrides) {
  const Matrix matrix = prepared(layouts::q4_0, 20);
  const Floats input = gaussian_values(3 * columns, 2);
  const Floats all = matmul(matrix, input);
  Floats output(30, 1);
  const Buffer<float> spaced = Buffer<float>::borrow(output).view(2, 15);
  CommandList list = take(backend_.make_command_list());
  take(list.multiply({.matrix = matrix,
                      .input = Buffer<float>::borrow_read_only(input).view(0, 2 * columns),
                      .output = spaced,
                      .count = 2,
                      .rows = {7, 17},
                      .precision = Precision::fast,
                      .residual = spaced}));
  take(list.run());
  for (std::size_t i = 0; i < output.size(); ++i) {
    const bool written = i % 15 >= 2 && i % 15 < 12;
    EXPECT_EQ(output[i], written ? all[i / 15 * 40 + i % 15 + 5] + 1 : 1) << i;
  }
}

TEST_F(OnTheHost, MistakesAreErrors) {
  const Matrix matrix = prepared(layouts::q4_0, 8);
  const Floats input(columns);
  Floats output(8);
  Product wrong = product(matrix, input, output);
  const SplitProduct split = take(SplitProduct::create(wrong));
  std::vector<std::byte> scratch(split.scratch_bytes(2));
  EXPECT_TRUE(split.quantize(0, 1, scratch));
  EXPECT_THAT(split.quantize(2, 2, scratch).error().message, HasSubstr("2 of 2"));
  EXPECT_THAT(split.multiply(0, 3, scratch).error().message, HasSubstr("scratch"));
  EXPECT_FALSE(SplitProduct::create({}));
  EXPECT_FALSE(SplitProduct::create(wrong, {}));
  wrong.output = Buffer<float>::borrow_read_only(output);
  EXPECT_THAT(SplitProduct::create(wrong).error().message, HasSubstr("read-only"));

  const SplitProduct nothing = take(SplitProduct::create(product(matrix, {}, output)));
  EXPECT_EQ(nothing.scratch_bytes(4), 0u);
  EXPECT_TRUE(nothing.multiply(3, 4, {}));
}

TEST_F(OnTheHost, PreparesIntoExactlyTheAnnouncedBytes) {
  const Floats input = gaussian_values(2 * columns, 2);
  for (const NamedFormat& named : named_formats()) {
    StoredMatrix stored = random_matrix(named.format, 21, columns, 1);
    const std::size_t size = take(backend_.prepared_bytes(stored.format, stored.rows, stored.columns));
    const AlignedBytes owner(size + 64);
    const std::span memory(owner.data(), owner.size());
    std::fill(memory.begin(), memory.end(), std::byte{0xFF});
    EXPECT_FALSE(backend_.prepare_into(stored.view(), memory.first(size - 1)));
    EXPECT_FALSE(backend_.prepare_into(stored.view(), memory.subspan(4)));
    const Matrix matrix = take(backend_.prepare_into(stored.view(), memory.first(size)));
    const Floats expected = matmul(take(backend_.prepare(stored.view())), input);
    std::fill(stored.bytes.begin(), stored.bytes.end(), std::byte{0});
    EXPECT_EQ(matmul(matrix, input), expected) << named.name;
    EXPECT_EQ(std::count(memory.end() - 64, memory.end(), std::byte{0xFF}), 64) << named.name;
  }
  EXPECT_FALSE(backend_.prepared_bytes(layouts::q4_0, 1, 33));
  EXPECT_FALSE(backend_.prepared_bytes(layouts::q8_0, 1, std::size_t{1} << 59));
}

}  // namespace
}  // namespace llmcore::test
