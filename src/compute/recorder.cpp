#include "compute/recorder.hpp"

#include <utility>

#include "base/error.hpp"
#include "compute/checks.hpp"

namespace llmcore::detail {

Recorder::Recorder(std::shared_ptr<compute::Device> device)
    : device_(std::move(device)), queue_(device_->make_queue()) {}

Recorder::~Recorder() {
  static_cast<void>(guarded("", [&] { wait(); }));
}

void Recorder::require_idle() const {
  if (in_flight_) fail(ErrorCode::busy, "the list has been submitted; wait for its ticket first");
}

void Recorder::record(compute::Operation operation) {
  require_idle();
  if (compute::check(operation, *device_)) operations_.push_back(std::move(operation));
}

void Recorder::submit(const std::atomic<bool>* cancel) {
  require_idle();
  try {
    queue_->submit(operations_, cancel);
  } catch (...) {
    clear();
    throw;
  }
  in_flight_ = true;
}

void Recorder::wait() {
  if (!std::exchange(in_flight_, false)) return;
  try {
    queue_->wait();
  } catch (...) {
    clear();
    throw;
  }
  clear();
}

void Recorder::run(const std::atomic<bool>* cancel) {
  submit(cancel);
  wait();
}

void Recorder::clear() {
  if (!in_flight_) operations_.clear();
}

}  // namespace llmcore::detail
