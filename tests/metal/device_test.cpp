// What the common suite does not ask of the Metal device: its names, its limits and its failures.

#include <gmock/gmock.h>

#include <cmath>

#include "backend/reference.hpp"
#include "backend/state.hpp"
#include "llmcore/backend/backend.hpp"
#include "llmcore/quant/layouts.hpp"
#include "metal/on_stand_in.hpp"
#include "support/expect.hpp"
#include "support/random_layout.hpp"

namespace llmcore::test {
namespace {

class MetalDevice : public OnStandIn {
 protected:
  Result<void> multiply() {
    return backend_->matmul(take(backend_->prepare(stored_.view())), input_, output_, Precision::exact);
  }

  void TearDown() override {
    backend_.reset();
    OnStandIn::TearDown();
  }

  std::optional<Backend> backend_ = take(Backend::open("metal"));
  const StoredMatrix stored_ = random_matrix(layouts::q4_0, 5, 64, 1);
  const std::vector<float> input_ = gaussian_values(64, 2);
  std::vector<float> output_ = std::vector<float>(5);
};

TEST_F(MetalDevice, ListsTheBestDeviceFirst) {
  std::vector<std::string> listed;
  for (const DeviceInfo& device : take(Backend::list()))
    listed.push_back(device.name + " " + device.description);
  EXPECT_THAT(listed, testing::IsSupersetOf({"metal:0 stand-in, backward", "metal:1 stand-in, forward"}));
  EXPECT_EQ(backend_->info().name, "metal:0");
  EXPECT_TRUE(fails_with(Backend::open("metal:2"), ErrorCode::not_found, "metal:2"));
}

TEST_F(MetalDevice, SaysWhenThereIsNoGpu) {
  stand_in::faults.no_devices = true;
  EXPECT_TRUE(fails_with(Backend::open("metal"), ErrorCode::unsupported, "no GPU"));
  for (const DeviceInfo& device : take(Backend::list())) EXPECT_FALSE(device.name.starts_with("metal"));
}

TEST_F(MetalDevice, KeepsPipelinesAndUsesOneCommandBufferASubmission) {
  const Matrix matrix = take(backend_->prepare(stored_.view()));
  take(backend_->matmul(matrix, input_, output_));
  const int libraries = stand_in::counts.libraries;
  const int pipelines = stand_in::counts.pipelines;
  const int command_buffers = stand_in::counts.command_buffers;
  const int objects = stand_in::counts.live_objects;
  for (int call = 0; call < 3; ++call) take(backend_->matmul(matrix, input_, output_));
  EXPECT_EQ(stand_in::counts.pipelines, pipelines);
  EXPECT_EQ(stand_in::counts.command_buffers, command_buffers + 3);
  EXPECT_EQ(stand_in::counts.live_objects, objects);

  take(backend_->matmul(take(backend_->prepare(random_matrix(layouts::q8_0, 5, 64, 1).view())), input_,
                        output_));
  EXPECT_EQ(stand_in::counts.pipelines, pipelines + 1);
  EXPECT_EQ(stand_in::counts.libraries, libraries);
}

TEST_F(MetalDevice, PassesOnTheCompilersMessages) {
  const std::uint32_t constants[] = {32};
  const auto api =
      open_with("kernel void main0(uint i [[thread_position_in_threadgroup]]) { undeclared(); }");
  EXPECT_TRUE(throws([&] { return api->compile("broken", constants); }, ErrorCode::device, "undeclared"));
}

TEST_F(MetalDevice, PassesOnAFailedSubmissionAndRecovers) {
  stand_in::faults.submission_error = 2;
  EXPECT_TRUE(fails_with(multiply(), ErrorCode::device, "Execution was aborted"));
  stand_in::faults.submission_error = 8;
  EXPECT_TRUE(fails_with(multiply(), ErrorCode::out_of_memory, "Execution was aborted"));
  stand_in::faults = {};
  EXPECT_TRUE(succeeds(multiply()));
  EXPECT_TRUE(matches(output_, expected_product(stored_, input_, Precision::exact)));
}

TEST_F(MetalDevice, RespectsTheDevicesLimits) {
  EXPECT_TRUE(fails_with(backend_->allocate(stand_in::max_buffer_bytes / 4 + 1), ErrorCode::out_of_memory,
                         "at most"));
  stand_in::faults = {.no_memory = true};
  EXPECT_TRUE(fails_with(backend_->allocate(1), ErrorCode::out_of_memory, "cannot allocate"));
  stand_in::faults = {.pipeline_threads = 1};
  EXPECT_TRUE(fails_with(multiply(), ErrorCode::unsupported, "this device runs 1"));
}

TEST_F(MetalDevice, ASubmissionThatNobodyWaitsForEndsWithItsCommands) {
  const auto api = gpu::metal::open_api(backward_device, true);
  const auto memory = api->allocate(8, gpu::MemoryKind::device);
  memory->mapped()[0] = std::byte{7};
  auto commands = api->make_commands();
  commands->begin();
  commands->copy({memory.get(), 0, 4}, {memory.get(), 4, 4});
  commands->submit();
  commands.reset();
  EXPECT_EQ(memory->mapped()[4], std::byte{7});
}

TEST_F(MetalDevice, OperationsInPlaceDoNotRelyOnArgumentsOverlapping) {
  constexpr std::size_t width = 64;
  const Matrix matrix = take(backend_->prepare(random_matrix(layouts::q8_2f, width, width, 1).view()));
  const std::vector<float> values = gaussian_values(2 * width, 2);
  const auto results = [&] {
    const Buffer<float> x = take(backend_->allocate(2 * width));
    const Buffer<float> other = x.view(width);
    std::vector<float> output(width);
    compute::Recorder recorder(device_of(*backend_));
    recorder.record(compute::Upload{std::as_bytes(std::span(values)), x});
    recorder.record(compute::Fold{x, 1, {matrix, x}});
    recorder.record(compute::Multiply{{.matrix = matrix, .input = other, .output = x, .residual = x}});
    recorder.record(Norm{x, x, 1, width, other, other, NormKind::layer});
    recorder.record(LogSoftmax{x, x, 1, width});
    recorder.record(compute::Download{x, std::as_writable_bytes(std::span(output))});
    recorder.run();
    return output;
  };
  const std::vector<float> expected = results();
  stand_in::faults.separate_arguments = true;
  EXPECT_EQ(results(), expected);
}

// Among these values are products that are -0, which spirv-cross's own `precise` product loses.
TEST_F(MetalDevice, RandomLayoutsDecodeToTheWalkersBitsAndMultiply) {
  for (std::uint64_t seed = 0; seed < 48; ++seed) {
    SCOPED_TRACE(seed);
    const Format format = random_layout(seed);
    const StoredMatrix stored = random_matrix(format, 3, 2 * format.block_elements(), seed);
    const std::vector<float> expected = reference_values(stored.view());
    const std::vector<float> input = gaussian_values(stored.columns, seed);
    for (const Matrix& matrix :
         {take(backend_->in_place(stored.view())), take(backend_->prepare(stored.view()))}) {
      std::vector<float> values(expected.size());
      take(backend_->decode(matrix, values));
      EXPECT_EQ(first_difference(values, expected), -1);
      std::vector<float> sums(stored.rows);
      take(backend_->matmul(matrix, input, sums, Precision::exact));
      EXPECT_TRUE(matches(sums, expected_product(stored, input, Precision::exact)));
    }
  }
}

}  // namespace
}  // namespace llmcore::test
