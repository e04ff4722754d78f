// The real shaders on a mock of the worst that the specification allows: F16 subnormals are flushed, and F16
// is packed by truncation. The mock also stands in for cooperative matrices, which lavapipe lacks.

#include <filesystem>
#include <map>

#include "backend/reference.hpp"
#include "gpu/vulkan/on_vulkan.hpp"
#include "llmcore/quant/encode.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/files.hpp"
#include "support/locations.hpp"
#include "support/random_layout.hpp"
#include "support/run_cli.hpp"
#include "support/system.hpp"

namespace llmcore::test {
namespace {

constexpr std::string_view awkward_halves = R"(
uint flushed(uint two) {
  return two & ((two & 0x7C00u) == 0u ? 0xFFFF8000u : ~0u) & ((two & 0x7C000000u) == 0u ? 0x8000FFFFu : ~0u);
}
vec2 unpack_flushing(uint two) { return unpackHalf2x16(flushed(two)); }
uint pack_truncating(vec2 two) { return flushed(packHalf2x16(uintBitsToFloat(floatBitsToUint(two) & 0xFFFFE000u))); }
#define unpackHalf2x16 unpack_flushing
#define packHalf2x16 pack_truncating
)";

/// A thread has a row of the left operand and half a row of the sums. The right operand is its address.
constexpr std::string_view mock_matrices = R"(
#extension GL_KHR_shader_subgroup_shuffle : require
#define gl_SubgroupID (gl_LocalInvocationID.x / 32u)
#define gl_SubgroupInvocationID (gl_LocalInvocationID.x % 32u)
#define subgroupBarrier barrier
struct Left { uvec4 low, high; };
#define Right uvec3
#define Sums mat2x4
const uint by_rows = 0u, by_columns = 1u;
#define ROW(start, stride) (start + gl_SubgroupInvocationID / 2u * stride)
#define HALF(start, stride) (ROW(start, stride) + gl_SubgroupInvocationID % 2u * 2u)
#define load_left(fragment, source, start, stride) fragment = Left(source[ROW(start, stride)], source[ROW(start, stride) + 1u])
#define load_right(fragment, source, start, stride, order) fragment = uvec3(start, stride, order)
#define load_sums(fragment, source, start, stride) \
  fragment = mat2x4(uintBitsToFloat(source[HALF(start, stride)]), uintBitsToFloat(source[HALF(start, stride) + 1u]))
#define store_sums(fragment, target, start, stride) \
  for (uint j = 0u; j < 2u; ++j) target[HALF(start, stride) + j] = floatBitsToUint(fragment[j])
#define multiply_elements matrixCompMult
#define weigh_codes(codes, bias, scale, minimum) \
  packHalf2x16(nearest_halves((vec4(bytes_of(codes)) - bias) * scale + minimum).xz)
mat2x4 multiply_add(Left x, uvec3 w, mat2x4 sums);
)";

/// `RIGHT` is the array that holds the right operands.
constexpr std::string_view mock_multiply_add = R"(
mat2x4 multiply_add(Left x, uvec3 w, mat2x4 before) {
  vec4 low = before[0], high = before[1];
  for (uint i = 0u; i < 128u; ++i) {
    const uint k = i % 16u, own = i / 16u, column = gl_SubgroupInvocationID % 2u * 8u + own;
    const uint line = w.z == by_rows ? k : column, place = w.z == by_rows ? column : k;
    const vec4 term = vec4(unpackHalf2x16((k < 8u ? x.low : x.high)[k / 2u % 4u])[k % 2u] *
                           unpackHalf2x16(RIGHT[w.x + line * w.y + place / 8u][place / 2u % 4u])[place % 2u]);
    low += mix(vec4(0.0), term, equal(uvec4(own), uvec4(0u, 1u, 2u, 3u)));
    high += mix(vec4(0.0), term, equal(uvec4(own), uvec4(4u, 5u, 6u, 7u)));
  }
  return mat2x4(low, high);
}
)";

