#pragma once

#include <memory>

#include "compute/device.hpp"
#include "cpu/isa.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::cpu {

/// The processor as a device, on a supported instruction set. A null executor means the calling thread.
std::shared_ptr<compute::Device> open_device(Isa isa, std::shared_ptr<Executor> executor);

}  // namespace llmcore::cpu
