#pragma once

// The way into Metal.

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/api.hpp"

namespace llmcore::gpu::metal {

/// Describes the devices, best first. Fails, saying why, if there is none.
std::vector<std::string> describe_devices();

/// The MSL of a shader, whose kernel is `main0`, or nothing. The build generates the definition.
std::span<const std::byte> msl(std::string_view shader);
using FindShader = decltype(&msl);

/// Opens device `index` of that list. `plain` keeps dispatches from overlapping.
std::shared_ptr<Api> open_api(std::size_t index, bool plain, FindShader find_shader = msl);

}  // namespace llmcore::gpu::metal
