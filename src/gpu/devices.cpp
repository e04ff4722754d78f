#include "gpu/devices.hpp"

namespace llmcore::gpu {

std::vector<DeviceInfo> list_devices() { return {}; }

std::shared_ptr<compute::Device> open_device(std::string_view, std::shared_ptr<Executor>) { return nullptr; }

}  // namespace llmcore::gpu