std::vector<std::uint32_t> compile_awkward(std::string_view shader) {
  const TemporaryFolder folder;
  std::filesystem::copy(source_path("src/gpu/shaders"), folder.path());
  const auto append = [&](std::string_view name, std::string_view text) {
    folder.write(name, contents_of(folder.path(name)).append(text));
  };
  append("common.glsl", awkward_halves);
  append("product_matrix.comp", formatted("#define RIGHT stage{}", mock_multiply_add));
  append("attention_matrix.comp", formatted("#define RIGHT heads{}", mock_multiply_add));
  folder.write("matrices.glsl", mock_matrices);
  if (const auto end = shader.find("_matrix"); end != shader.npos) shader = shader.substr(0, end + 7);
  const std::string source = shader == "product_dot" ? "-DINTEGER_DOT product" : std::string(shader);
  const CliRun glslc = run_shell(
      folder.path(), formatted("'" LLMCORE_GLSLC "' --target-env=vulkan1.2 -o out.spv {}.comp", source));
  if (glslc.status != 0) fail(ErrorCode::invalid_data, "glslc: {}", glslc.err);
  return values_in<std::uint32_t>(contents_of(folder.path("out.spv")));
}

std::span<const std::byte> awkward_shader(std::string_view shader) {
  static std::map<std::string, std::vector<std::uint32_t>> modules;
  auto& module = modules[std::string(shader)];
  if (module.empty()) module = compile_awkward(shader);
  return std::as_bytes(std::span(module));
}

void without_matrices(gpu::Capabilities& capabilities) {
  capabilities.matrix_extension = {};
  capabilities.unpacks_subnormals = false;
}

void with_mock_matrices(gpu::Capabilities& capabilities) {
  capabilities.matrix_extension = "mock";
  capabilities.packs_nearest_halves = capabilities.unpacks_subnormals = false;
  capabilities.max_threads = 128;
}

StoredMatrix gaussian_matrix(const Format& format, std::size_t rows, std::size_t columns, float deviation) {
  StoredMatrix stored = random_matrix(format, rows, columns, 1);
  const std::vector<float> values = gaussian_values(rows * columns, 2, deviation);
  if (format == numbers::f16) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::uint16_t half = float_to_f16(values[i]);
      std::memcpy(&stored.bytes[2 * i], &half, 2);
    }
  } else {
    take(encode(format, rows, columns, values, stored.bytes));
  }
  return stored;
}

std::vector<float> product_of(const Backend& backend, const MatrixView& view, std::span<const float> input,
                              Precision precision) {
  std::vector<float> output(input.size() / view.columns * view.rows);
  take(backend.matmul(take(backend.prepare(view)), input, output, precision));
  return output;
}

class OnAnAwkwardDriver : public OnVulkan {
 protected:
  void SetUp() override {
    if (on_windows) GTEST_SKIP() << "it runs glslc in a POSIX shell";
    OnVulkan::SetUp();
  }
};

TEST_F(OnAnAwkwardDriver, SubnormalHalvesCount) {
  const Backend backend = open(without_matrices, awkward_shader);
  const std::vector<float> input = gaussian_values(256, 3);
  for (const StoredMatrix& stored :
       {gaussian_matrix(layouts::q6_K, 8, 256, 0.02F), gaussian_matrix(layouts::q4_1, 8, 256, 1e-5F),
        gaussian_matrix(numbers::f16, 8, 256, 1e-5F)}) {
    SCOPED_TRACE(stored.format.name());
    const std::vector<float> weights = reference_values(stored.view());
    ASSERT_NE(*std::max_element(weights.begin(), weights.end()), 0);
    std::vector<float> decoded(weights.size());
    take(backend.decode(stored.view(), decoded));
    EXPECT_EQ(first_difference(decoded, weights), -1);
    for (const Precision precision : {Precision::exact, Precision::high}) {
      EXPECT_TRUE(matches(product_of(backend, stored.view(), input, precision),
                          expected_product(stored, input, precision)));
    }
  }
}

