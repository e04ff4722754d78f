#include "gpu/vulkan/vulkan.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "gpu/vulkan/physical_device.hpp"
#include "io/system/os.hpp"

namespace llmcore::gpu::vulkan {

struct Instance {
  explicit Instance(Loader loader)
      : library(reinterpret_cast<PFN_vkGetInstanceProcAddr>(loader)), handle(make_instance(library)) {}

  vk::raii::Context library;
  vk::raii::Instance handle;
};

namespace {

constexpr auto storage = vk::DescriptorType::eStorageBuffer;
constexpr auto compute_stage = vk::ShaderStageFlagBits::eCompute;

/// Vulkan-Hpp's errors refer to a static object. Made before any of the host's, it outlives their
/// destructors.
[[gnu::constructor(101)]] void make_error_category() { vk::errorCategory(); }

/// Set just before a driver's own exit handlers run. Lavapipe's take its compiler apart.
std::atomic<bool> driver_has_exited = false;

/// Handlers run last first, so this has to follow each step in which a driver registers some.
int watch_for_exit() {
  return std::atexit([] { driver_has_exited = true; });
}

PhysicalDevice choose(const vk::raii::Instance& instance, std::size_t index) {
  std::vector<PhysicalDevice> devices = usable_devices(instance);
  if (index >= devices.size()) {
    std::vector<std::string> names;
    for (const PhysicalDevice& device : devices) {
      names.push_back(formatted("vulkan:{} ({})", names.size(), device.name()));
    }
    fail(ErrorCode::not_found, "there is no backend vulkan:{} on this machine; it has {}", index,
         joined(names));
  }
  return std::move(devices[index]);
}

/// An open device, and the one layout that all pipelines share.
struct Context {
  Context(std::shared_ptr<const Instance> parent, std::size_t index, bool plain)
      : instance(std::move(parent)),
        physical(choose(instance->handle, index)),
        capabilities(physical.capabilities(plain)),
        push_descriptors(!plain && physical.has(VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME)),
        family(*physical.compute_family()),
        device(make_device(physical, capabilities, push_descriptors)),
        queue(device, family, 0),
        set_layout(make_set_layout()),
        layout(make_layout()),
        cache(device, vk::PipelineCacheCreateInfo{}) {}

  vk::raii::DescriptorSetLayout make_set_layout() const {
    std::array<vk::DescriptorSetLayoutBinding, max_bindings> bindings;
    for (std::uint32_t i = 0; i < max_bindings; ++i)
      bindings[i] = {first_binding + i, storage, 1, compute_stage};
    vk::DescriptorSetLayoutCreateInfo info{.bindingCount = max_bindings, .pBindings = bindings.data()};
    if (push_descriptors) info.flags = vk::DescriptorSetLayoutCreateFlagBits::ePushDescriptorKHR;
    return {device, info};
  }

  vk::raii::PipelineLayout make_layout() const {
    const vk::PushConstantRange arguments{compute_stage, 0, max_argument_bytes};
    return {device, vk::PipelineLayoutCreateInfo{.setLayoutCount = 1,
                                                 .pSetLayouts = &*set_layout,
                                                 .pushConstantRangeCount = 1,
                                                 .pPushConstantRanges = &arguments}};
  }

