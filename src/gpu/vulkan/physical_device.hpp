#pragma once

// Finding devices, and what each can do.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpu/vulkan/hpp.hpp"
#include "gpu/vulkan/vulkan.hpp"

namespace llmcore::gpu::vulkan {

inline constexpr std::uint32_t matrix_subgroup_size = 32;

class PhysicalDevice {
 public:
  explicit PhysicalDevice(vk::raii::PhysicalDevice handle)
      : handle_(std::move(handle)), properties_(handle_.getProperties()) {
    for (const auto& extension : handle_.enumerateDeviceExtensionProperties(nullptr)) {
      extensions_.emplace(extension.extensionName.data());
    }
  }

  const vk::raii::PhysicalDevice& handle() const { return handle_; }
  std::string name() const { return printable(properties_.deviceName.data()); }
  bool has(const char* extension) const { return extensions_.contains(extension); }

  /// What the device lacks that every kernel needs, or nothing.
  std::string missing_feature() const {
    if (properties_.apiVersion < VK_API_VERSION_1_2) return "Vulkan 1.2";
    if (!compute_family()) return "a compute queue";
    if (properties_.limits.maxPerStageDescriptorStorageBuffers < max_bindings) {
      return formatted("{} storage buffers in a shader", max_bindings);
    }
    return {};
  }

  /// Lower is better.
  int rank() const {
    switch (properties_.deviceType) {
      case vk::PhysicalDeviceType::eDiscreteGpu: return 0;
      case vk::PhysicalDeviceType::eIntegratedGpu: return 1;
      case vk::PhysicalDeviceType::eCpu: return 3;
      default: return 2;
    }
  }

  std::optional<std::uint32_t> compute_family() const {
    const auto families = handle_.getQueueFamilyProperties();
    for (std::uint32_t i = 0; i < families.size(); ++i) {
      if (families[i].queueFlags & vk::QueueFlagBits::eCompute) return i;
    }
    return std::nullopt;
  }

  std::uint64_t max_allocation() const {
    return properties<vk::PhysicalDeviceVulkan11Properties>().maxMemoryAllocationSize;
  }

  Capabilities capabilities(bool plain) const {
    const vk::PhysicalDeviceLimits& limits = properties_.limits;
    const auto driver = properties<vk::PhysicalDeviceVulkan12Properties>();
    Capabilities result;
    result.max_binding_bytes = std::min<std::uint64_t>(limits.maxStorageBufferRange, max_allocation());
    result.max_threads = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
    result.software = properties_.deviceType == vk::PhysicalDeviceType::eCpu;
    if (const auto units = compute_units()) {
      result.compute_units = *units;
      result.submission_work = std::uint64_t{*units} << 30;
    }
    if (driver.driverID == vk::DriverId::eMesaLlvmpipe) result.max_loop_turns = 65535;
    result.packs_nearest_halves = driver.driverID == vk::DriverId::eNvidiaProprietary;
    result.unpacks_subnormals = driver.driverID == vk::DriverId::eNvidiaProprietary;
    result.unified_memory =
        !plain && (result.software || properties_.deviceType == vk::PhysicalDeviceType::eIntegratedGpu);
    result.integer_dot = !plain && has_integer_dot(result.software);
    result.matrix_extension = plain ? std::string_view() : matrix_extension();
    result.description = formatted("{}{}, driver {} {}{}{}", name(), result.software ? ", in software" : "",
                                   printable(driver.driverName.data()), printable(driver.driverInfo.data()),
                                   result.integer_dot ? ", integer dot products" : "",
                                   result.matrix_extension.empty() ? "" : ", cooperative matrices");
    return result;
  }

 private:
  template <typename Structure>
  Structure properties() const {
    return handle_.getProperties2<vk::PhysicalDeviceProperties2, Structure>().template get<Structure>();
  }
  template <typename Structure>
  Structure features() const {
    return handle_.getFeatures2<vk::PhysicalDeviceFeatures2, Structure>().template get<Structure>();
  }

