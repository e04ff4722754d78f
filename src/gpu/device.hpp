#pragma once

#include <memory>
#include <string>

#include "compute/device.hpp"
#include "gpu/api.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::gpu {

/// The whole backend on top of one API's device. `executor`, which may be null, prepares matrices.
std::shared_ptr<compute::Device> make_device(std::string name, std::shared_ptr<Api> api,
                                             std::shared_ptr<Executor> executor,
                                             const std::string& pipeline_file = {});

}  // namespace llmcore::gpu
