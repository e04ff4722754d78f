// What the common suite cannot reach on one device: other limits, other plans, and what is asked of the API.

#include "backend/reference.hpp"
#include "gpu/vulkan/on_vulkan.hpp"
#include "llmcore/quant/layouts.hpp"
#include "llmcore/scorer/sentence_model.hpp"
#include "support/expect.hpp"
#include "support/random_composite.hpp"
#include "support/random_layout.hpp"
#include "support/random_model.hpp"

namespace llmcore::test {
namespace {

using Floats = std::vector<float>;

/// A GPU may flush subnormal F32 values, so those count as equal to zero.
testing::AssertionResult decodes_exactly(const Backend& backend, const Matrix& matrix,
                                         const StoredMatrix& stored) {
  const Floats expected = reference_values(stored.view());
  Floats actual(expected.size());
  take(backend.decode(matrix, actual));
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::fpclassify(expected[i]) == FP_SUBNORMAL && actual[i] == 0) actual[i] = expected[i];
  }
  const std::ptrdiff_t at = first_difference(actual, expected);
  if (at < 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "value " << at << " is " << actual[at] << ", not " << expected[at];
}

void expect_product(const Backend& backend, const Matrix& matrix, const StoredMatrix& stored,
                    std::size_t count, Precision precision) {
  SCOPED_TRACE(formatted("{} {}x{}, {} vectors, precision {}", stored.format.name(), stored.rows,
                         stored.columns, count, static_cast<int>(precision)));
  const Floats input = gaussian_values(count * stored.columns, count);
  Floats output(count * stored.rows);
  take(backend.matmul(matrix, input, output, precision));
  EXPECT_LE(relative_rms_error(output, expected_product(stored, input, precision)), error_bound(precision));
}

StoredMatrix plain_weights(const CompositeView& view) {
  Floats values(view.rows * view.columns);
  take(decode_composite(view, values));
  return plain_matrix(values, view.columns);
}

/// A software device gets the plans of a GPU.
void as_hardware(gpu::Capabilities& capabilities) { capabilities.software = false; }

void with_small_bindings(gpu::Capabilities& capabilities) { capabilities.max_binding_bytes = 1 << 16; }

bool has_integer_dot(const Backend& backend) {
  return backend.info().description.find("integer dot") != std::string::npos;
}

bool is_software() {
  return gpu::vulkan::open_api(gpu::vulkan::system_instance(), 0, false)->capabilities().software;
}

TEST_F(OnVulkan, RandomLayoutsDecodeAndMultiply) {
  const Backend backend = open();
  const std::uint64_t seeds = is_software() ? 10 : 64;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    const Format format = random_layout(seed);
    const StoredMatrix stored = random_matrix(format, 35, 3 * format.block_elements(), seed);
    const Matrix matrix = take(backend.in_place(stored.view()));
    EXPECT_TRUE(decodes_exactly(backend, matrix, stored));
    expect_product(backend, matrix, stored, seed % 4 == 3 ? 9 : 1, static_cast<Precision>(seed % 3));
  }
}

TEST_F(OnVulkan, SubnormalScalesCount) {
  StoredMatrix stored = random_matrix(layouts::q4_0, 40, 256, 1);
  for (std::size_t i = 1; i < stored.bytes.size(); i += stored.format.block_bytes())
    stored.bytes[i] &= std::byte{0x83};
  const Backend backend = open();
  const Matrix matrix = take(backend.prepare(stored.view()));
  for (const std::size_t count : {1, 9}) expect_product(backend, matrix, stored, count, Precision::high);
}

TEST_F(OnVulkan, EveryFp8CodeDecodesAndTakesAByte) {
  const Backend backend = open();
  for (const NumberLayout& number : {numbers::e4m3, numbers::e5m2, numbers::e4m3_fnuz, numbers::e5m2_fnuz}) {
    StoredMatrix stored = random_matrix(number, 32, 1024, 1);
    for (std::size_t i = 0; i < stored.bytes.size(); ++i) stored.bytes[i] = static_cast<std::byte>(i);
    const Matrix matrix = take(backend.prepare(stored.view()));
    EXPECT_TRUE(decodes_exactly(backend, matrix, stored));
    EXPECT_LE(matrix.owned_bytes(), stored.bytes.size() * 101 / 100);
  }
}