  std::shared_ptr<const Instance> instance;
  PhysicalDevice physical;
  Capabilities capabilities;
  bool push_descriptors;
  std::uint32_t family;
  vk::raii::Device device;
  std::mutex queue_mutex;
  vk::raii::Queue queue;
  vk::raii::DescriptorSetLayout set_layout;
  vk::raii::PipelineLayout layout;
  vk::raii::PipelineCache cache;
};

class VulkanMemory final : public Memory {
 public:
  VulkanMemory(const Context& context, std::uint64_t bytes, MemoryKind kind)
      : buffer_(context.device, vk::BufferCreateInfo{.size = bytes,
                                                     .usage = vk::BufferUsageFlagBits::eStorageBuffer |
                                                              vk::BufferUsageFlagBits::eTransferSrc |
                                                              vk::BufferUsageFlagBits::eTransferDst}) {
    using Flag = vk::MemoryPropertyFlagBits;
    const bool map = kind != MemoryKind::device || context.capabilities.unified_memory;
    const vk::MemoryPropertyFlags needed =
        map ? Flag::eHostVisible | Flag::eHostCoherent : Flag::eDeviceLocal;
    vk::MemoryPropertyFlags wanted;
    if (kind == MemoryKind::device) wanted = Flag::eDeviceLocal;
    if (kind == MemoryKind::download) wanted = Flag::eHostCached;

    const vk::MemoryRequirements requirements = buffer_.getMemoryRequirements();
    const vk::PhysicalDeviceMemoryProperties memory = context.physical.handle().getMemoryProperties();
    // A heap may be full, or small, while another that serves too has room.
    std::exception_ptr failure;
    for (const bool preferred : {true, false}) {
      for (std::uint32_t i = 0; i < memory.memoryTypeCount && !*memory_; ++i) {
        const vk::MemoryType& type = memory.memoryTypes[i];
        if (!(requirements.memoryTypeBits >> i & 1) || (type.propertyFlags & needed) != needed ||
            ((type.propertyFlags & wanted) == wanted) != preferred ||
            memory.memoryHeaps[type.heapIndex].size < requirements.size) {
          continue;
        }
        if (type.propertyFlags & Flag::eDeviceCoherentAMD) continue;  // It needs a feature that is off.
        try {
          memory_ =
              context.device.allocateMemory({.allocationSize = requirements.size, .memoryTypeIndex = i});
        } catch (const vk::OutOfDeviceMemoryError&) {
          failure = std::current_exception();
        }
      }
    }
    if (!*memory_) {
      if (failure) std::rethrow_exception(failure);
      fail(ErrorCode::out_of_memory, "Vulkan: no memory of the device can hold {} bytes", bytes);
    }
    buffer_.bindMemory(*memory_, 0);
    if (map) mapped_ = static_cast<std::byte*>(memory_.mapMemory(0, VK_WHOLE_SIZE, {}));
  }

  std::byte* mapped() const override { return mapped_; }
  static vk::Buffer of(const Extent& range) {
    return *static_cast<const VulkanMemory*>(range.memory)->buffer_;
  }

 private:
  vk::raii::DeviceMemory memory_{nullptr};
  vk::raii::Buffer buffer_;
  std::byte* mapped_ = nullptr;
};

bool uses_matrices(std::string_view shader) { return shader.ends_with("_matrix"); }

struct VulkanPipeline final : Pipeline {
  VulkanPipeline(const Context& context, std::string_view shader, std::span<const std::byte> code,
                 std::span<const std::uint32_t> constants) {
    if (code.empty()) fail(ErrorCode::unsupported, "Vulkan: this build has no shader {}", shader);
    if (driver_has_exited && context.capabilities.software) {
      fail(ErrorCode::device, "Vulkan: the program is exiting, and this driver can no longer compile {}",
           shader);
    }
    const vk::raii::ShaderModule module(
        context.device,
        {.codeSize = code.size(), .pCode = reinterpret_cast<const std::uint32_t*>(code.data())});

    std::vector<vk::SpecializationMapEntry> entries;
    for (std::uint32_t id = 0; id < constants.size(); ++id) entries.push_back({id, 4 * id, 4});
    const vk::SpecializationInfo specialization{static_cast<std::uint32_t>(entries.size()), entries.data(),
                                                constants.size_bytes(), constants.data()};
    vk::PipelineShaderStageCreateInfo stage{
        .stage = compute_stage, .module = *module, .pName = "main", .pSpecializationInfo = &specialization};
    const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfoEXT size{.requiredSubgroupSize =
                                                                            matrix_subgroup_size};
    if (uses_matrices(shader) && !context.capabilities.matrix_extension.empty()) {
      stage.pNext = &size;
      stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroupsEXT;
    }
    handle = context.device.createComputePipeline(context.cache, {.stage = stage, .layout = *context.layout});
  }

  vk::raii::Pipeline handle{nullptr};
};

class VulkanCommands final : public Commands {
 public:
  explicit VulkanCommands(Context& context)
      : context_(context),
        pool_(context.device, vk::CommandPoolCreateInfo{.queueFamilyIndex = context.family}),
        buffer_(std::move(
            context.device.allocateCommandBuffers({.commandPool = *pool_, .commandBufferCount = 1}).front())),
        fence_(context.device, vk::FenceCreateInfo{}) {}

