// The choice of a device. Only this file names the GPU devices, so a program that never calls it links none.

#include <algorithm>
#include <string>
#include <vector>

#include "backend/state.hpp"
#include "base/error.hpp"
#include "cpu/device.hpp"
#include "cpu/simd/isa.hpp"
#include "gpu/devices.hpp"

namespace llmcore {
namespace {

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const cpu::Isa isa : cpu::supported_isas()) devices.push_back(cpu::open_device(isa, nullptr)->info());
  for (DeviceInfo& device : gpu::list_devices()) devices.push_back(std::move(device));
  return devices;
}

/// Null if no device has that name.
std::shared_ptr<compute::Device> open_device(std::string_view name, const BackendOptions& options) {
  if (equal_ignoring_case(name, "cpu")) return cpu::open_device(cpu::best_isa(), options.executor);
  for (const cpu::Isa isa : cpu::supported_isas()) {
    if (equal_ignoring_case(name, formatted("cpu:{}", cpu::name_of(isa)))) {
      return cpu::open_device(isa, options.executor);
    }
  }
  return gpu::open_device(name, options.executor, options.pipeline_cache);
}

}  // namespace

Result<std::vector<DeviceInfo>> Backend::list() {
  return guarded("Backend::list", [] { return list_devices(); });
}

Result<Backend> Backend::open(std::string_view name, const BackendOptions& options) {
  return guarded("", [&] {
    if (auto device = open_device(name, options)) return make_backend(std::move(device));
    std::vector<std::string> names;
    for (DeviceInfo& device : list_devices()) names.push_back(std::move(device.name));
    fail(ErrorCode::not_found, "there is no backend {} on this machine; it has cpu, {}", quoted(name),
         joined(names));
  });
}

}  // namespace llmcore
