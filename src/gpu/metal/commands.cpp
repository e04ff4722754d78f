#include "gpu/metal/commands.hpp"

#include <algorithm>
#include <array>
#include <variant>
#include <vector>

#include "base/arithmetic.hpp"
#include "base/error.hpp"

namespace llmcore::gpu::metal {
namespace {

/// Where spirv-cross puts a shader's push constants.
constexpr UInteger arguments_index = 0;

struct Launch {
  const ComputePipeline* pipeline = nullptr;
  mtl::Size workgroups{};
  std::size_t binding_count = 0;
  std::size_t argument_bytes = 0;
  std::array<Extent, max_bindings> bindings{};
  std::array<std::byte, max_argument_bytes> arguments{};
};

struct Copy {
  Extent from{};
  Extent to{};
};

struct Barrier {};

Id buffer_of(const Extent& extent) { return static_cast<const SharedMemory*>(extent.memory)->buffer(); }

/// Fills a command buffer, which has one open encoder at a time: for dispatches or for copies. Metal tracks
/// the buffers that each encoder uses and orders encoders by them, so only barriers within one are ours to
/// add.
class Encoders {
 public:
  Encoders(Id command_buffer, bool concurrent) : command_buffer_(command_buffer), concurrent_(concurrent) {}
  Encoders(const Encoders&) = delete;
  Encoders& operator=(const Encoders&) = delete;
  ~Encoders() { end(); }

  void operator()(const Launch& launch) {
    if (!compute_) {
      end();
      const UInteger type = concurrent_ ? mtl::dispatch_type_concurrent : mtl::dispatch_type_serial;
      compute_ = checked(mtl::compute_encoder(command_buffer_, type));
    }
    mtl::set_pipeline_state(compute_, launch.pipeline->state());
    if (launch.argument_bytes > 0) {
      mtl::set_bytes(compute_, launch.arguments.data(), launch.argument_bytes, arguments_index);
    }
    for (std::size_t i = 0; i < launch.binding_count; ++i) {
      mtl::set_buffer(compute_, buffer_of(launch.bindings[i]), launch.bindings[i].offset, first_binding + i);
    }
    mtl::dispatch_threadgroups(compute_, launch.workgroups, {.width = launch.pipeline->threads()});
  }

  void operator()(const Copy& copy) {
    if (!blit_) {
      end();
      blit_ = checked(mtl::blit_encoder(command_buffer_));
    }
    mtl::copy_buffer(blit_, buffer_of(copy.from), copy.from.offset, buffer_of(copy.to), copy.to.offset,
                     copy.from.bytes);
  }

  void operator()(Barrier) {
    if (blit_) end();  // It has no barrier of its own.
    if (compute_ && concurrent_) mtl::memory_barrier(compute_, mtl::barrier_scope_buffers);
  }

 private:
  static Id checked(Id encoder) {
    if (!encoder) fail(ErrorCode::device, "Metal cannot make a command encoder");
    return encoder;
  }

  void end() {
    mtl::end_encoding(compute_ ? compute_ : blit_);
    compute_ = blit_ = nullptr;
  }

  Id command_buffer_;
  bool concurrent_;
  Id compute_ = nullptr;
  Id blit_ = nullptr;
};

/// Keeps commands in a list until they are submitted. A queue has room for 64 unfinished command buffers and
/// then blocks, so none may be left behind by a recording that is given up.
class CommandList final : public Commands {
 public:
  CommandList(Id queue, bool concurrent) : queue_(queue), concurrent_(concurrent) {}
  ~CommandList() override {
    const AutoreleasePool pool;
    mtl::wait_until_completed(submitted_.get());
  }

  void begin() override { commands_.clear(); }

  void dispatch(const Dispatch& dispatch) override {
    // MSL pads a struct to the alignment of its widest vector, and Metal wants all of it bound.
    Launch launch{.pipeline = static_cast<const ComputePipeline*>(dispatch.pipeline),
                  .workgroups = {dispatch.workgroups[0], dispatch.workgroups[1]},
                  .binding_count = dispatch.bindings.size(),
                  .argument_bytes = round_up(dispatch.arguments.size(), 16)};
    std::copy(dispatch.bindings.begin(), dispatch.bindings.end(), launch.bindings.begin());
    std::copy(dispatch.arguments.begin(), dispatch.arguments.end(), launch.arguments.begin());
    // Vulkan takes an empty dispatch or copy for nothing to do, and Metal for a mistake.
    if (launch.workgroups.width > 0 && launch.workgroups.height > 0) commands_.emplace_back(launch);
  }

  void copy(const Extent& from, const Extent& to) override {
    if (from.bytes > 0) commands_.emplace_back(Copy{from, to});
  }

  void barrier() override { commands_.emplace_back(Barrier{}); }

  void submit() override {
    const AutoreleasePool pool;
    Owned command_buffer = retained(mtl::command_buffer(queue_));
    if (!command_buffer) fail(ErrorCode::device, "Metal cannot make a command buffer");
    encode(command_buffer.get());
    mtl::commit(command_buffer.get());
    submitted_ = std::move(command_buffer);
  }

  void wait() override {
    const AutoreleasePool pool;
    const Owned command_buffer = std::move(submitted_);
    if (!command_buffer) return;
    mtl::wait_until_completed(command_buffer.get());
    if (mtl::status(command_buffer.get()) == mtl::status_completed) return;
    const Id error = mtl::error(command_buffer.get());
    fail(ns::code(error) == mtl::error_out_of_memory ? ErrorCode::out_of_memory : ErrorCode::device,
         "Metal did not finish a submission: {}", describe_error(error));
  }

 private:
  void encode(Id command_buffer) const {
    Encoders encoders(command_buffer, concurrent_);
    for (const auto& command : commands_) std::visit(encoders, command);
  }

  Id queue_;
  bool concurrent_;
  std::vector<std::variant<Launch, Copy, Barrier>> commands_;
  Owned submitted_;
};

}  // namespace

std::unique_ptr<Commands> make_commands(Id queue, bool concurrent) {
  return std::make_unique<CommandList>(queue, concurrent);
}

}  // namespace llmcore::gpu::metal
