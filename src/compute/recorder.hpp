#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "compute/device.hpp"
#include "compute/handles.hpp"
#include "compute/operations.hpp"

namespace llmcore::detail {

/// A `CommandList` from the inside: it can be cancelled, and throws.
class Recorder {
 public:
  explicit Recorder(std::shared_ptr<compute::Device> device);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Checks and appends. One that has nothing to write is dropped.
  void record(compute::Operation operation);

  template <BufferElement T>
  void upload(std::span<const std::type_identity_t<T>> values, const Buffer<T>& buffer) {
    record(compute::Upload{std::as_bytes(values), as_floats(buffer)});
  }

  template <BufferElement T>
  void download(const Buffer<T>& buffer, std::span<std::type_identity_t<T>> values) {
    record(compute::Download{as_floats(buffer), std::as_writable_bytes(values)});
  }

  void freeze();

  /// After a failure of any of these three, the recorder is ready again.
  void submit(const std::atomic<bool>* cancel = nullptr);
  void wait();
  void run(const std::atomic<bool>* cancel = nullptr);

  /// Drops the operations unless they are in flight.
  void clear();

 private:
  template <typename T>
  static Buffer<float> as_floats(const Buffer<T>& buffer) {
    auto floats = Handles::buffer<float>(Handles::storage(buffer), buffer.offset(), buffer.size());
    Handles::set_stride(floats, buffer.stride());
    return floats;
  }

  void require_idle() const;
  void end_submission(bool succeeded);

  std::shared_ptr<compute::Device> device_;
  std::unique_ptr<compute::Queue> queue_;
  std::vector<compute::Operation> operations_;
  bool in_flight_ = false;
  bool frozen_ = false;
  bool queue_knows_operations_ = false;
};

}  // namespace llmcore::detail

namespace llmcore::compute {
using detail::Recorder;
}