  void begin() override {
    attempt("starting to record", [&] {
      pool_.reset({});
      sets_used_ = 0;
      bound_ = nullptr;
      buffer_.begin({});
      recording_ = true;
    });
    barrier();
  }

  void dispatch(const Dispatch& dispatch) override {
    if (std::exchange(bound_, dispatch.pipeline) != dispatch.pipeline) {
      buffer_.bindPipeline(bind_point, *static_cast<const VulkanPipeline*>(dispatch.pipeline)->handle);
    }
    bind(dispatch.bindings);
    buffer_.pushConstants<std::byte>(
        *context_.layout, compute_stage, 0,
        {static_cast<std::uint32_t>(dispatch.arguments.size()), dispatch.arguments.data()});
    buffer_.dispatch(dispatch.workgroups[0], dispatch.workgroups[1], 1);
  }

  void copy(const Extent& from, const Extent& to) override {
    buffer_.copyBuffer(VulkanMemory::of(from), VulkanMemory::of(to),
                       vk::BufferCopy{from.offset, to.offset, from.bytes});
  }

  void barrier() override {
    barrier_before(stages, writes | vk::AccessFlagBits::eShaderRead | vk::AccessFlagBits::eTransferRead);
  }

  void submit() override {
    attempt("submitting", [&] {
      if (std::exchange(recording_, false)) {
        barrier_before(vk::PipelineStageFlagBits::eHost, vk::AccessFlagBits::eHostRead);
        buffer_.end();
      }
      context_.device.resetFences(*fence_);
      const std::lock_guard lock(context_.queue_mutex);
      context_.queue.submit(vk::SubmitInfo{.commandBufferCount = 1, .pCommandBuffers = &*buffer_}, *fence_);
    });
  }

  void wait() override {
    attempt("waiting", [&] {
      while (context_.device.waitForFences(*fence_, true, UINT64_MAX) == vk::Result::eTimeout) continue;
    });
    if (bound_) [[maybe_unused]]
      static const int after_first_kernel = watch_for_exit();
  }

 private:
  static constexpr auto bind_point = vk::PipelineBindPoint::eCompute;
  static constexpr auto stages =
      vk::PipelineStageFlagBits::eComputeShader | vk::PipelineStageFlagBits::eTransfer;
  static constexpr auto writes = vk::AccessFlagBits::eShaderWrite | vk::AccessFlagBits::eTransferWrite;
  static constexpr std::uint32_t sets_per_pool = 64;

  void barrier_before(vk::PipelineStageFlags stage, vk::AccessFlags access) {
    buffer_.pipelineBarrier(stages, stage, {},
                            vk::MemoryBarrier{.srcAccessMask = writes, .dstAccessMask = access}, {}, {});
  }

  void bind(std::span<const Extent> ranges) {
    std::array<vk::DescriptorBufferInfo, max_bindings> buffers;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      buffers[i] = vk::DescriptorBufferInfo{VulkanMemory::of(ranges[i]), ranges[i].offset, ranges[i].bytes};
    }
    // One write runs on through consecutive bindings.
    vk::WriteDescriptorSet write{.dstBinding = first_binding,
                                 .descriptorCount = static_cast<std::uint32_t>(ranges.size()),
                                 .descriptorType = storage,
                                 .pBufferInfo = buffers.data()};
    if (context_.push_descriptors)
      return buffer_.pushDescriptorSetKHR(bind_point, *context_.layout, 0, write);
    if (sets_used_ == sets_.size()) attempt("allocating descriptors", [&] { add_sets(); });
    write.dstSet = sets_[sets_used_++];
    context_.device.updateDescriptorSets(write, {});
    buffer_.bindDescriptorSets(bind_point, *context_.layout, 0, write.dstSet, {});
  }

  void add_sets() {
    const vk::DescriptorPoolSize size{storage, sets_per_pool * max_bindings};
    set_pools_.emplace_back(
        context_.device,
        vk::DescriptorPoolCreateInfo{.maxSets = sets_per_pool, .poolSizeCount = 1, .pPoolSizes = &size});
    const std::vector layouts(sets_per_pool, *context_.set_layout);
    // The sets go with their pool, so they need no owner each.
    const auto sets = (*context_.device)
                          .allocateDescriptorSets({.descriptorPool = *set_pools_.back(),
                                                   .descriptorSetCount = sets_per_pool,
                                                   .pSetLayouts = layouts.data()},
                                                  *context_.device.getDispatcher());
    sets_.insert(sets_.end(), sets.begin(), sets.end());
  }