TEST_F(OnVulkan, Fp8IsReadAsHalvesUnlessACodeWouldChange) {
  // Lavapipe keeps subnormal halves too, though it does not promise to.
  const Backend backend = open([](gpu::Capabilities& can) { can.unpacks_subnormals |= can.software; });
  const bool may = is_software() || backend.info().description.find("driver NVIDIA") != std::string::npos;
  const Floats input = gaussian_values(7, 1);
  for (const NumberLayout& number : {numbers::e4m3, numbers::e5m2, numbers::e4m3_fnuz, numbers::e5m2_fnuz}) {
    for (const bool has_all_codes : {false, true}) {
      SCOPED_TRACE(formatted("{}, all codes: {}", Format(number).name(), int{has_all_codes}));
      // Each row has one code among zeros. F16 has no exponent for the greatest of E5M2 FNUZ.
      StoredMatrix stored{number, 256, 7, std::vector<std::byte>(std::size_t{256} * 7)};
      Floats expected(256), output(256);
      for (std::size_t code = 0; code < 256; ++code) {
        const float value = to_float(number, code);
        const bool fits = std::isfinite(value) && (number != numbers::e5m2_fnuz || std::abs(value) < 32768);
        if (!fits && !has_all_codes) continue;
        stored.bytes[code * 7 + code % 7] = static_cast<std::byte>(code);
        expected[code] = value * input[code % 7] + 0.0F;
      }
      take(backend.matmul(take(backend.prepare(stored.view())), input, output, Precision::exact));
      for (float& value : output) value += 0.0F;
      EXPECT_EQ(first_difference(output, expected), -1);
      EXPECT_EQ(tally_.last_compiled.float8_as_halves.bits, may && !has_all_codes);
    }
  }
}

TEST_F(OnVulkan, ACodebookIsRoundedOnlyIfEveryWeightStaysNear) {
  if (!has_integer_dot(open())) GTEST_SKIP() << "needs integer dot products";
  const struct {
    float value, minimum;
    bool is_rounded;
  } cases[] = {{0.08F, 0, true}, {-1.3e-4F, 0, true}, {1e-5F, 0, false}, {0.08F, -0.0799F, false}};
  for (const auto& each : cases) {
    SCOPED_TRACE(formatted("{} and {}", each.value, each.minimum));
    const Backend backend = open();
    Floats book(layouts::nf4.codebook.begin(), layouts::nf4.codebook.end());
    book[0] = each.value;
    RandomComposite weight(64, 256);
    weight.set_codes({.number = numbers::unsigned_integer(4), .codebook = weight.kept<float>(book)});
    // The first half of the rows use only the first value.
    std::vector<std::byte> codes(weight.view.codes.bytes.begin(), weight.view.codes.bytes.end());
    std::fill_n(codes.begin(), codes.size() / 2, std::byte{0});
    weight.view.codes.bytes = codes;
    const auto everywhere = [&](float value) {
      return CompositePart{.bytes = weight.kept<float>(Floats{value}),
                           .number = numbers::f32,
                           .tile_rows = CompositePart::whole,
                           .tile_columns = CompositePart::whole};
    };
    weight.view.scales = everywhere(1);
    if (each.minimum != 0) weight.view.minimums = everywhere(each.minimum);
    const Matrix matrix = take(backend.prepare_composite(weight.view));
    const StoredMatrix plain = plain_weights(weight.view);
    const Floats input = gaussian_values(256, 2);
    Floats output(64);
    for (const Precision precision : {Precision::fast, Precision::high}) {
      take(backend.matmul(matrix, input, output, precision));
      EXPECT_TRUE(matches(output, expected_product(plain, input, precision)));
    }
    EXPECT_LE(relative_rms_error(output, expected_product(plain, input, Precision::high, {0, 32})), 1e-3);
    EXPECT_EQ(tally_.last_compiled.level_parts.bits, each.is_rounded ? 2U : 1U);
  }
}