  std::optional<std::uint32_t> compute_units() const {
    if (has(VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
      return properties<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>().shaderSMCount;
    }
    if (has(VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
      return properties<vk::PhysicalDeviceShaderCoreProperties2AMD>().activeComputeUnitCount;
    }
    return std::nullopt;
  }

  // On a GPU an emulated dot product is slower than floats. A software device is there to test with.
  bool has_integer_dot(bool software) const {
    if (!has(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME) || spv("product_dot").empty()) return false;
    return features<vk::PhysicalDeviceShaderIntegerDotProductFeaturesKHR>().shaderIntegerDotProduct &&
           properties_.limits.maxComputeSharedMemorySize >= 32 * 1024 &&
           (software || properties<vk::PhysicalDeviceShaderIntegerDotProductPropertiesKHR>()
                            .integerDotProduct4x8BitPackedSignedAccelerated);
  }

  bool suits_matrix_shaders() const {
    if (!has(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) return false;
    const auto core = features<vk::PhysicalDeviceVulkan12Features>();
    const auto control = features<vk::PhysicalDeviceSubgroupSizeControlFeaturesEXT>();
    const auto sizes = properties<vk::PhysicalDeviceSubgroupSizeControlPropertiesEXT>();
    const auto operations = properties<vk::PhysicalDeviceVulkan11Properties>().subgroupSupportedOperations;
    return (operations & vk::SubgroupFeatureFlagBits::eShuffle) && core.shaderFloat16 &&
           core.vulkanMemoryModel && core.vulkanMemoryModelDeviceScope && control.subgroupSizeControl &&
           control.computeFullSubgroups && sizes.minSubgroupSize <= matrix_subgroup_size &&
           sizes.maxSubgroupSize >= matrix_subgroup_size &&
           (sizes.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute) &&
           properties_.limits.maxComputeSharedMemorySize >= 48 * 1024;
  }

  /// Whether a subgroup can add the product of two 16 x 16 matrices of F16 to one of F32.
  template <typename Shape>
  static bool offers_product(const std::vector<Shape>& shapes) {
    using Type = decltype(Shape::AType);
    return std::any_of(shapes.begin(), shapes.end(), [](const Shape& shape) {
      return shape.MSize == 16 && shape.NSize == 16 && shape.KSize == 16 && shape.AType == Type::eFloat16 &&
             shape.BType == Type::eFloat16 && shape.CType == Type::eFloat32 &&
             shape.scope == decltype(shape.scope)::eSubgroup;
    });
  }

  std::string_view matrix_extension() const {
    if (!suits_matrix_shaders()) return {};
#ifdef VK_KHR_cooperative_matrix
    if (has(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) && !spv("product_matrix_khr").empty() &&
        offers_product(handle_.getCooperativeMatrixPropertiesKHR())) {
      return "khr";
    }
#endif
    if (has(VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME) && !spv("product_matrix_nv").empty() &&
        offers_product(handle_.getCooperativeMatrixPropertiesNV())) {
      return "nv";
    }
    return {};
  }

  vk::raii::PhysicalDevice handle_;
  vk::PhysicalDeviceProperties properties_;
  std::set<std::string> extensions_;
};

inline vk::raii::Instance make_instance(const vk::raii::Context& context) {
  if (!context.getDispatcher()->vkEnumerateInstanceVersion) {
    fail(ErrorCode::unsupported, "Vulkan: the loader knows only version 1.0, and 1.2 is needed");
  }
  const vk::ApplicationInfo application{.pEngineName = "llmcore", .apiVersion = VK_API_VERSION_1_2};
  vk::InstanceCreateInfo info{.pApplicationInfo = &application};
  // Unless asked, the loader hides drivers on top of other APIs, such as MoltenVK.
  const char* const portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  for (const auto& extension : context.enumerateInstanceExtensionProperties(nullptr)) {
    if (std::string_view(extension.extensionName.data()) != portability) continue;
    info.flags = vk::InstanceCreateFlagBits::eEnumeratePortabilityKHR;
    info.enabledExtensionCount = 1;
    info.ppEnabledExtensionNames = &portability;
  }
  return {context, info};
}

/// Best first, and never none.
inline std::vector<PhysicalDevice> usable_devices(const vk::raii::Instance& instance) {
  std::vector<PhysicalDevice> devices;
  std::string refusals;
  for (auto& handle : instance.enumeratePhysicalDevices()) {
    PhysicalDevice device(std::move(handle));
    if (const std::string missing = device.missing_feature(); !missing.empty()) {
      refusals += formatted("; {} lacks {}", device.name(), missing);
    } else {
      devices.push_back(std::move(device));
    }
  }
  if (devices.empty()) fail(ErrorCode::unsupported, "Vulkan: there is no usable device{}", refusals);
  std::stable_sort(devices.begin(), devices.end(),
                   [](const auto& a, const auto& b) { return a.rank() < b.rank(); });
  return devices;
}

/// Creates the logical device with the features behind `capabilities`, and no others.
inline vk::raii::Device make_device(const PhysicalDevice& physical, const Capabilities& capabilities,
                                    bool push_descriptors) {
  std::vector<const char*> extensions;
  void* features = nullptr;
  if (push_descriptors) extensions.push_back(VK_KHR_PUSH_DESCRIPTOR_EXTENSION_NAME);
  // A device that has this must have it enabled.
  if (const char* subset = "VK_KHR_portability_subset"; physical.has(subset)) extensions.push_back(subset);

  vk::PhysicalDeviceShaderIntegerDotProductFeaturesKHR dot{.shaderIntegerDotProduct = true};
  if (capabilities.integer_dot) {
    extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    chain(features, dot);
  }
  vk::PhysicalDeviceVulkan12Features core{
      .shaderFloat16 = true, .vulkanMemoryModel = true, .vulkanMemoryModelDeviceScope = true};
  vk::PhysicalDeviceSubgroupSizeControlFeaturesEXT sizes{.subgroupSizeControl = true,
                                                         .computeFullSubgroups = true};
  if (!capabilities.matrix_extension.empty()) {
    extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
    chain(features, core);
    chain(features, sizes);
  }
  vk::PhysicalDeviceCooperativeMatrixFeaturesNV nv_matrices{.cooperativeMatrix = true};
  if (capabilities.matrix_extension == "nv") {
    extensions.push_back(VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME);
    chain(features, nv_matrices);
  }
#ifdef VK_KHR_cooperative_matrix
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR khr_matrices{.cooperativeMatrix = true};
  if (capabilities.matrix_extension == "khr") {
    extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
    chain(features, khr_matrices);
  }
#endif

  const float priority = 1;
  const vk::DeviceQueueCreateInfo queue{
      .queueFamilyIndex = *physical.compute_family(), .queueCount = 1, .pQueuePriorities = &priority};
  return {physical.handle(),
          vk::DeviceCreateInfo{.pNext = features,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
                               .ppEnabledExtensionNames = extensions.data()}};
}

}  // namespace llmcore::gpu::vulkan
