#pragma once

#include <functional>

namespace stand_in {

/// Runs `body(thread)` for each thread of one threadgroup, as fibers. One SIMD group at a time runs as far as
/// it can, so that the groups drift apart as on hardware. For one caller at a time.
void run_threadgroup(unsigned threads, bool backward, const std::function<void(unsigned)>& body);

}  // namespace stand_in