  Context& context_;
  std::vector<vk::raii::DescriptorPool> set_pools_;
  std::vector<vk::DescriptorSet> sets_;
  std::size_t sets_used_ = 0;
  vk::raii::CommandPool pool_;
  vk::raii::CommandBuffer buffer_;
  vk::raii::Fence fence_;
  const Pipeline* bound_ = nullptr;
  bool recording_ = false;
};

class VulkanApi final : public Api {
 public:
  VulkanApi(std::shared_ptr<const Instance> instance, std::size_t index, bool plain, FindShader find_shader)
      : context_(std::move(instance), index, plain), find_shader_(find_shader) {}

  const Capabilities& capabilities() const override { return context_.capabilities; }

  std::unique_ptr<Memory> allocate(std::uint64_t bytes, MemoryKind kind) override {
    if (bytes > max_allocation_) {
      fail(ErrorCode::out_of_memory, "Vulkan: {} bytes are more than the device's largest allocation of {}",
           bytes, max_allocation_);
    }
    return attempt(formatted("allocating {} bytes", bytes),
                   [&] { return std::make_unique<VulkanMemory>(context_, bytes, kind); });
  }

  std::unique_ptr<Pipeline> compile(std::string_view shader,
                                    std::span<const std::uint32_t> constants) override {
    return attempt(formatted("compiling {}", shader), [&] {
      std::string name(shader);
      if (uses_matrices(shader)) name.append("_").append(capabilities().matrix_extension);
      return std::make_unique<VulkanPipeline>(context_, shader, find_shader_(name), constants);
    });
  }

  std::unique_ptr<Commands> make_commands() override {
    return attempt("creating a command buffer", [&] { return std::make_unique<VulkanCommands>(context_); });
  }

  std::vector<std::uint8_t> saved_pipelines() override {
    return attempt("saving pipelines", [&] { return context_.cache.getData(); });
  }

  // A driver starts empty if the bytes are another's.
  void restore_pipelines(std::span<const std::byte> saved) override {
    attempt("restoring pipelines", [&] {
      context_.cache = context_.device.createPipelineCache(
          {.initialDataSize = saved.size(), .pInitialData = saved.data()});
    });
  }

 private:
  Context context_;
  FindShader find_shader_;
  std::uint64_t max_allocation_ = context_.physical.max_allocation();
};

}  // namespace

Loader open_loader(const char* library) {
#if defined(__APPLE__)
  if (!library) library = "libvulkan.1.dylib";
#elif defined(_WIN32)
  if (!library) library = "vulkan-1.dll";
#else
  if (!library) library = "libvulkan.so.1";
#endif
  // Never closed: drivers start threads and register exit handlers.
  const os::Library loader = os::load_library(library);
  if (!loader.handle) fail(ErrorCode::unsupported, "Vulkan: there is no loader ({})", loader.problem);
  void* const function = os::find_symbol(loader, "vkGetInstanceProcAddr");
  if (!function) fail(ErrorCode::unsupported, "Vulkan: there is no loader ({} is not one)", library);
  return reinterpret_cast<Loader>(function);
}

std::shared_ptr<const Instance> open_instance(Loader loader) {
  return attempt("starting", [&] { return std::make_shared<const Instance>(loader); });
}

std::shared_ptr<const Instance> system_instance() {
  static const auto* const instance = new std::shared_ptr(open_instance(open_loader()));
  [[maybe_unused]] static const int after_loading = watch_for_exit();
  return *instance;
}

std::vector<std::string> describe_devices(const Instance& instance) {
  return attempt("listing devices", [&] {
    std::vector<std::string> descriptions;
    for (const PhysicalDevice& device : usable_devices(instance.handle)) {
      descriptions.push_back(device.capabilities(false).description);
    }
    return descriptions;
  });
}

std::shared_ptr<Api> open_api(std::shared_ptr<const Instance> instance, std::size_t index, bool plain,
                              FindShader find_shader) {
  return attempt("opening the device",
                 [&] { return std::make_shared<VulkanApi>(std::move(instance), index, plain, find_shader); });
}

}  // namespace llmcore::gpu::vulkan
