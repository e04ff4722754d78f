#pragma once

#include <atomic>
#include <cstddef>
#include <exception>

#include "base/float_environment.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore {

inline std::size_t concurrency_of(const Executor* executor) { return executor ? executor->concurrency() : 1; }

/// Calls `body(i)` for each `i` below `count`, on `executor` or, if that is null, on this thread. If calls
/// throw, the exception of the lowest index is rethrown, so errors do not depend on the number of threads.
template <typename Body>
void parallel_for(Executor* executor, std::size_t count, const Body& body) {
  if (count <= 1 || concurrency_of(executor) <= 1) {
    for (std::size_t i = 0; i < count; ++i) body(i);
    return;
  }
  std::atomic<std::size_t> first_failed = count;
  std::atomic_flag recording;
  std::exception_ptr failure;
  executor->run(count, [&](std::size_t i) {
    if (i > first_failed.load(std::memory_order_relaxed)) return;
    const DefaultFloatEnvironment environment;
    try {
      body(i);
    } catch (...) {
      while (recording.test_and_set()) continue;
      if (i < first_failed) {
        first_failed = i;
        failure = std::current_exception();
      }
      recording.clear();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace llmcore
