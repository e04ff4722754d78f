#pragma once

// The inside of the public handles.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "compute/device.hpp"
#include "llmcore/compute/buffer.hpp"
#include "llmcore/compute/command_list.hpp"
#include "llmcore/compute/matrix.hpp"

namespace llmcore::detail {

/// The one friend of every handle.
struct Handles {
  template <typename T>
  static const std::shared_ptr<Storage>& storage(const Buffer<T>& buffer) {
    return buffer.storage_;
  }

  template <typename T>
  static Buffer<T> buffer(std::shared_ptr<Storage> storage, std::size_t offset, std::size_t size) {
    Buffer<T> buffer;
    buffer.storage_ = std::move(storage);
    buffer.offset_ = offset;
    buffer.size_ = size;
    return buffer;
  }

  template <typename T>
  static void set_stride(Buffer<T>& buffer, std::size_t stride) {
    buffer.stride_ = stride;
  }

  static const DeviceMatrix& weights(const Matrix& matrix) { return *matrix.weights_; }

  static Matrix matrix(std::shared_ptr<const DeviceMatrix> weights) {
    Matrix matrix;
    matrix.weights_ = std::move(weights);
    return matrix;
  }

  static CommandList command_list(std::shared_ptr<Recorder> recorder) {
    CommandList list;
    list.recorder_ = std::move(recorder);
    return list;
  }

  // Templates, because `Backend` belongs to a later layer.
  template <typename Handle>
  static const auto& state(const Handle& handle) {
    return handle.state_;
  }

  template <typename Handle, typename State>
  static Handle with_state(std::shared_ptr<State> state) {
    Handle handle;
    handle.state_ = std::move(state);
    return handle;
  }
};

}  // namespace llmcore::detail

namespace llmcore::compute {

/// The memory behind a buffer, as the type that its device allocates.
template <typename Concrete = Storage, typename T>
Concrete& storage_of(const Buffer<T>& buffer) {
  return static_cast<Concrete&>(*detail::Handles::storage(buffer));
}

/// The weights behind a matrix, as the type that its device makes.
template <typename Concrete = DeviceMatrix>
const Concrete& weights_of(const Matrix& matrix) {
  return static_cast<const Concrete&>(detail::Handles::weights(matrix));
}

/// On a device that `is_host`: the address of one vector of a buffer, or null if there is no buffer.
template <typename T>
T* host_vector(const Buffer<T>& buffer, std::size_t vector = 0) {
  if (!buffer) return nullptr;
  // As integers, because borrowed memory counts from null.
  const auto start = reinterpret_cast<std::uintptr_t>(storage_of(buffer).host());
  return reinterpret_cast<T*>(start + (buffer.offset() + vector * buffer.stride()) * sizeof(T));
}

}  // namespace llmcore::compute
