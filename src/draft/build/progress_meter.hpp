#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <mutex>

#include "base/error.hpp"

namespace llmcore::drafting {

/// Sums the work of several threads for a caller's progress function, and stops them all when that says so.
class ProgressMeter {
 public:
  /// `report` may be empty, and must outlive the meter.
  ProgressMeter(const std::function<bool(double)>& report, std::uint64_t total)
      : report_(report), total_(total) {}

  void advance(std::uint64_t amount) {
    if (!report_) return;
    const std::lock_guard lock(mutex_);
    done_ = std::min(done_ + amount, total_);
    cancelled_ =
        cancelled_ || !report_(total_ == 0 ? 1 : static_cast<double>(done_) / static_cast<double>(total_));
    if (cancelled_) fail(ErrorCode::cancelled, "cancelled");
  }

  void finish() { advance(total_); }

 private:
  const std::function<bool(double)>& report_;
  std::uint64_t total_;
  std::uint64_t done_ = 0;
  bool cancelled_ = false;
  std::mutex mutex_;
};

}  // namespace llmcore::drafting
