// Faults are injected between the library and the real loader, where objects are counted too.

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "gpu/vulkan/on_vulkan.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/expect.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {
namespace {

struct Script {
  /// The call that fails, counting those that can. 0 for none.
  int failing_call = 0;
  VkResult failure = VK_SUCCESS;
  /// Whether later calls fail too, such as a try at another type of memory.
  bool keeps_failing = false;
  bool hides_devices = false;
  bool claims_old_version = false;
  /// The first memory type has a heap of its own, which holds this much. 0 for the device's real types.
  VkDeviceSize small_heap = 0;
  /// The driver is one that is listed only to those who ask for such, and it has the extension to say so.
  bool is_portability_driver = false;

  int calls = 0;
  int live_objects = 0;
  VkDeviceSize in_small_heap = 0;
  bool enabled_subset = false;
} script;

enum class Role { creates, destroys, fallible, waits };

/// Stands in front of one function. `line` makes each stand-in a type of its own.
template <int line, Role role, typename Function>
struct Hook;

template <int line, Role role, typename Return, typename... Arguments>
struct Hook<line, role, Return (*)(Arguments...)> {
  static inline Return (*real)(Arguments...) = nullptr;

  static Return call(Arguments... arguments) {
    if constexpr (role == Role::destroys) {
      --script.live_objects;
      real(arguments...);
    } else {
      const bool fails = ++script.calls == script.failing_call ||
                         (script.keeps_failing && script.calls > script.failing_call);
      // A device that is lost has stopped working, and this one has to as well.
      if (fails && role == Role::waits) real(arguments...);
      const VkResult result = fails ? script.failure : real(arguments...);
      script.live_objects += role == Role::creates && result == VK_SUCCESS;
      return result;
    }
  }

  static PFN_vkVoidFunction around(PFN_vkVoidFunction function) {
    real = reinterpret_cast<decltype(real)>(function);
    return reinterpret_cast<PFN_vkVoidFunction>(call);
  }
};

PFN_vkGetDeviceProcAddr real_find_device_function = nullptr;
PFN_vkEnumeratePhysicalDevices real_enumerate = nullptr;
PFN_vkGetPhysicalDeviceProperties real_properties = nullptr;

PFN_vkGetPhysicalDeviceMemoryProperties real_memory_properties = nullptr;
PFN_vkGetBufferMemoryRequirements real_requirements = nullptr;
PFN_vkAllocateMemory counted_allocate = nullptr;
PFN_vkCreateInstance counted_create_instance = nullptr;
PFN_vkCreateDevice counted_create_device = nullptr;
PFN_vkEnumerateDeviceExtensionProperties real_extensions = nullptr;

PFN_vkVoidFunction hooked(std::string_view name, PFN_vkVoidFunction function);

PFN_vkVoidFunction find_device_function(VkDevice device, const char* name) {
  return hooked(name, real_find_device_function(device, name));
}

VkResult enumerate(VkInstance instance, std::uint32_t* count, VkPhysicalDevice* devices) {
  if (!script.hides_devices) return real_enumerate(instance, count, devices);
  *count = 0;
  return VK_SUCCESS;
}

void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* result) {
  real_properties(device, result);
  if (script.claims_old_version) result->apiVersion = VK_API_VERSION_1_1;
}

/// Puts a copy of each memory type, on the small heap, before the real ones.
void memory_properties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties* result) {
  real_memory_properties(device, result);
  if (script.small_heap == 0) return;
  std::copy_n(result->memoryTypes, 16, result->memoryTypes + 16);
  for (VkMemoryType& type : std::span(result->memoryTypes, 16)) type.heapIndex = result->memoryHeapCount;
  result->memoryTypeCount += 16;
  result->memoryHeaps[result->memoryHeapCount++] = {script.small_heap, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT};
}

void requirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements* result) {
  real_requirements(device, buffer, result);
  if (script.small_heap != 0) result->memoryTypeBits |= result->memoryTypeBits << 16;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info, const VkAllocationCallbacks* callbacks,
                  VkDeviceMemory* memory) {
  VkMemoryAllocateInfo real = *info;
  if (script.small_heap != 0 && info->memoryTypeIndex < 16) {
    if (script.in_small_heap + info->allocationSize > script.small_heap) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    script.in_small_heap += info->allocationSize;
  } else if (script.small_heap != 0) {
    real.memoryTypeIndex -= 16;
  }
  return counted_allocate(device, &real, callbacks, memory);
}

