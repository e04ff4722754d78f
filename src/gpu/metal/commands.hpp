#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "gpu/api.hpp"
#include "gpu/metal/framework.hpp"

namespace llmcore::gpu::metal {

/// An `MTLBuffer` in shared storage.
class SharedMemory final : public Memory {
 public:
  explicit SharedMemory(Owned buffer)
      : buffer_(std::move(buffer)), bytes_(static_cast<std::byte*>(mtl::contents(buffer_.get()))) {}

  std::byte* mapped() const override { return bytes_; }
  Id buffer() const { return buffer_.get(); }

 private:
  Owned buffer_;
  std::byte* bytes_;
};

/// An `MTLComputePipelineState`. Unlike SPIR-V, MSL leaves the size of a threadgroup to each dispatch.
class ComputePipeline final : public Pipeline {
 public:
  ComputePipeline(Owned state, std::uint32_t threads) : state_(std::move(state)), threads_(threads) {}

  Id state() const { return state_.get(); }
  std::uint32_t threads() const { return threads_; }

 private:
  Owned state_;
  std::uint32_t threads_;
};

/// Commands for `queue`, which is borrowed. If `concurrent`, dispatches overlap unless a barrier parts them.
std::unique_ptr<Commands> make_commands(Id queue, bool concurrent);

}  // namespace llmcore::gpu::metal