TEST_F(OnAnAwkwardDriver, AFusedGateMayBeAloneInHavingSubnormalScales) {
  const Backend backend = open(without_matrices, awkward_shader);
  const StoredMatrix gate = gaussian_matrix(layouts::q4_0, 8, 256, 1e-5F);
  const StoredMatrix up = gaussian_matrix(layouts::q4_0, 8, 256, 1);
  const std::vector<float> input = gaussian_values(256, 3);
  CommandList list = take(backend.make_command_list());
  const Buffer<float> x = uploaded(backend, list, input), output = take(backend.allocate(8));
  take(list.multiply_gated({take(backend.prepare(gate.view())), x},
                           {take(backend.prepare(up.view())), x, output}));
  EXPECT_TRUE(matches(run_and_read(list, output), times(expected_product(gate, input, Precision::high),
                                                        expected_product(up, input, Precision::high))));
  EXPECT_EQ(tally_.dispatches, 1);
}

TEST_F(OnAnAwkwardDriver, CooperativeMatricesRoundWithoutBias) {
  const StoredMatrix stored = gaussian_matrix(layouts::q6_K, 70, 512, 0.02F);
  const std::vector<float> input = gaussian_values(std::size_t{13} * 512, 3);
  const auto output =
      product_of(open(with_mock_matrices, awkward_shader), stored.view(), input, Precision::high);
  EXPECT_EQ(tally_.dispatches, 2);
  const ExpectedValues expected = expected_product(stored, input, Precision::high);
  double products = 0;
  double squares = 0;
  for (std::size_t i = 0; i < output.size(); ++i) {
    products += output[i] * expected[i].value;
    squares += expected[i].value * expected[i].value;
  }
  // Truncating either operand would take 3.5e-4 off.
  EXPECT_NEAR(products / squares, 1, 5e-5);
  EXPECT_LE(relative_rms_error(output, expected), 4e-4);
}

TEST_F(OnAnAwkwardDriver, CooperativeMatricesTakeFactorsAndFp8OfAnySize) {
  const Backend backend = open(with_mock_matrices, awkward_shader);
  constexpr std::size_t rows = 40, count = 9;
  const float factors[] = {1e-20F, -3e20F};
  const std::vector<float> input = gaussian_values(count * 512, 3);
  // Codes of the two lowest exponents, which lie far below the greatest that the format allows.
  BlockLayout small_codes = layouts::mxfp8;
  small_codes.element.number = numbers::e5m2;
  for (const Format& format : {Format(numbers::e5m2), Format(small_codes)}) {
    StoredMatrix stored = random_matrix(format, rows, 512, 1);
    for (std::size_t i = 0; i < stored.bytes.size(); ++i) {
      if (format.number() || i % 33 != 0) stored.bytes[i] &= std::byte{0x87};
    }
    MatrixView view = stored.view();
    view.factors = factors;
    std::vector<float> output = product_of(backend, view, input, Precision::high);
    for (std::size_t i = 0; i < output.size(); ++i) output[i] /= view.factor_of(i % rows);
    EXPECT_TRUE(matches(output, expected_product(stored, input, Precision::high)));
  }
}

TEST_F(OnAnAwkwardDriver, NoKernelSeesAWeightOutsideItsColumns) {
  const Backend backend = open(with_mock_matrices, awkward_shader);
  const Range columns{32, 480};
  const StoredMatrix clean = random_matrix(layouts::q4_1, 3, 512, 1);
  StoredMatrix stored = clean;
  const std::size_t block_bytes = stored.format.block_bytes();
  for (const std::size_t block : {0, 15}) std::memset(&stored.bytes[block * block_bytes], 0xFF, block_bytes);
  const Matrix matrix = take(backend.prepare(stored.view()));
  const std::pair<std::size_t, Precision> cases[] = {
      {1, Precision::exact}, {1, Precision::high}, {9, Precision::high}};
  for (const auto& [count, precision] : cases) {
    const std::vector<float> input = gaussian_values(count * columns.size(), 2);
    CommandList list = take(backend.make_command_list());
    const Buffer<float> output = take(backend.allocate(count * 3));
    take(list.multiply({matrix, uploaded(backend, list, input), output, count, {}, columns, precision}));
    EXPECT_TRUE(matches(run_and_read(list, output), expected_product(clean, input, precision, {}, columns)));
  }
}