constexpr std::string_view subset = "VK_KHR_portability_subset";

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* callbacks,
                         VkInstance* instance) {
  const bool asks =
      info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR &&
      std::count(info->ppEnabledExtensionNames, info->ppEnabledExtensionNames + info->enabledExtensionCount,
                 std::string_view(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) > 0;
  if (script.is_portability_driver && !asks) return VK_ERROR_INCOMPATIBLE_DRIVER;
  return counted_create_instance(info, callbacks, instance);
}

VkResult extensions(VkPhysicalDevice device, const char* layer, std::uint32_t* count,
                    VkExtensionProperties* list) {
  if (!script.is_portability_driver) return real_extensions(device, layer, count, list);
  *count = 1;
  if (list) subset.copy((*list = {}).extensionName, subset.size());
  return VK_SUCCESS;
}

VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                       const VkAllocationCallbacks* callbacks, VkDevice* device) {
  std::vector<const char*> names(info->ppEnabledExtensionNames,
                                 info->ppEnabledExtensionNames + info->enabledExtensionCount);
  if (script.is_portability_driver) script.enabled_subset = std::erase(names, subset) > 0;
  VkDeviceCreateInfo real = *info;
  real.enabledExtensionCount = names.size();
  real.ppEnabledExtensionNames = names.data();
  return counted_create_device(physical, &real, callbacks, device);
}

template <typename Function>
PFN_vkVoidFunction replace(Function& real, PFN_vkVoidFunction function, Function stand_in) {
  real = reinterpret_cast<Function>(function);
  return reinterpret_cast<PFN_vkVoidFunction>(stand_in);
}