TEST_F(OnVulkan, AProductOfOneVectorSortsItItselfIfItsRowsAreShort) {
  const Backend backend = open(as_hardware);
  if (!has_integer_dot(backend)) GTEST_SKIP() << "needs integer dot products";
  // Groups of 0 are unequal, and so padded.
  const struct {
    std::size_t width, group;
    bool sorts;
  } cases[] = {{4096, 128, true}, {300, 0, true}, {1056, 32, true}, {4224, 128, false}};
  for (const auto& [width, group, sorts] : cases) {
    SCOPED_TRACE(width);
    RandomComposite weight(40, width);
    weight.scatter_groups(group);
    weight.set_codes({.number = numbers::unsigned_integer(4)});
    weight.view.scales = weight.filled({.number = numbers::f16});
    weight.view.zeros = weight.filled({.number = numbers::unsigned_integer(4)});
    const Matrix matrix = take(backend.prepare_composite(weight.view));
    const StoredMatrix plain = plain_weights(weight.view);
    const Floats input = gaussian_values(width, 2), gain = gaussian_values(width, 3);
    CommandList list = take(backend.make_command_list());
    const Buffer<float> x = uploaded(backend, list, input), gains = uploaded(backend, list, gain);
    const Buffer<float> h = take(backend.allocate(width)), y = take(backend.allocate(40));
    take(list.run());

    tally_ = {};
    take(list.normalize({x, h, 1, width, gains}));
    take(list.multiply({matrix, h, y}));
    take(list.run());
    EXPECT_EQ(tally_.barriers, sorts ? 0 : 2);
    const Doubles normed = rms_normalized(vector_at(input, 0, width), gain, 1e-5);
    EXPECT_TRUE(matches(run_and_read(list, y),
                        expected_product(plain, Floats(normed.begin(), normed.end()), Precision::high)));

    if (group != 0) continue;
    const Range columns{2 * matrix.format().block_elements(), width};
    take(list.multiply({matrix, x.view(1), y, 1, {0, 40}, columns, Precision::fast}));
    EXPECT_TRUE(matches(
        run_and_read(list, y),
        expected_product(plain, std::span(input).subspan(1, columns.size()), Precision::fast, {}, columns)));
  }
}

TEST_F(OnVulkan, ThePlansOfARealGpuGiveTheRightProducts) {
  const Backend backend = open(as_hardware);
  const struct {
    Format format;
    std::size_t columns, count;
    Precision precision;
  } cases[] = {{layouts::q4_K, 8448, 1, Precision::fast},
               {layouts::q8_2f, 4223, 1, Precision::high},
               {layouts::q5_1, 1056, 2, Precision::fast},
               {numbers::bf16, 300, 19, Precision::exact}};
  for (const auto& each : cases) {
    const StoredMatrix stored = random_matrix(each.format, 70, each.columns, 1);
    expect_product(backend, take(backend.prepare(stored.view())), stored, each.count, each.precision);
  }
}

TEST_F(OnVulkan, EveryFormatMultipliesInEveryBatchOnARealGpu) {
  if (is_software()) GTEST_SKIP() << "a software device would take minutes to compile these kernels";
  const Backend backend = open();
  std::size_t turn = 0;
  for (const NamedFormat& named : named_formats()) {
    const StoredMatrix stored = random_matrix(named.format, 150, 2304, 1);
    const Matrix matrix = take(backend.prepare(stored.view()));
    constexpr std::size_t counts[] = {1, 2, 3, 7, 16, 33, 140};
    for (const Precision precision : {Precision::exact, Precision::high, Precision::fast}) {
      expect_product(backend, matrix, stored, counts[turn++ % std::size(counts)], precision);
    }
  }
}

TEST_F(OnVulkan, MatricesAndBatchesMayExceedTheBindingLimit) {
  const Backend backend = open(with_small_bindings);
  for (const Format& format : {Format(layouts::q8_2f), Format(layouts::q4_0)}) {
    const StoredMatrix stored = random_matrix(format, 601, 512, 1);
    const Matrix matrix = take(backend.in_place(stored.view()));
    EXPECT_TRUE(decodes_exactly(backend, matrix, stored));
    expect_product(backend, matrix, stored, 70, Precision::high);
  }
}

TEST_F(OnVulkan, RangesEpiloguesAndGathersCrossChunksOfRows) {
  const Backend backend = open(with_small_bindings);
  const StoredMatrix stored = random_matrix(layouts::q8_2f, 601, 512, 1);
  const StoredMatrix reader = random_matrix(layouts::q8_2f, 1, 601, 2);
  const Matrix matrix = take(backend.prepare(stored.view()));
  const Range rows{45, 590};
  const Floats input = gaussian_values(512, 3);
  const Floats bias = gaussian_values(rows.size(), 4);
  CommandList list = take(backend.make_command_list());
  const Buffer<float> folded = take(backend.allocate(rows.size()));
  take(list.multiply({.matrix = matrix,
                      .input = uploaded(backend, list, input),
                      .output = take(backend.allocate(rows.size())),
                      .rows = rows,
                      .bias = uploaded(backend, list, bias),
                      .folded_copies = {{{take(backend.prepare(reader.view())), folded}}}}));
  ExpectedValues field;
  for (const float value : column_field(reader)) field.push_back({value, 0});
  EXPECT_TRUE(matches(run_and_read(list, folded),
                      times(plus(expected_product(stored, input, Precision::high, rows), bias),
                            {field.begin() + rows.begin, field.begin() + rows.end})));

  const std::vector<std::int32_t> ids{600, 0, 300, 95, 96};
  const Buffer<float> gathered = take(backend.allocate(ids.size() * 512));
  take(list.gather(matrix, uploaded(backend, list, ids), ids.size(), gathered));
  Floats expected(gathered.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const auto row = static_cast<std::size_t>(ids[i]);
    take(decode(stored.view(), std::span(expected).subspan(i * 512, 512), {row, row + 1}));
  }
  EXPECT_EQ(first_difference(run_and_read(list, gathered), expected), -1);
}

