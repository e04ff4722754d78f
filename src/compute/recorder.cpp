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
  if (frozen_) fail(ErrorCode::invalid_argument, "the list is frozen; clear it first");
  if (compute::check(operation, *device_)) operations_.push_back(std::move(operation));
}

void Recorder::freeze() {
  require_idle();
  frozen_ = true;
}

void Recorder::submit(const std::atomic<bool>* cancel) {
  require_idle();
  try {
    queue_knows_operations_ ? queue_->submit_again(operations_, cancel) : queue_->submit(operations_, cancel);
  } catch (...) {
    end_submission(false);
    throw;
  }
  in_flight_ = true;
}

void Recorder::wait() {
  if (!std::exchange(in_flight_, false)) return;
  try {
    queue_->wait();
  } catch (...) {
    end_submission(false);
    throw;
  }
  end_submission(true);
}

void Recorder::end_submission(bool succeeded) {
  queue_knows_operations_ = succeeded;
  if (!frozen_) clear();
}

void Recorder::run(const std::atomic<bool>* cancel) {
  submit(cancel);
  wait();
}

void Recorder::clear() {
  if (in_flight_) return;
  operations_.clear();
  frozen_ = queue_knows_operations_ = false;
}

}  // namespace llmcore::detail
