// The stand-in is worth something only if it fails on mistakes. These tests make them.

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "backend/state.hpp"
#include "gpu/device.hpp"
#include "gpu/metal/framework.hpp"
#include "metal/on_stand_in.hpp"
#include "support/expect.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

namespace metal = gpu::metal;

std::string with_last_replaced(std::string text, std::string_view old, std::string_view replacement) {
  return text.replace(text.rfind(old), old.size(), replacement);
}

std::string norm_source() { return std::string(as_text(metal::msl("norm"))); }

/// Writes the sum of its SIMD group's thread numbers, plus what the output held, at `step` times its number.
constexpr const char* small_kernel = R"(
using namespace metal;
constant uint step [[function_constant(1)]];
constant uint diverge [[function_constant(2)]];
kernel void main0(device uint* values [[buffer(1)]], uint index [[thread_position_in_threadgroup]]) {
  if (index < diverge) threadgroup_barrier(mem_flags::mem_threadgroup);
  values[index * step] = values[index * step] * step + simd_sum(index);
}
)";

class StandIn : public OnStandIn {
 protected:
  static constexpr std::uint32_t threads = 64;

  /// Whether the real layer norm, as `source` has it, gives the right values.
  static bool normalizes(std::string source, std::size_t device, bool in_place = false) {
    constexpr std::size_t width = 300;
    const Backend backend =
        make_backend(gpu::make_device("altered", open_with(std::move(source), device), nullptr));
    const std::vector<float> values = gaussian_values(3 * width, 1);
    const Buffer<float> all = take(backend.allocate(4 * width));
    const Buffer<float> target = all.view(in_place ? 0 : 3 * width);
    std::vector<float> output(width);
    CommandList list = take(backend.make_command_list());
    take(list.upload(values, all));
    take(list.run());
    compute::Recorder recorder(device_of(backend));
    recorder.record(Norm{.input = all,
                         .output = target,
                         .count = 1,
                         .width = width,
                         .gain = all.view(width),
                         .bias = all.view(2 * width),
                         .kind = NormKind::layer,
                         .epsilon = 0});
    recorder.run();
    list = take(backend.make_command_list());
    take(list.download(target, output));
    take(list.run());

    const double mean = std::accumulate(values.begin(), values.begin() + width, 0.0) / width;
    double variance = 0;
    for (std::size_t i = 0; i < width; ++i) variance += std::pow(values[i] - mean, 2) / width;
    std::size_t right = 0;
    for (std::size_t i = 0; i < width; ++i) {
      const double expected =
          (values[i] - mean) / std::sqrt(variance) * values[width + i] + values[2 * width + i];
      right += std::abs(output[i] - expected) < 1e-4;
    }
    return right == width;
  }

  /// Runs `small_kernel` once for each set of constants, on one buffer of zeros.
  static std::vector<std::uint32_t> run_small(const std::vector<std::vector<std::uint32_t>>& runs,
                                              bool with_barriers = true, std::size_t words = threads) {
    const auto api = open_with(small_kernel);
    const auto memory = api->allocate(4 * words, gpu::MemoryKind::device);
    const gpu::Extent bindings[] = {{memory.get(), 0, 4 * words}};
    std::vector<std::unique_ptr<gpu::Pipeline>> pipelines;
    const auto commands = api->make_commands();
    commands->begin();
    for (const auto& constants : runs) {
      commands->dispatch({pipelines.emplace_back(api->compile("small", constants)).get(), bindings});
      if (with_barriers) commands->barrier();
    }
    commands->submit();
    commands->wait();
    std::vector<std::uint32_t> values(words);
    std::memcpy(values.data(), memory->mapped(), 4 * words);
    return values;
  }
};

using StandInDeathTest = StandIn;

TEST_F(StandIn, ShowsABarrierMissingFromAKernel) {
  const std::string broken =
      with_last_replaced(norm_source(), "threadgroup_barrier(mem_flags::mem_threadgroup);", "");
  EXPECT_TRUE(normalizes(norm_source(), backward_device));
  EXPECT_TRUE(normalizes(norm_source(), forward_device));
  EXPECT_FALSE(normalizes(broken, backward_device));
}

TEST_F(StandIn, SharesTheArraysOfAnyVersionOfSpirvCross) {
  const std::string source = with_array_templates(norm_source());
  EXPECT_TRUE(normalizes(source, backward_device));
  const std::string unknown = with_last_replaced(source, "1024> reduced;", "1024> reduced = {};");
  EXPECT_THROW(normalizes(unknown, backward_device), std::exception);
}

TEST_F(StandIn, ShowsABarrierMissingBetweenDispatches) {
  constexpr std::uint32_t sum = 31 * 32 / 2;
  EXPECT_EQ(run_small({{threads, 1}, {threads, 2}}, true, 2 * threads)[0], sum * 2 + sum);
  EXPECT_NE(run_small({{threads, 1}, {threads, 2}}, false, 2 * threads)[0], sum * 2 + sum);
}

TEST_F(StandIn, ShowsSwappedBindings) {
  std::string swapped = with_last_replaced(norm_source(), "[[buffer(4)]]", "[[buffer(3)]]");
  swapped.replace(swapped.find("[[buffer(3)]]"), 13, "[[buffer(4)]]");
  EXPECT_FALSE(normalizes(swapped, forward_device));
}

TEST_F(StandIn, ShowsAValueThatIsReadThroughAnotherArgument) {
  const std::string reads_input = with_last_replaced(norm_source(), "(in_place != 0u)", "false");
  EXPECT_TRUE(normalizes(reads_input, forward_device, true));
  stand_in::faults.separate_arguments = true;
  EXPECT_TRUE(normalizes(norm_source(), forward_device, true));
  EXPECT_FALSE(normalizes(reads_input, forward_device, true));
}

TEST_F(StandIn, RunsSimdGroupsOf32) {
  const std::vector<std::uint32_t> sums = run_small({{threads, 1}});
  EXPECT_THAT(std::span(sums).first(32), testing::Each(496));
  EXPECT_THAT(std::span(sums).last(32), testing::Each(496 + 32 * 32));
}

TEST_F(StandInDeathTest, RejectsAnUnboundBuffer) {
  const std::string moved = with_last_replaced(norm_source(), "[[buffer(4)]]", "[[buffer(13)]]");
  EXPECT_DEATH(normalizes(moved, forward_device), R"(buffer\(13\) is not bound)");
}

TEST_F(StandInDeathTest, RejectsAnAccessPastABuffer) {
  EXPECT_DEATH(run_small({{threads, 1}}, true, threads - 1), "AddressSanitizer: heap-buffer-overflow");
}

TEST_F(StandInDeathTest, RejectsABarrierThatSomeThreadsSkip) {
  EXPECT_DEATH(run_small({{threads, 1, 32}}), "divergent control flow");
}

TEST_F(StandInDeathTest, RejectsAnUnknownSelector) {
  const metal::Method<"setFastMathEnable:", void(bool)> misspelled;
  EXPECT_DEATH(misspelled(metal::make_object("MTLCompileOptions").get(), false),
               "unknown selector setFastMathEnable:");
}

TEST_F(StandInDeathTest, RejectsALeakedObjectAndAMissingPool) {
  const metal::Owned string = metal::make_string("kept");
  EXPECT_DEATH(stand_in::check_for_leaks(objects_before_), "1 leaked objects");
  EXPECT_DEATH(metal::text_of(string.get()), "no pool");
}

}  // namespace
}  // namespace llmcore::test
