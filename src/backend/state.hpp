#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "compute/device.hpp"
#include "compute/recorder.hpp"
#include "llmcore/backend/backend.hpp"

namespace llmcore::detail {

/// What one call on host spans needs. A device that is not the host also needs buffers to copy through.
struct Workspace {
  explicit Workspace(std::shared_ptr<compute::Device> device) : recorder(std::move(device)) {}

  Recorder recorder;
  Buffer<float> input;
  Buffer<float> output;
};

struct BackendState {
  std::shared_ptr<compute::Device> device;
  std::mutex mutex;
  /// Kept between calls: one for each thread that has called at the same time.
  std::vector<std::unique_ptr<Workspace>> idle_workspaces;
};

}  // namespace llmcore::detail

namespace llmcore {

Backend make_backend(std::shared_ptr<compute::Device> device);

inline const std::shared_ptr<compute::Device>& device_of(const Backend& backend) {
  return detail::Handles::state(backend)->device;
}

}  // namespace llmcore