TEST_F(OnVulkan, ExpertsCrossChunksOfRows) {
  const Backend backend = open(with_small_bindings);
  for (const std::size_t tokens : {1, 45})
    expect_experts(backend, random_matrix(layouts::q8_2f, 5 * 83, 512, 1), 5, tokens);
}

TEST_F(OnVulkan, ExpertsTakeThePlansOfARealGpu) {
  const Backend backend = open([](gpu::Capabilities& capabilities) {
    as_hardware(capabilities);
    capabilities.matrix_extension = {};
  });
  const StoredMatrix stored = random_matrix(layouts::q4_0, 4 * 64, 256, 1);
  expect_experts(backend, stored, 4, 1);
  EXPECT_EQ(tally_.dispatches, 1) << "one token needs no routing";
  expect_experts(backend, stored, 4, 64);
  // 128 outputs in batches of 4, and up to 5 more batches, for two tiles each.
  EXPECT_EQ(tally_.last_workgroups, (32U + 5) * 2);
}

TEST_F(OnVulkan, AMatrixInPlaceIsReadyBeforeItsFirstProduct) {
  const Backend backend = open([](gpu::Capabilities& capabilities) { capabilities.software = true; });
  const StoredMatrix stored = random_matrix(layouts::q4_0, 5, 64, 1);
  const Matrix matrix = take(backend.in_place(stored.view()));
  // Where the host cannot map the device's memory, it waits for each new buffer to be cleared.
  expect_product(backend, take(backend.prepare(stored.view())), stored, 1, Precision::high);
  tally_ = {};
  expect_product(backend, matrix, stored, 1, Precision::high);
  EXPECT_EQ(tally_.waits, 1);
}

TEST_F(OnVulkan, ARowThatNoBindingHoldsIsRefused) {
  const StoredMatrix stored = random_matrix(layouts::q8_0, 1, 4096, 1);
  EXPECT_TRUE(fails_with(open(with_small_bindings).prepare(stored.view()), ErrorCode::limit_exceeded,
                         "4096 columns"));
}

TEST_F(OnVulkan, DispatchesMayExceed65535Groups) {
  const Backend backend = open([](gpu::Capabilities& capabilities) { capabilities.software = true; });
  const StoredMatrix stored = random_matrix(layouts::q4_0, 65537, 128, 1);
  const Floats expected = reference_values(stored.view());
  const Matrix matrix = take(backend.prepare(stored.view()));
  CommandList list = take(backend.make_command_list());
  const Buffer<float> decoded = take(backend.allocate(expected.size()));
  take(list.decode(matrix, decoded));
  EXPECT_EQ(first_difference(run_and_read(list, decoded), expected), -1);
  EXPECT_EQ(std::exchange(tally_.most_workgroup_rows, 0), 2U);

  // Two rows on either side of a tile's end take two groups for every four vectors.
  const Floats input = gaussian_values(4 * 32769 * 32, 2);
  const Range rows{31, 33};
  const Range columns{0, 32};
  const Buffer<float> output = take(backend.allocate(input.size() / 16));
  take(list.multiply(
      {matrix, uploaded(backend, list, input), output, input.size() / 32, rows, columns, Precision::exact}));
  EXPECT_TRUE(
      matches(run_and_read(list, output), expected_product(stored, input, Precision::exact, rows, columns)));
  EXPECT_EQ(tally_.most_workgroup_rows, 2U);
}

TEST_F(OnVulkan, BarriersPartOnlyWhatDependsAndPipelinesAreKept) {
  const Backend backend = open();
  const Matrix matrix = take(backend.prepare(random_matrix(layouts::q8_2f, 64, 64, 1).view()));
  const auto vector = [&] { return take(backend.allocate(64)); };
  const Buffer<float> x = vector(), a = vector(), b = vector(), c = vector();
  CommandList list = take(backend.make_command_list());
  for (const int pipelines : {1, 0}) {
    tally_ = {};
    take(list.multiply({matrix, x, a}));
    take(list.multiply({matrix, x, b}));
    take(list.multiply({matrix, a, c}));
    take(list.run());
    EXPECT_EQ(tally_.barriers, 1);
    EXPECT_EQ(tally_.pipelines, pipelines);
  }

  tally_ = {};
  take(list.multiply({matrix, x, a}, {matrix, c, b}));
  take(list.multiply_gated({matrix, a}, {matrix, b, c}));
  take(list.run());
  EXPECT_EQ(tally_.dispatches, 2) << "two products take one pass";
}