PFN_vkVoidFunction hooked(std::string_view name, PFN_vkVoidFunction function) {
  if (!function) return nullptr;
  if (name == "vkGetDeviceProcAddr")
    return replace(real_find_device_function, function, find_device_function);
  if (name == "vkEnumeratePhysicalDevices") return replace(real_enumerate, function, enumerate);
  if (name == "vkGetPhysicalDeviceProperties") return replace(real_properties, function, properties);
#define HOOK(role, call) \
  if (name == #call) function = Hook<__LINE__, Role::role, PFN_##call>::around(function)
#define HOOK_OBJECT(create, destroy) \
  HOOK(creates, create);             \
  HOOK(destroys, destroy)
  HOOK_OBJECT(vkCreateInstance, vkDestroyInstance);
  HOOK_OBJECT(vkCreateDevice, vkDestroyDevice);
  HOOK_OBJECT(vkAllocateMemory, vkFreeMemory);
  HOOK_OBJECT(vkCreateBuffer, vkDestroyBuffer);
  HOOK_OBJECT(vkCreateDescriptorSetLayout, vkDestroyDescriptorSetLayout);
  HOOK_OBJECT(vkCreateDescriptorPool, vkDestroyDescriptorPool);
  HOOK_OBJECT(vkCreatePipelineLayout, vkDestroyPipelineLayout);
  HOOK_OBJECT(vkCreateShaderModule, vkDestroyShaderModule);
  HOOK_OBJECT(vkCreateComputePipelines, vkDestroyPipeline);
  HOOK_OBJECT(vkCreateCommandPool, vkDestroyCommandPool);
  HOOK_OBJECT(vkCreateFence, vkDestroyFence);
  HOOK(fallible, vkAllocateDescriptorSets);
  HOOK(fallible, vkQueueSubmit);
  HOOK(waits, vkWaitForFences);
  if (name == "vkGetPhysicalDeviceMemoryProperties")
    return replace(real_memory_properties, function, memory_properties);
  if (name == "vkGetBufferMemoryRequirements") return replace(real_requirements, function, requirements);
  if (name == "vkAllocateMemory") return replace(counted_allocate, function, allocate);
  if (name == "vkCreateInstance") return replace(counted_create_instance, function, create_instance);
  if (name == "vkCreateDevice") return replace(counted_create_device, function, create_device);
  if (name == "vkEnumerateDeviceExtensionProperties") return replace(real_extensions, function, extensions);
  return function;
}

PFN_vkVoidFunction find_function(VkInstance instance, const char* name) {
  static const auto real = reinterpret_cast<PFN_vkGetInstanceProcAddr>(gpu::vulkan::open_loader());
  return hooked(name, real(instance, name));
}

Backend open_hooked() {
  const auto loader = reinterpret_cast<gpu::vulkan::Loader>(find_function);
  return make_backend(gpu::make_device(
      "hooked", gpu::vulkan::open_api(gpu::vulkan::open_instance(loader), 0, true), nullptr));
}

Result<void> decode_a_block(const Backend& backend) {
  const StoredMatrix stored = random_matrix(layouts::q4_0, 1, 32, 1);
  std::vector<float> values(32);
  Result<void> result = backend.decode(stored.view(), values);
  if (result) {
    EXPECT_EQ(values, reference_values(stored.view()));
  }
  return result;
}

class VulkanFailure : public OnVulkan {
 protected:
  VulkanFailure() { script = {}; }
  ~VulkanFailure() override { EXPECT_EQ(script.live_objects, 0); }
};

TEST(Vulkan, AMissingLoaderIsNamed) {
  EXPECT_TRUE(throws([] { return gpu::vulkan::open_loader("libllmcore-absent.so"); }, ErrorCode::unsupported,
                     "no loader"));
}

TEST_F(VulkanFailure, NoDevice) {
  script.hides_devices = true;
  EXPECT_TRUE(throws(open_hooked, ErrorCode::unsupported, "no usable device"));
}

TEST_F(VulkanFailure, AMissingFeature) {
  script.claims_old_version = true;
  EXPECT_TRUE(throws(open_hooked, ErrorCode::unsupported, "lacks Vulkan 1.2"));
}

TEST_F(VulkanFailure, ExhaustedMemoryAtAnyCallIsReportedAndPasses) {
  for (int call = 1;; ++call) {
    SCOPED_TRACE(call);
    script = {.failing_call = call, .failure = VK_ERROR_OUT_OF_DEVICE_MEMORY, .keeps_failing = true};
    if (const Result<Backend> backend = guarded("", [] { return open_hooked(); })) {
      const Result<void> result = decode_a_block(*backend);
      if (script.calls < call) break;
      EXPECT_TRUE(fails_with(result, ErrorCode::out_of_memory, "device memory is exhausted"));
      script.keeps_failing = false;
      EXPECT_TRUE(succeeds(decode_a_block(*backend)));
    } else {
      EXPECT_TRUE(fails_with(backend, ErrorCode::out_of_memory, "device memory is exhausted"));
    }
    EXPECT_EQ(script.live_objects, 0);
  }
  EXPECT_GT(script.calls, 15);
}

TEST_F(VulkanFailure, MoreMemoryThanTheDeviceHas) {
  const Backend backend = open_hooked();
  EXPECT_TRUE(fails_with(backend.allocate(std::size_t{1} << 48), ErrorCode::out_of_memory, "bytes"));
  EXPECT_TRUE(succeeds(decode_a_block(backend)));
}

TEST_F(VulkanFailure, AFullHeapIsFollowedByTheNext) {
  script.small_heap = 12 << 20;
  const Backend backend = open_hooked();
  std::vector<Buffer<float>> buffers;
  for (int i = 0; i < 6; ++i) buffers.push_back(take(backend.allocate(1 << 20)));
  EXPECT_GT(script.in_small_heap, 0U);
  EXPECT_TRUE(succeeds(decode_a_block(backend)));
}

TEST_F(VulkanFailure, APortabilityDriverIsFound) {
  script.is_portability_driver = true;
  EXPECT_TRUE(succeeds(decode_a_block(open_hooked())));
  EXPECT_TRUE(script.enabled_subset);
}

TEST_F(VulkanFailure, ALostDevice) {
  const Backend backend = open_hooked();
  const Buffer<float> buffer = take(backend.allocate(1));
  CommandList list = take(backend.make_command_list());
  float value = 0;
  take(list.download(buffer, {&value, 1}));
  Ticket ticket = take(list.submit());
  script.failing_call = script.calls + 1;
  script.failure = VK_ERROR_DEVICE_LOST;
  EXPECT_TRUE(fails_with(ticket.wait(), ErrorCode::device, "the device was lost"));
}

TEST_F(OnVulkan, NamesChooseADeviceAndAVariant) {
  EXPECT_EQ(take(Backend::open("VULKAN")).info().name, "vulkan:0");
  const DeviceInfo plain = take(Backend::open("vulkan:plain")).info();
  EXPECT_EQ(plain.name, "vulkan:0:plain");
  EXPECT_FALSE(contains(plain.description, "integer dot"));
  EXPECT_TRUE(fails_with(Backend::open("vulkan:99"), ErrorCode::not_found, "vulkan:0"));
  for (const char* name : {"vulkan:", "vulkan:-1", "vulkan0", "vulkan:0:fast"}) {
    EXPECT_TRUE(fails_with(Backend::open(name), ErrorCode::not_found, "vulkan:0")) << name;
  }
}

}  // namespace
}  // namespace llmcore::test
