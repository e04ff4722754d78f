#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <utility>

#include "backend/state.hpp"
#include "base/error.hpp"
#include "gpu/device.hpp"
#include "gpu/vulkan/vulkan.hpp"

namespace llmcore::test {

/// What the shared layer has asked of a device.
struct Tally {
  int pipelines = 0;
  int dispatches = 0;
  int barriers = 0;
  int waits = 0;
  std::uint32_t most_group_rows = 0;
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
      owner_.tally_.most_group_rows = std::max(owner_.tally_.most_group_rows, dispatch.groups[1]);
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

  Backend open(const std::function<void(gpu::Capabilities&)>& change = {}) {
    auto api = gpu::vulkan::open_api(gpu::vulkan::system_instance(), 0, false);
    gpu::Capabilities capabilities = api->capabilities();
    if (change) change(capabilities);
    return make_backend(gpu::make_device(
        "watched", std::make_shared<WatchedApi>(std::move(api), capabilities, tally_), nullptr));
  }

  Tally tally_;
};

}  // namespace llmcore::test
