#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <utility>

#include "backend/reference.hpp"
#include "backend/state.hpp"
#include "base/error.hpp"
#include "gpu/device.hpp"
#include "gpu/shader_interface.hpp"
#include "gpu/vulkan/vulkan.hpp"

namespace llmcore::test {

template <typename T>
Buffer<T> uploaded(const Backend& backend, CommandList& list, const std::vector<T>& values) {
  const Buffer<T> buffer = take(backend.allocate<T>(values.size()));
  take(list.upload(values, buffer));
  return buffer;
}

inline std::vector<float> run_and_read(CommandList& list, const Buffer<float>& buffer) {
  std::vector<float> values(buffer.size());
  take(list.download(buffer, values));
  take(list.run());
  return values;
}

/// Sends each token to two experts, some of them out of range, and leaves the first row of each expert out.
inline void expect_experts(const Backend& backend, const StoredMatrix& stored, std::size_t experts,
                           std::size_t tokens) {
  const std::size_t expert_rows = stored.rows / experts;
  const std::size_t rows = expert_rows - 1;
  const std::vector<float> input = gaussian_values(tokens * stored.columns, 2);
  const std::vector<float> bias = gaussian_values(experts * rows, 3);
  Random random(tokens);
  std::vector<std::int32_t> ids(2 * tokens);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    ids[i] = i % 9 == 8 ? random.pick({-1, static_cast<std::int32_t>(experts), INT32_MAX})
                        : static_cast<std::int32_t>(random.below(experts));
  }
  CommandList list = take(backend.make_command_list());
  const Buffer<float> buffer = take(backend.allocate(ids.size() * rows));
  take(list.multiply({.matrix = take(backend.prepare(stored.view())),
                      .input = uploaded(backend, list, input),
                      .output = buffer,
                      .count = tokens,
                      .rows = {1, expert_rows},
                      .bias = uploaded(backend, list, bias),
                      .experts = {experts, 2, uploaded(backend, list, ids)}}));
  const std::vector<float> output = run_and_read(list, buffer);
  const ExpectedValues all = expected_product(stored, input, Precision::high);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const auto actual = std::span(output).subspan(i * rows, rows);
    const auto expert = static_cast<std::size_t>(ids[i]);
    if (expert >= experts) {
      EXPECT_TRUE(std::all_of(actual.begin(), actual.end(), [](float value) { return std::isnan(value); }))
          << i;
      continue;
    }
    const Expected* const sums = &all[i / 2 * stored.rows + expert * expert_rows + 1];
    ASSERT_TRUE(matches(actual, plus({sums, sums + rows}, std::span(bias).subspan(expert * rows, rows))))
        << i;
  }
}

/// A context and branches of three queries, in an F16 cache whose slots are the list reversed. An entry of
/// NaN lies before each branch.
inline void expect_attention(const Backend& backend, const Heads& heads, std::int32_t context,
                             std::int32_t branches, Precision precision) {
  const std::int32_t slots = context + 4 * branches;
  const std::size_t width = heads.queries * heads.width, key_width = heads.keys * heads.width;
  std::vector<std::int32_t> list_of_slots(slots), paths;
  std::iota(list_of_slots.rbegin(), list_of_slots.rend(), 0);
  std::vector<float> keys = gaussian_values(slots * key_width, 1),
                     values = gaussian_values(slots * key_width, 2);
  for (std::int32_t begin = context + 1; begin < slots; begin += 4) {
    for (std::int32_t end = begin + 1; end < begin + 4; ++end)
      paths.insert(paths.end(), {context, begin, end});
    std::fill_n(&values[list_of_slots[begin - 1] * key_width], key_width, std::nanf(""));
  }
  const auto round_and_pack = [](std::vector<float>& numbers) {
    std::vector<std::uint16_t> halves(numbers.size());
    std::transform(numbers.begin(), numbers.end(), halves.begin(), [](float x) { return float_to_f16(x); });
    std::transform(halves.begin(), halves.end(), numbers.begin(),
                   [](std::uint16_t x) { return f16_to_float(x); });
    std::vector<float> packed(halves.size() / 2);
    std::memcpy(packed.data(), halves.data(), 2 * halves.size());
    return packed;
  };
  const std::vector<float> packed_keys = round_and_pack(keys), packed_values = round_and_pack(values);
  const std::size_t count = paths.size() / 3;
  const std::vector<float> queries = gaussian_values(count * width, 3);
  CommandList list = take(backend.make_command_list());
  const Buffer<float> output = take(backend.allocate(queries.size()));
  take(list.attend({uploaded(backend, list, queries),
                    output,
                    count,
                    heads,
                    0.25F,
                    {uploaded(backend, list, packed_keys), uploaded(backend, list, packed_values),
                     list_of_slots.size(), CacheType::f16},
                    uploaded(backend, list, list_of_slots),
                    uploaded(backend, list, paths),
                    context + std::size_t{3},
                    precision}));
  ExpectedValues expected;
  for (std::size_t i = 0; i < count; ++i) {
    std::vector<std::int32_t> path(list_of_slots.begin(), list_of_slots.begin() + context);
    path.insert(path.end(), list_of_slots.begin() + paths[3 * i + 1],
                list_of_slots.begin() + paths[3 * i + 2]);
    for (const double value :
         expected_attention(std::span(queries).subspan(i * width, width), keys, values, path, heads, 0.25))
      expected.push_back({value, precision == Precision::exact ? 2e-4 : 5e-3});
  }
  EXPECT_TRUE(matches(run_and_read(list, output), expected)) << heads.width << " wide, after " << context;
}