TEST_F(OnVulkan, AttentionTakesThePlansOfARealGpu) {
  const Backend backend = open(as_hardware);
  expect_attention(backend, {8, 2, 128}, 100, 1, Precision::exact);
  expect_attention(backend, {8, 2, 64}, 700, 4, Precision::exact);
  if (is_software()) return;
  for (const std::size_t width : {16, 64, 80, 128, 256}) {
    expect_attention(backend, {12, 4, width}, 70, 30, Precision::fast);
    expect_attention(backend, {8, 1, width}, 3000, 1, Precision::fast);
  }
}

TEST_F(OnVulkan, AProductDoesNotWaitForItsNorm) {
  const Backend backend = open(as_hardware);
  if (!has_integer_dot(backend)) GTEST_SKIP() << "needs integer dot products";
  constexpr std::size_t width = 288;
  const StoredMatrix stored = random_matrix(layouts::q4_0, width, width, 1);
  const Matrix matrix = take(backend.prepare(stored.view()));
  const Floats gain = gaussian_values(width, 2), zeros(width);
  for (const std::size_t count : {1, 20}) {
    const Floats input = gaussian_values(count * width, 3, 50);
    Floats normed;
    for (std::size_t v = 0; v < count; ++v) {
      for (const double value : rms_normalized(vector_at(input, v, width), gain, 1e-5))
        normed.push_back(static_cast<float>(value));
    }
    const ExpectedValues expected = expected_product(stored, normed, Precision::high);
    CommandList list = take(backend.make_command_list());
    const Buffer<float> x = uploaded(backend, list, input), gains = uploaded(backend, list, gain);
    const Buffer<float> h = take(backend.allocate(input.size())), y = take(backend.allocate(input.size()));
    const Norm norm{x, h, count, width, gains};
    take(list.run());

    tally_ = {};
    take(list.normalize(norm));
    take(list.multiply_gated({matrix, h, {}, count}, {matrix, h, y, count}));
    take(list.run());
    EXPECT_LE(tally_.barriers, count > 1 ? 1 : 0) << "a batch may wait for its F16";
    EXPECT_TRUE(matches(run_and_read(list, y), times(expected, expected)));

    // It has to once the norm's input changes, by its own doing or another's.
    take(list.normalize(norm));
    take(list.multiply({matrix, h, x, count}));
    EXPECT_TRUE(matches(run_and_read(list, x), expected));
    take(list.upload(input, x));
    take(list.normalize(norm));
    take(list.upload(zeros, x));
    take(list.multiply({matrix, h, y, count}));
    EXPECT_TRUE(matches(run_and_read(list, y), expected));
  }
}

TEST_F(OnVulkan, AFrozenListIsEncodedOnce) {
  const Backend backend = open();
  Floats input{1}, output{0};
  CommandList list = take(backend.make_command_list());
  const Buffer<float> copy = take(backend.allocate(1));
  take(list.copy_rows({uploaded(backend, list, input), copy, 1, 1}));
  take(list.download(copy, output));
  take(list.freeze());
  for (input[0] = 1; input[0] < 4; ++input[0]) {
    take(list.run());
    EXPECT_EQ(output, input);
  }
  EXPECT_EQ(tally_.dispatches, 1);
}

TEST_F(OnVulkan, TheScorerWaitsOnceACall) {
  const std::string bytes =
      random_model({.vocab_size = 200, .layers = 2, .heads = 2, .width = 32, .context_length = 32}).bytes();
  const SentenceModel model = take(SentenceModel::load(bytes_of(bytes), {open()}));
  const SentenceModel on_cpu = take(SentenceModel::load(bytes_of(bytes), {.precision = Precision::exact}));
  for (const std::int32_t id : {10, 20}) {
    const std::string context = spelled(std::array{id, id + 1, id + 2});
    const std::vector texts{spelled(std::array{id + 3, id + 4}), spelled(std::array{id + 5, id + 6})};
    tally_ = {};
    const std::vector<double> scores = take(model.score_sentences(context, texts));
    const std::vector<double> expected = take(on_cpu.score_sentences(context, texts));
    for (std::size_t i = 0; i < texts.size(); ++i) EXPECT_NEAR(scores[i], expected[i], 0.01);
  }
  EXPECT_EQ(tally_.waits, 1);
}

}  // namespace
}  // namespace llmcore::test
