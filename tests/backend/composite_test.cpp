// Weights of several tensors: the golden folders, and descriptions that no family has.

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "backend/fixture.hpp"
#include "compute/handles.hpp"
#include "llmcore/io/tensor_file.hpp"
#include "support/locations.hpp"
#include "support/random_composite.hpp"

namespace llmcore::test {
namespace {

using Streams = CompositePart::Streams;

Floats composite_values(const CompositeView& view) {
  Floats values(view.rows * view.columns);
  take(decode_composite(view, values));
  return values;
}

/// The sign of a zero may differ.
testing::AssertionResult same_values(Floats actual, Floats expected) {
  for (Floats* values : {&actual, &expected}) {
    for (float& value : *values) value += 0.0F;
  }
  return same_bits(actual, expected);
}

std::set<std::string> golden_folders() {
  std::set<std::string> folders;
  for (const auto& entry : std::filesystem::directory_iterator(fixture_path("checkpoints"))) {
    if (entry.is_directory()) folders.insert(entry.path().filename().string());
  }
  return folders;
}

RandomComposite random_description(std::uint64_t seed) {
  Random random(seed);
  RandomComposite weight(random.pick<std::size_t>({1, 7, 32, 72}),
                         random.pick<std::size_t>({5, 48, 100, 256, 360, 640}),
                         random.pick<std::size_t>({1, 1, 3}), seed);
  CompositeView& view = weight.view;
  const bool has_groups = random.one_in(3);
  if (has_groups) weight.scatter_groups(random.pick<std::size_t>({0, 24, 32}));
  const auto arranged = [&](CompositePart part) {
    part.streams = random.pick({Streams::rows, Streams::rows, Streams::columns, Streams::flat});
    if (part.streams == Streams::flat && (has_groups || part.tile_rows != 1)) part.streams = Streams::rows;
    part.crosses_words = !random.one_in(3);
    if (random.one_in(3)) part.order = {0, 4, 1, 5, 2, 6, 3, 7};
    if (part.number.is_integer() && random.one_in(4)) part.word_addend = 0x11111111;
    if (part.number.is_integer() && random.one_in(4)) part.item_addend = 1;
    return part;
  };
  const unsigned bits = random.pick({1, 2, 3, 4, 4, 4, 5, 6, 7, 8});
  CompositePart codes{.number = random.pick({numbers::unsigned_integer(bits), numbers::unsigned_integer(bits),
                                             numbers::signed_integer(8), numbers::e2m1, numbers::e4m3})};
  if (codes.number.is_integer() && random.one_in(4)) {
    codes.codebook = weight.kept<float>(gaussian_values(std::size_t{1} << codes.number.bits(), seed));
  } else if (codes.number.is_integer()) {
    codes.bias = random.pick({0, 1 << (bits - 1)});
  }
  weight.set_codes(arranged(codes), random.one_in(3));

  const std::size_t tile_rows = random.pick<std::size_t>({1, 1, 1, 5, CompositePart::whole});
  const std::size_t tile =
      has_groups ? 1 : random.pick<std::size_t>({16, 24, 32, 64, 128, 512, CompositePart::whole});
  const auto term = [&](const NumberLayout& number, std::int32_t bias = 0) {
    return weight.filled(
        arranged({.number = number, .bias = bias, .tile_rows = tile_rows, .tile_columns = tile}),
        random.one_in(3));
  };
  view.scales = term(random.pick({numbers::f16, numbers::bf16, numbers::f32, numbers::e8m0, numbers::e4m3}));
  if (random.one_in(2)) {
    view.zeros =
        term(random.pick({numbers::unsigned_integer(bits), numbers::signed_integer(4), numbers::f16}));
    if (view.zeros->number.is_integer() && random.one_in(4)) view.zeros->bias = 1;
  } else if (random.one_in(2)) {
    view.minimums = term(random.pick({numbers::f16, numbers::bf16, numbers::f32}));
  }
  if (random.one_in(5)) view.outer_scales = term(numbers::f32), view.scale_addend = 0.02F;
  static constexpr float factors[] = {0.3F, -2, 7};
  if (random.one_in(3)) view.factors = std::span(factors).first(view.matrices);
  return weight;
}

TEST_P(OnEveryBackend, GoldenCheckpointsDecodeExactlyAndMultiply) {
  ASSERT_EQ(golden_folders().size(), 45);
  std::size_t turn = 0;
  // A software GPU takes over a second to compile the kernels of each, so GPUs get one of each kind.
  const std::set<std::string> some{"bnb-nf4-straddle", "ct-nvfp4", "fp8-block-ragged",
                                   "gptq-v2-4bit-actorder", "mlx-affine3"};
  for (const std::string& name :
       on_cpu() || std::getenv("LLMCORE_ALL_CHECKPOINTS") ? golden_folders() : some) {
    SCOPED_TRACE(name);
    const std::string folder = fixture_path("checkpoints/" + name);
    const TensorFile file = take(TensorFile::open(folder));
    const TensorFile golden = take(TensorFile::open(folder + "/expected.safetensors"));
    std::size_t composites = 0;
    for (const StoredTensor& tensor : file.tensors()) {
      if (!tensor.is_composite) continue;
      ++composites;
      EXPECT_EQ(tensor.shape, take(golden.tensor(tensor.name))->shape);
      const Floats expected = reference_values(take(golden.matrix(tensor.name)));
      const CompositeView view = take(file.composite(tensor.name));
      const Floats reference = composite_values(view);
      // The makers of NVFP4 multiply its two scales first.
      if (name == "ct-nvfp4" || name == "modelopt-nvfp4") {
        for (std::size_t i = 0; i < expected.size(); ++i)
          ASSERT_NEAR(reference[i], expected[i], 3e-7 * std::abs(expected[i]));
      } else {
        EXPECT_TRUE(same_values(reference, expected));
      }

      const Matrix weights = take(backend_.prepare_composite(view));
      Floats decoded(expected.size());
      take(backend_.decode(weights, decoded));
      EXPECT_TRUE(same_values(decoded, reference));
      take(backend_.decode_composite(view, decoded));
      EXPECT_TRUE(same_values(decoded, reference));
      // A tile has at most 32 rows.
      const double padding = static_cast<double>(round_up(view.rows, 32)) / static_cast<double>(view.rows);
      if (on_cpu()) {
        EXPECT_LE(weights.owned_bytes(), 1.2 * padding * tensor.size);
      }

      const StoredMatrix plain = plain_matrix(expected, view.columns);
      for (const Precision precision : precisions) {
        const Floats input = gaussian_values((++turn % 2 == 0 ? 3 : 17) * view.columns, 2);
        const ExpectedValues sums = expected_product(plain, input, precision);
        const Floats output = matmul(weights, input, precision);
        EXPECT_TRUE(matches(output, sums));
        EXPECT_LE(relative_rms_error(output, sums), error_bound(precision));
      }
    }
    EXPECT_EQ(composites, name == "mlx-mixed" ? 2 : 1);
  }
}

TEST_P(OnEveryBackend, AnyCompositeDecodesAndMultipliesAsTheReferenceSays) {
  // A GPU compiles kernels for each.
  for (std::uint64_t seed = 0; seed < (on_cpu() ? 80 : 6); ++seed) {
    SCOPED_TRACE(seed);
    const RandomComposite weight = random_description(seed);
    const CompositeView& view = weight.view;
    const Floats expected = composite_values(view);
    const Matrix weights = take(backend_.prepare_composite(view));
    Floats decoded(expected.size());
    take(backend_.decode(weights, decoded));
    ASSERT_TRUE(same_values(decoded, expected));
    const Range rows{view.rows / 3, view.rows};
    decoded.resize(rows.size() * view.columns);
    take(backend_.decode_composite(view, decoded, rows));
    ASSERT_TRUE(same_values(decoded, Floats(expected.end() - std::ssize(decoded), expected.end())));

    const Precision precision = precisions[seed % 3];
    const std::size_t block = weights.format().block_elements();
    const Range columns{seed % 2 == 0 && block < view.columns ? block : 0, view.columns};
    const Floats input = gaussian_values(3 * columns.size(), 2);
    const auto multiplied = [&](std::size_t count) {
      const Buffer<float> output = zeros(count * view.rows);
      run(compute::Multiply{{.matrix = weights,
                             .input = spaced(input, columns.size()).view,
                             .output = output,
                             .count = count,
                             .columns = columns,
                             .precision = precision}});
      return read(output);
    };
    const Floats output = multiplied(3);
    EXPECT_TRUE(matches(
        output, expected_product(plain_matrix(expected, view.columns), input, precision, {}, columns)));
    if (on_cpu()) {
      EXPECT_TRUE(same_bits(multiplied(1), std::span(output).first(view.rows)));
    }
  }
}

TEST_P(OnEveryBackend, CompositesWithScatteredGroupsServeAsGatedExperts) {
  constexpr std::size_t rows = 40, columns = 192;
  const Ids routes{2, 0, 1, 1, 0, 2};
  const Floats input = gaussian_values(3 * columns, 2);
  std::vector<Matrix> matrices;
  std::vector<ExpectedValues> sums(2);
  for (std::size_t i = 0; i < 2; ++i) {
    RandomComposite weight(rows, columns, 3, i);
    weight.scatter_groups(64);
    weight.set_codes({.number = numbers::unsigned_integer(4)}, true);
    weight.view.scales = weight.filled({.number = numbers::f16, .streams = Streams::columns});
    weight.view.zeros = weight.filled({.number = numbers::unsigned_integer(4), .streams = Streams::columns});
    matrices.push_back(take(backend_.prepare_composite(weight.view)));
    const ExpectedValues all =
        expected_product(plain_matrix(composite_values(weight.view), columns), input, Precision::high);
    for (std::size_t k = 0; k < routes.size(); ++k) {
      const auto* first = &all[(k / 2 * 3 + routes[k]) * rows];
      sums[i].insert(sums[i].end(), first, first + rows);
    }
  }
  const Product gate{
      .matrix = matrices[0], .input = buffer(input), .count = 3, .experts = {3, 2, ids(routes)}};
  Product product = gate;
  product.matrix = matrices[1];
  product.output = zeros(routes.size() * rows);
  run(compute::Multiply{gate, product, true});
  EXPECT_TRUE(matches(read(product.output), times(sums[1], sums[0])));
}

/// Codes and terms that run on from row to row, as bitsandbytes has them.
RandomComposite flat_description(std::size_t rows, std::size_t columns, std::size_t matrices,
                                 std::size_t block) {
  RandomComposite weight(rows, columns, matrices, columns);
  weight.set_codes({.number = numbers::unsigned_integer(4),
                    .codebook = weight.kept<float>(gaussian_values(16, 5)),
                    .streams = Streams::flat,
                    .order = {1, 0, 3, 2, 5, 4, 7, 6}});
  weight.view.scales =
      weight.filled({.number = numbers::f32, .tile_columns = block, .streams = Streams::flat});
  return weight;
}

TEST_P(OnEveryBackend, BlocksThatStraddleRowsServeEveryOperation) {
  struct Case {
    std::size_t rows, columns, matrices, block;
  };
  // As three experts, each has whole rounds of phases, or its own blocks, or neither.
  for (const auto [rows, columns, matrices, block] :
       {Case{72, 360, 1, 64}, Case{21, 200, 3, 32}, Case{201, 333, 1, 128}}) {
    SCOPED_TRACE(columns);
    RandomComposite weight = flat_description(rows, columns, matrices, block);
    if (block == 32)
      weight.view.minimums =
          weight.filled({.number = numbers::f16, .tile_columns = 64, .streams = Streams::flat});
    const Floats values = composite_values(weight.view);
    const StoredMatrix plain = plain_matrix(values, columns);
    const Matrix weights = take(backend_.prepare_composite(weight.view));
    const std::size_t height = rows * matrices;
    ASSERT_EQ(weights.rows(), height);
    ASSERT_EQ(weights.columns(), columns);
    ASSERT_TRUE(compute::weights_of(weights).phases());

    Floats decoded(values.size());
    take(backend_.decode(weights, decoded));
    EXPECT_TRUE(same_values(decoded, values));
    const auto last = static_cast<std::int32_t>(height - 1);
    const Buffer<float> gathered = zeros(2 * columns);
    run(compute::Gather{weights, ids({last, last + 1}), 2, gathered});
    const Floats both = read(gathered);
    EXPECT_TRUE(same_values(Floats(both.begin(), both.begin() + std::ssize(both) / 2),
                            Floats(values.end() - std::ssize(both) / 2, values.end())));
    EXPECT_TRUE(std::isnan(both.back()));

    const Range some_rows{5, height - 2};
    const Range some_columns{weights.format().block_elements(), columns};
    const Floats bias = gaussian_values(some_rows.size(), 3);
    const Floats residual = gaussian_values(2 * some_rows.size(), 4);
    const Floats part = gaussian_values(2 * some_columns.size(), 2);
    const Spaced output = spaced(residual, some_rows.size());
    const Buffer<float> copy = zeros(residual.size());
    run(compute::Multiply{{.matrix = weights,
                           .input = spaced(part, some_columns.size()).view,
                           .output = output.view,
                           .count = 2,
                           .rows = some_rows,
                           .columns = some_columns,
                           .bias = buffer(bias),
                           .activation = Activation::silu,
                           .residual = output.view,
                           .folded_copies = {{{matrix(plain_matrix(Floats(height), height)), copy}}}}});
    const ExpectedValues sums = expected_product(plain, part, Precision::high, some_rows, some_columns);
    EXPECT_TRUE(matches(read(output), plus(activated(plus(sums, bias), Activation::silu), residual)));
    EXPECT_TRUE(same_bits(read(copy), read(output)));

    const Floats input = gaussian_values(2 * columns, 2);
    const Buffer<float> logit = zeros(1);
    run(TargetLogProbabilities{.head = weights,
                               .input = buffer(input),
                               .input_count = 2,
                               .from = ids({0}),
                               .targets = ids({last}),
                               .output = logit});
    EXPECT_TRUE(matches(read(logit), {expected_product(plain, input, Precision::high)[height - 1]}));

    const std::size_t expert_rows = height / 3;
    const Ids routes{2, 0, 1, 3};
    const Floats biases = gaussian_values(3 * (expert_rows - 1), 3);
    const Product gate{.matrix = weights,
                       .input = buffer(input),
                       .count = 2,
                       .rows = {1, expert_rows},
                       .experts = {3, 2, ids(routes)}};
    Product product = gate;
    product.bias = buffer(biases);
    product.output = zeros(routes.size() * gate.rows.size());
    run(compute::Multiply{gate, product, true});
    const Floats outputs = read(product.output);
    for (std::size_t k = 0; k < 3; ++k) {
      const auto expert = static_cast<std::size_t>(routes[k]);
      const ExpectedValues own =
          expected_product(plain, std::span(input).subspan(k / 2 * columns, columns), Precision::high,
                           {expert * expert_rows + 1, (expert + 1) * expert_rows});
      EXPECT_TRUE(matches(std::span(outputs).subspan(k * own.size(), own.size()),
                          times(plus(own, std::span(biases).subspan(expert * own.size(), own.size())), own)));
    }
    EXPECT_TRUE(std::isnan(outputs.back()));
  }
}

TEST_P(OnEveryBackend, BlocksThatStraddleRowsShareAGateWithOrdinaryOnes) {
  constexpr std::size_t rows = 600, columns = 72, count = 9;
  const RandomComposite weight = flat_description(rows, columns, 1, 64);
  const StoredMatrix shifted_values = plain_matrix(composite_values(weight.view), columns);
  const StoredMatrix ordinary_values = plain_matrix(gaussian_values(rows * columns, 1), columns);
  const Matrix shifted = take(backend_.prepare_composite(weight.view)), ordinary = matrix(ordinary_values);
  ASSERT_TRUE(compute::weights_of(shifted).phases());
  const Floats input = gaussian_values(count * columns, 2);
  const ExpectedValues expected = times(expected_product(shifted_values, input, Precision::high),
                                        expected_product(ordinary_values, input, Precision::high));
  for (const bool gate_is_shifted : {false, true}) {
    const Product gate{
        .matrix = gate_is_shifted ? shifted : ordinary, .input = buffer(input), .count = count};
    Product product = gate;
    product.matrix = gate_is_shifted ? ordinary : shifted;
    product.output = zeros(count * rows);
    run(compute::Multiply{gate, product, true});
    EXPECT_TRUE(matches(read(product.output), expected)) << gate_is_shifted;
  }
}

TEST_P(OnEveryBackend, CompositesStayPacked) {
  for (const std::size_t columns : {3420, 4304, 1001}) {
    const RandomComposite weight = flat_description(128, columns, 1, 64);
    EXPECT_LE(take(backend_.prepare_composite(weight.view)).owned_bytes(), 1.2 * weight.stored_bytes())
        << columns;
  }
  for (const unsigned bits : {2, 3, 4, 8}) {
    for (const std::size_t group : {32, 128}) {
      RandomComposite weight(64, 4096);
      weight.set_codes({.number = numbers::unsigned_integer(bits)}, true);
      weight.view.scales =
          weight.filled({.number = numbers::f16, .tile_columns = group, .streams = Streams::columns});
      weight.view.zeros = weight.filled(
          {.number = numbers::unsigned_integer(bits), .tile_columns = group, .streams = Streams::columns});
      EXPECT_LE(take(backend_.prepare_composite(weight.view)).owned_bytes(), 1.2 * weight.stored_bytes())
          << bits << " bits in groups of " << group;
    }
  }
}

}  // namespace
}  // namespace llmcore::test
