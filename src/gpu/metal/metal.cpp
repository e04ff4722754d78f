#include "gpu/metal/metal.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "gpu/metal/commands.hpp"

namespace llmcore::gpu::metal {
namespace {

/// A Mac's GPU takes 1024 threads in a threadgroup, but fewer of a kernel that needs many registers.
constexpr std::uint32_t threads_for_any_kernel = 256;

/// Needs a pool. A discrete GPU comes before an integrated one.
std::vector<Owned> find_devices() {
  const Owned all(runtime().copy_all_devices());
  std::vector<Owned> devices;
  for (UInteger i = 0; i < ns::count(all.get()); ++i)
    devices.push_back(retained(ns::object_at(all.get(), i)));
  if (devices.empty()) fail(ErrorCode::unsupported, "Metal finds no GPU");
  std::stable_partition(devices.begin(), devices.end(),
                        [](const Owned& device) { return !mtl::is_low_power(device.get()); });
  return devices;
}

Owned make_constant_values(std::span<const std::uint32_t> constants) {
  Owned values = make_object("MTLFunctionConstantValues");
  for (std::size_t id = 0; id < constants.size(); ++id) {
    mtl::set_constant(values.get(), &constants[id], mtl::data_type_uint, id);
  }
  return values;
}

/// The result of `make(&error)`. Only a null result is a failure: warnings come as errors too.
template <typename Make>
Owned built(std::string_view action, std::string_view shader, const Make& make) {
  Id error = nullptr;
  Owned result(make(&error));
  if (!result) {
    fail(ErrorCode::device, "Metal cannot {} the shader {}: {}", action, shader, describe_error(error));
  }
  return result;
}

class MetalApi final : public Api {
 public:
  MetalApi(Owned device, bool plain, FindShader find_shader)
      : device_(std::move(device)),
        queue_(mtl::new_command_queue(device_.get())),
        // On the AMD GPUs of Intel Macs, barriers are reported not to order concurrent dispatches.
        concurrent_(!plain && mtl::supports_family(device_.get(), mtl::family_apple7)),
        find_shader_(find_shader),
        capabilities_{.description = text_of(mtl::name(device_.get())),
                      .max_binding_bytes = mtl::max_buffer_length(device_.get()),
                      .max_threads = threads_for_any_kernel,
                      .unified_memory = true} {
    if (!queue_) fail(ErrorCode::device, "Metal cannot make a command queue");
  }

  const Capabilities& capabilities() const override { return capabilities_; }

  std::unique_ptr<Memory> allocate(std::uint64_t bytes, MemoryKind) override {
    if (bytes > capabilities_.max_binding_bytes) {
      fail(ErrorCode::out_of_memory, "cannot allocate {} bytes: a buffer of this device holds at most {}",
           bytes, capabilities_.max_binding_bytes);
    }
    const AutoreleasePool pool;
    Owned buffer(mtl::new_buffer(device_.get(), std::max<std::uint64_t>(bytes, 1), mtl::storage_mode_shared));
    if (!buffer) fail(ErrorCode::out_of_memory, "Metal cannot allocate {} bytes", bytes);
    return std::make_unique<SharedMemory>(std::move(buffer));
  }

  std::unique_ptr<Pipeline> compile(std::string_view shader,
                                    std::span<const std::uint32_t> constants) override {
    const AutoreleasePool pool;
    const Owned function = built("specialise", shader, [&](Id* error) {
      return mtl::new_function(library(shader), make_string("main0").get(),
                               make_constant_values(constants).get(), error);
    });
    const std::uint32_t threads = constants[0];
    const Owned descriptor = make_object("MTLComputePipelineDescriptor");
    mtl::set_function(descriptor.get(), function.get());
    mtl::set_max_threads(descriptor.get(), threads);
    Owned state = built("make a pipeline of", shader, [&](Id* error) {
      return mtl::new_pipeline_state(device_.get(), descriptor.get(), mtl::pipeline_option_none, nullptr,
                                     error);
    });
    // Metal skips a dispatch that is too wide, and reports nothing.
    if (const UInteger most = mtl::max_threads(state.get()); most < threads) {
      fail(ErrorCode::unsupported, "the shader {} needs {} threads in a threadgroup, but this device runs {}",
           shader, threads, most);
    }
    return std::make_unique<ComputePipeline>(std::move(state), threads);
  }

  std::unique_ptr<Commands> make_commands() override {
    return metal::make_commands(queue_.get(), concurrent_);
  }

 private:
  /// A shader's source is compiled once, and then specialised for each set of constants.
  Id library(std::string_view shader) {
    const std::lock_guard lock(libraries_mutex_);
    if (const auto known = libraries_.find(shader); known != libraries_.end()) return known->second.get();
    return libraries_.emplace(shader, compile_library(shader)).first->second.get();
  }

  Owned compile_library(std::string_view shader) const {
    const std::string_view source = as_text(find_shader_(shader));
    if (source.empty()) fail(ErrorCode::unsupported, "this build lacks the shader {}", shader);
    const Owned options = make_object("MTLCompileOptions");
    mtl::set_fast_math(options.get(), false);
    mtl::set_language_version(options.get(), mtl::language_version_2_3);
    return built("compile", shader, [&](Id* error) {
      return mtl::new_library(device_.get(), make_string(source).get(), options.get(), error);
    });
  }

  Owned device_;
  Owned queue_;
  bool concurrent_;
  FindShader find_shader_;
  Capabilities capabilities_;
  std::mutex libraries_mutex_;
  std::map<std::string, Owned, std::less<>> libraries_;
};

}  // namespace

std::vector<std::string> describe_devices() {
  const AutoreleasePool pool;
  std::vector<std::string> descriptions;
  for (const Owned& device : find_devices()) descriptions.push_back(text_of(mtl::name(device.get())));
  return descriptions;
}

std::shared_ptr<Api> open_api(std::size_t index, bool plain, FindShader find_shader) {
  const AutoreleasePool pool;
  std::vector<Owned> devices = find_devices();
  if (index >= devices.size()) {
    fail(ErrorCode::not_found, "there is no backend metal:{} on this machine; the last is metal:{}", index,
         devices.size() - 1);
  }
  return std::make_shared<MetalApi>(std::move(devices[index]), plain, find_shader);
}

}  // namespace llmcore::gpu::metal
