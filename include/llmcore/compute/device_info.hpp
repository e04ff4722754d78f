#pragma once

#include <string>

namespace llmcore {

struct DeviceInfo {
  /// What `Backend::open` takes, such as "cpu:avx2" or "vulkan:0".
  std::string name{};
  /// For people.
  std::string description{};
};

}  // namespace llmcore