/// What the shared layer has asked of a device.
struct Tally {
  int pipelines = 0;
  int dispatches = 0;
  int barriers = 0;
  int waits = 0;
  std::uint32_t most_workgroup_rows = 0;
  std::uint32_t last_workgroups = 0;
  gpu::Constants last_compiled{};
};

/// A real device that claims other capabilities, and keeps a tally.
class WatchedApi final : public gpu::Api {
 public:
  WatchedApi(std::shared_ptr<gpu::Api> api, gpu::Capabilities capabilities, Tally& tally)
      : api_(std::move(api)), capabilities_(std::move(capabilities)), tally_(tally) {}

  const gpu::Capabilities& capabilities() const override { return capabilities_; }
  std::unique_ptr<gpu::Memory> allocate(std::uint64_t bytes, gpu::MemoryKind kind) override {
    return api_->allocate(bytes, kind);
  }
  std::unique_ptr<gpu::Pipeline> compile(std::string_view shader,
                                         std::span<const std::uint32_t> constants) override {
    ++tally_.pipelines;
    std::copy_n(std::as_bytes(constants).begin(), sizeof(gpu::Constants),
                reinterpret_cast<std::byte*>(&tally_.last_compiled));
    return api_->compile(shader, constants);
  }
  std::unique_ptr<gpu::Commands> make_commands() override { return std::make_unique<Watched>(*this); }

 private:
  class Watched final : public gpu::Commands {
   public:
    explicit Watched(WatchedApi& owner) : owner_(owner), commands_(owner.api_->make_commands()) {}

    void begin() override { commands_->begin(); }
    void dispatch(const gpu::Dispatch& dispatch) override {
      for (const gpu::Extent& binding : dispatch.bindings) {
        EXPECT_LE(binding.bytes, owner_.capabilities_.max_binding_bytes);
      }
      ++owner_.tally_.dispatches;
      owner_.tally_.most_workgroup_rows = std::max(owner_.tally_.most_workgroup_rows, dispatch.workgroups[1]);
      owner_.tally_.last_workgroups = dispatch.workgroups[0];
      commands_->dispatch(dispatch);
    }
    void copy(const gpu::Extent& from, const gpu::Extent& to) override { commands_->copy(from, to); }
    void barrier() override {
      ++owner_.tally_.barriers;
      commands_->barrier();
    }
    void submit() override { commands_->submit(); }
    void wait() override {
      ++owner_.tally_.waits;
      commands_->wait();
    }

   private:
    WatchedApi& owner_;
    std::unique_ptr<gpu::Commands> commands_;
  };

  std::shared_ptr<gpu::Api> api_;
  gpu::Capabilities capabilities_;
  Tally& tally_;
};

/// Tests on the best Vulkan device, which are skipped if there is none.
class OnVulkan : public testing::Test {
 protected:
  void SetUp() override {
    static const auto devices =
        guarded("", [] { return gpu::vulkan::describe_devices(*gpu::vulkan::system_instance()); });
    if (!devices) GTEST_SKIP() << devices.error().message;
  }

  Backend open(const std::function<void(gpu::Capabilities&)>& change = {},
               gpu::vulkan::FindShader find_shader = gpu::vulkan::spv) {
    auto api = gpu::vulkan::open_api(gpu::vulkan::system_instance(), 0, false, find_shader);
    gpu::Capabilities capabilities = api->capabilities();
    if (change) change(capabilities);
    return make_backend(gpu::make_device(
        "watched", std::make_shared<WatchedApi>(std::move(api), capabilities, tally_), nullptr));
  }

  Tally tally_;
};

}  // namespace llmcore::test
