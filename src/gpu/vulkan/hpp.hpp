#pragma once

// Vulkan-Hpp as a guest has to use it: no prototypes, no global dispatcher, and a namespace of our own,
// because the host may link another version of it.
#define VK_NO_PROTOTYPES
#define VULKAN_HPP_NAMESPACE llmcore_vk
#define VULKAN_HPP_NO_DEFAULT_DISPATCHER
#define VULKAN_HPP_ENABLE_DYNAMIC_LOADER_TOOL 0
#define VULKAN_HPP_NO_STRUCT_CONSTRUCTORS
#define VULKAN_HPP_NO_STRUCT_SETTERS
#define VULKAN_HPP_NO_SMART_HANDLE
#define VULKAN_HPP_NO_SPACESHIP_OPERATOR

// Before the header, because some of its versions say `vk` whatever the namespace is called.
namespace llmcore_vk {}
namespace vk = llmcore_vk;

#include <vulkan/vulkan_raii.hpp>

#include <string_view>

#include "base/error.hpp"

namespace llmcore::gpu::vulkan {

[[noreturn]] inline void fail_vulkan(std::string_view action, const vk::SystemError& error) {
  switch (static_cast<vk::Result>(error.code().value())) {
    case vk::Result::eErrorOutOfDeviceMemory:
    case vk::Result::eErrorTooManyObjects:
      fail(ErrorCode::out_of_memory, "Vulkan: {}: device memory is exhausted ({})", action, error.what());
    case vk::Result::eErrorOutOfHostMemory:
      fail(ErrorCode::out_of_memory, "Vulkan: {}: host memory is exhausted ({})", action, error.what());
    case vk::Result::eErrorDeviceLost:
      fail(ErrorCode::device, "Vulkan: {}: the device was lost ({})", action, error.what());
    case vk::Result::eErrorIncompatibleDriver:
      fail(ErrorCode::unsupported, "Vulkan: {}: no driver is installed ({})", action, error.what());
    default: fail(ErrorCode::device, "Vulkan: {}: {}", action, error.what());
  }
}

/// Runs `body`, turning Vulkan-Hpp's exceptions into the library's.
template <typename Body>
decltype(auto) attempt(std::string_view action, Body&& body) {
  try {
    return body();
  } catch (const vk::SystemError& error) {
    fail_vulkan(action, error);
  }
}

/// Puts `structure` at the head of the chain that starts at `next`.
template <typename Structure>
void chain(void*& next, Structure& structure) {
  structure.pNext = next;
  next = &structure;
}

}  // namespace llmcore::gpu::vulkan
