#pragma once

// The way into Vulkan. The other headers here include Vulkan-Hpp, which is slow to compile, so they
// belong to vulkan.cpp alone.

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/api.hpp"

namespace llmcore::gpu::vulkan {

/// `vkGetInstanceProcAddr`, through which every other function is found.
using Loader = void (*)();

/// Opens the system's loader, or `library`, for the rest of the program's life.
Loader open_loader(const char* library = nullptr);

struct Instance;

std::shared_ptr<const Instance> open_instance(Loader loader);

/// One for the rest of the program's life. Destroying the last instance unloads the drivers, which is slow
/// to undo, and NVIDIA's stops working after a few dozen times.
std::shared_ptr<const Instance> system_instance();

/// Describes the usable devices, best first. Fails, saying why, if there is none.
std::vector<std::string> describe_devices(const Instance& instance);

/// The SPIR-V of a shader, or nothing if this build lacks it. The build generates the definition.
std::span<const std::byte> spv(std::string_view shader);
using FindShader = decltype(&spv);

/// Opens device `index` of that list. `plain` leaves every optional feature off.
std::shared_ptr<Api> open_api(std::shared_ptr<const Instance> instance, std::size_t index, bool plain,
                              FindShader find_shader = spv);

}  // namespace llmcore::gpu::vulkan
