#pragma once

// The abstract device behind `Backend`. Its methods report failure by throwing.

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "compute/operations.hpp"
#include "llmcore/base/executor.hpp"
#include "llmcore/compute/device_info.hpp"
#include "llmcore/quant/matrix_view.hpp"
#include "quant/column_map.hpp"

namespace llmcore::compute {
class Device;
}

// The two that public handles point to.
namespace llmcore::detail {

/// Memory on a device. A device with memory of its own derives from this. Without a device it stands for the
/// host's whole address space, in which borrowed buffers lie.
class Storage {
 public:
  Storage(std::shared_ptr<const compute::Device> device, std::byte* host, bool writable = true)
      : device_(std::move(device)), host_(host), writable_(writable) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  virtual ~Storage() = default;

  const compute::Device* device() const { return device_.get(); }
  /// The memory's address if the device `is_host`.
  std::byte* host() const { return host_; }
  bool writable() const { return writable_; }

 private:
  std::shared_ptr<const compute::Device> device_;
  std::byte* host_;
  bool writable_;
};

/// Weights in whatever form their device keeps them.
class DeviceMatrix {
 public:
  DeviceMatrix(std::shared_ptr<const compute::Device> device, const MatrixView& view,
               const ColumnMap& map = {})
      : device_(std::move(device)),
        format_(view.format),
        rows_(view.rows),
        columns_(map.columns != 0 ? map.columns : view.columns),
        phases_(map.phases),
        factors_(view.factors.begin(), view.factors.end()) {}
  DeviceMatrix(const DeviceMatrix&) = delete;
  DeviceMatrix& operator=(const DeviceMatrix&) = delete;
  virtual ~DeviceMatrix() = default;

  const compute::Device* device() const { return device_.get(); }
  const Format& format() const { return format_; }
  std::size_t rows() const { return rows_; }
  std::size_t columns() const { return columns_; }
  /// If it has any, the rows and columns above are those of the shifted form.
  const RowPhases& phases() const { return phases_; }
  /// As in `MatrixView`. A device applies them to what it decodes, and to its sums before the bias.
  std::span<const float> factors() const { return factors_; }
  virtual std::size_t owned_bytes() const = 0;

 private:
  std::shared_ptr<const compute::Device> device_;
  Format format_;
  std::size_t rows_;
  std::size_t columns_;
  RowPhases phases_;
  std::vector<float> factors_;
};

}  // namespace llmcore::detail

namespace llmcore::compute {

using detail::DeviceMatrix;
using detail::Storage;

/// Executes operations in order, for one thread at a time, and keeps its scratch memory between calls.
class Queue {
 public:
  virtual ~Queue() = default;

  /// The operations stay valid until `wait`, which follows every `submit` that does not throw. If `cancel`
  /// is not null and becomes true, the queue may stop between two operations and fail with `cancelled`.
  virtual void submit(std::span<const Operation> operations, const std::atomic<bool>* cancel) = 0;

  /// The same, for the very operations of the last submission, which succeeded and has been waited for. They
  /// have stayed alive since, and only what their buffers and host spans hold may have changed.
  virtual void submit_again(std::span<const Operation> operations, const std::atomic<bool>* cancel) {
    submit(operations, cancel);
  }

  /// Even when it throws, the device has let go of the operations.
  virtual void wait() = 0;
};

/// Safe to call from any thread. Views arrive validated and not empty. A device outlives its queues.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  /// Whether it computes in the host's memory, and so takes borrowed buffers.
  virtual bool is_host() const = 0;

  /// Zeroed memory of at least one element.
  virtual std::shared_ptr<Storage> allocate(std::size_t bytes) = 0;

  /// The threads that it prepares matrices on, or null.
  virtual Executor* executor() const = 0;

  std::shared_ptr<const DeviceMatrix> prepare(const MatrixView& view) { return prepare_mapped(view, {}); }
  /// The view may be a lowered one.
  virtual std::shared_ptr<const DeviceMatrix> prepare_mapped(const MatrixView& view,
                                                             const ColumnMap& map) = 0;
  virtual std::shared_ptr<const DeviceMatrix> in_place(const MatrixView& view) = 0;

  virtual std::unique_ptr<Queue> make_queue() = 0;
};

}  // namespace llmcore::compute