TEST_F(OnAnAwkwardDriver, CooperativeMatricesTakeACodebookOfSevenBits) {
  const Format format = random_layout(23);
  ASSERT_EQ(format.layout()->element.number.bits(), 7U);
  const StoredMatrix stored = random_matrix(format, 35, 3 * format.block_elements(), 23);
  const std::vector<float> input = gaussian_values(9 * stored.columns, 9);
  EXPECT_TRUE(
      matches(product_of(open(with_mock_matrices, awkward_shader), stored.view(), input, Precision::fast),
              expected_product(stored, input, Precision::fast)));
}

TEST_F(OnAnAwkwardDriver, CooperativeMatricesFuseAGate) {
  const StoredMatrix gate = gaussian_matrix(layouts::q4_0, 40, 256, 0.01F),
                     up = gaussian_matrix(layouts::q4_0, 40, 256, 1);
  const std::vector<float> input = gaussian_values(std::size_t{9} * 256, 3);
  const Backend backend = open(with_mock_matrices, awkward_shader);
  CommandList list = take(backend.make_command_list());
  const Buffer<float> x = uploaded(backend, list, input),
                      output = take(backend.allocate(std::size_t{9} * 40));
  take(list.multiply_gated(
      {.matrix = take(backend.prepare(gate.view())), .input = x, .count = 9, .activation = Activation::silu},
      {take(backend.prepare(up.view())), x, output, 9}));
  EXPECT_TRUE(matches(run_and_read(list, output),
                      times(activated(expected_product(gate, input, Precision::high), Activation::silu),
                            expected_product(up, input, Precision::high))));
  EXPECT_EQ(tally_.dispatches, 2);
}

TEST_F(OnAnAwkwardDriver, CooperativeMatricesAttend) {
  const Backend backend = open(with_mock_matrices, awkward_shader);
  expect_attention(backend, {6, 2, 16}, 40, 12, Precision::high);
  EXPECT_EQ(tally_.dispatches, 1);
  expect_attention(backend, {4, 1, 48}, 300, 2, Precision::high);
  EXPECT_EQ(tally_.dispatches, 3) << "few queries split a long path";
}

TEST_F(OnAnAwkwardDriver, ProductsShareTheirInputInF16UntilItChanges) {
  const Backend backend = open(
      [](gpu::Capabilities& capabilities) {
        with_mock_matrices(capabilities);
        capabilities.packs_nearest_halves =
            true;  // For the mock of arithmetic in F16, which packs exact values.
        capabilities.compute_units = 1;
      },
      awkward_shader);
  constexpr std::size_t rows = 70, columns = 384, count = 40;
  const StoredMatrix stored = random_matrix(layouts::q4_0, rows, columns, 1);
  const Matrix matrix = take(backend.prepare(stored.view()));
  const std::vector<float> first = gaussian_values(count * columns, 2),
                           second = gaussian_values(count * columns, 3);
  CommandList list = take(backend.make_command_list());
  const Buffer<float> x = uploaded(backend, list, first), output = take(backend.allocate(3 * count * rows));
  take(list.multiply({matrix, x, output, count}));
  take(list.multiply({matrix, x, output.view(count * rows), count}));
  take(list.upload(second, x));
  take(list.multiply({matrix, x, output.view(2 * count * rows), count}));
  ExpectedValues expected;
  for (const auto* input : {&first, &first, &second}) {
    const ExpectedValues part = expected_product(stored, *input, Precision::high);
    expected.insert(expected.end(), part.begin(), part.end());
  }
  EXPECT_TRUE(matches(run_and_read(list, output), expected));
  EXPECT_EQ(tally_.dispatches, 5);
}

TEST_F(OnAnAwkwardDriver, CooperativeMatricesMultiplyExperts) {
  expect_experts(open(with_mock_matrices, awkward_shader), random_matrix(layouts::q4_0, 3 * 41, 512, 1), 3,
                 14);
  EXPECT_EQ(tally_.dispatches, 3) << "routing, F16 and the product";
}

}  // namespace
}  // namespace llmcore::test
