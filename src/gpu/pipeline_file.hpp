#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "gpu/api.hpp"

namespace llmcore::gpu {

/// Keeps a device's compiled pipelines between runs, as the driver's bytes after their checksum: a driver
/// knows another's bytes, but may crash on damaged ones. It only saves time, so it ignores every failure.
class PipelineFile {
 public:
  /// Gives `api` what the file holds. An empty path keeps nothing.
  PipelineFile(Api& api, const std::string& path);

  /// Replaces the file if `api` has come to know more. Safe to call from any thread.
  void update();

 private:
  Api& api_;
  std::string path_;
  std::mutex mutex_;
  std::size_t kept_bytes_ = 0;
};

}  // namespace llmcore::gpu
