#pragma once

#include <memory>

#include "compute/device.hpp"
#include "cpu/simd/isa.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::cpu {

/// What a device that `is_host` can do beyond others.
class HostDevice : public compute::Device {
 public:
  bool is_host() const final { return true; }

  virtual Isa isa() const = 0;

  /// For a valid shape that is not empty.
  virtual std::size_t prepared_bytes(const Format& format, std::size_t rows, std::size_t columns) = 0;
  /// `memory` has that size, and starts on a cache line.
  virtual std::shared_ptr<const compute::DeviceMatrix> prepare_into(const MatrixView& view,
                                                                    std::byte* memory) = 0;
};

/// The processor as a device, on a supported instruction set. A null executor means the calling thread.
std::shared_ptr<compute::Device> open_device(Isa isa, std::shared_ptr<Executor> executor);

}  // namespace llmcore::cpu
