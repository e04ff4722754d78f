#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compute/device.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::gpu {

/// The GPUs that work here, the best of each API first. A missing loader or driver gives none.
std::vector<DeviceInfo> list_devices();

/// Opens a listed name, or the best device of an API ("vulkan", "metal"), in any letter case. Returns null
/// if the name is no GPU API's, and fails with the cause if it is one but cannot be opened.
std::shared_ptr<compute::Device> open_device(std::string_view name, std::shared_ptr<Executor> executor,
                                             const std::string& pipeline_file);

}  // namespace llmcore::gpu
