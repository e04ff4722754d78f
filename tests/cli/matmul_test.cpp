#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "llmcore/io/gguf.hpp"
#include "llmcore/io/safetensors.hpp"
#include "support/expect.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_matrix.hpp"
#include "support/run_cli.hpp"

namespace llmcore::test {
namespace {

std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string npy_of(std::string_view shape, const std::vector<float>& values) {
  const std::string header = formatted("{{'descr': '<f4', 'fortran_order': False, 'shape': {}, }}", shape);
  return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + formatted("{:<117}\n", header) + raw_bytes(values);
}

class Matmul : public testing::Test {
 protected:
  static constexpr std::size_t rows = 7;
  static constexpr std::size_t columns = 768;

  /// Checks the first four rows, whose golden scales are moderate, against ggml's decoded values.
  void expect_product(const std::string& name, const std::vector<float>& output, double tolerance) const {
    const auto weights = values_in<float>(text_of(take(golden_.matrix(name + ".expected")).bytes));
    ASSERT_EQ(output.size(), input_.size() / columns * rows);
    for (std::size_t i = 0; i < output.size(); ++i) {
      if (i % rows >= 4) continue;
      double sum = 0;
      double energy = 0;
      for (std::size_t column = 0; column < columns; ++column) {
        const double term =
            double{weights[i % rows * columns + column]} * input_[i / rows * columns + column];
        sum += term;
        energy += term * term;
      }
      EXPECT_NEAR(output[i], sum, tolerance * std::sqrt(energy)) << name << " at " << i;
    }
  }

  TemporaryFolder folder_;
  std::string model_ = fixture_path("quant/blocks.gguf");
  GgufFile golden_ = take(GgufFile::open(model_));
  std::vector<float> input_ = gaussian_values(5 * columns, 1);
  std::string x_ = folder_.write("x.f32", raw_bytes(input_));
  std::string y_ = folder_.path("y.f32");
};

TEST_F(Matmul, MatchesTheGoldenValuesPreparedAndInPlace) {
  for (const NamedFormat& named : named_formats()) {
    const std::string name(named.name);
    if (!golden_.matrix(name)) continue;
    ASSERT_EQ(run_cli({"matmul", model_, name, "--input", x_, "-o", y_}).status, 0);
    expect_product(name, values_in<float>(contents_of(y_)), 1e-3);
    ASSERT_EQ(run_cli({"matmul", model_, name, "--input", x_, "--in-place", "-o", y_}).status, 0);
    expect_product(name, values_in<float>(contents_of(y_)), 1e-3);
  }
}

TEST_F(Matmul, FollowsThePrecisionOnStandardStreams) {
  const CliRun run = run_cli({"matmul", model_, "q6_K", "--input", "-", "--precision", "EXACT", "-o", "-"},
                             raw_bytes(input_));
  expect_product("q6_K", values_in<float>(run.out), 1e-5);
}

TEST_F(Matmul, MultipliesARawTwoFieldMatrix) {
  const auto file = take(SafetensorsFile::open(fixture_path("quant/q8_2f.safetensors")));
  const auto bytes_of = [&](const char* name) { return text_of(take(file.matrix(name)).bytes); };
  const std::string raw = folder_.write("w.bin", "pad" + bytes_of("q8_2f.odd"));
  const CliRun run = run_cli({"matmul", raw, "--format", "q8_2f", "--shape", "7x37", "--offset", "3",
                              "--input", "-", "--precision", "exact", "-o", "-"},
                             bytes_of("q8_2f.odd.x"));
  const auto expected = values_in<float>(bytes_of("q8_2f.odd.y"));
  const auto actual = values_in<float>(run.out);
  ASSERT_EQ(actual.size(), expected.size()) << run.err;
  const double size = std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
  for (std::size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-5 * size);
}

TEST_F(Matmul, AnArrayKeepsItsOuterExtents) {
  const auto header_for = [&](std::string_view shape, std::size_t vectors) {
    const std::string x = folder_.write("x.npy", npy_of(shape, gaussian_values(vectors * columns, 2)));
    EXPECT_EQ(run_cli({"matmul", model_, "q4_0", "--input", x, "-o", folder_.path("y.npy")}).status, 0);
    return contents_of(folder_.path("y.npy"));
  };
  EXPECT_TRUE(contains(header_for("(768,)", 1), "(7,"));
  EXPECT_TRUE(contains(header_for("(1536,)", 2), "(2, 7"));
  EXPECT_TRUE(contains(header_for("(2, 150, 768)", 300), "(2, 150, 7"));
}

TEST_F(Matmul, PrintsATableOrALineOfJsonForEachVector) {
  EXPECT_TRUE(contains(run_cli({"matmul", model_, "q4_0", "--input", x_}).out, "row 6"));
  EXPECT_EQ(run_cli({"matmul", model_, "q4_0", "--input", x_, "--json"}).json_lines().size(), 5U);
}

TEST_F(Matmul, RefusesInputsOfTheWrongSizeAndWritesNothing) {
  const auto with_input = [&](const std::string& x) {
    return run_cli({"matmul", model_, "q4_0", "--input", x, "-o", y_});
  };
  EXPECT_TRUE(is_refused(with_input(folder_.write("short", raw_bytes(gaussian_values(767, 3)))), 1, "767"));
  EXPECT_TRUE(is_refused(with_input(folder_.write("empty", "")), 1, "empty"));
  EXPECT_TRUE(is_refused(with_input(folder_.write("turned.npy", npy_of("(768, 5)", input_))), 1, "768x5"));
  EXPECT_EQ(folder_.names(), (std::vector<std::string>{"empty", "short", "turned.npy", "x.f32"}));
}

TEST_F(Matmul, RefusesWrongUsage) {
  EXPECT_TRUE(is_refused(run_cli({"matmul", model_, "q4_0"}), 2, "--input"));
  EXPECT_TRUE(is_refused(run_cli({"matmul", model_, "--input", x_}), 2, "tensor"));
  EXPECT_TRUE(is_refused(run_cli({"matmul", "-", "q4_0", "--input", "-"}), 2, "standard input"));
  EXPECT_TRUE(is_refused(run_cli({"matmul", model_, "q9_9", "--input", x_}), 1, "q9_9"));
}

TEST_F(Matmul, NeverReplacesItsInput) {
  EXPECT_NE(run_cli({"matmul", model_, "q4_0", "--input", x_, "-o", x_}).status, 0);
  EXPECT_EQ(contents_of(x_), raw_bytes(input_));
}

}  // namespace
}  // namespace llmcore::test
