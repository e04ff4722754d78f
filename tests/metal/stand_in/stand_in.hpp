#pragma once

// A stand-in for Metal and the Objective-C runtime, on Linux for x86-64. It defines the C functions that the
// Metal device looks up, compiles the MSL that it is given as C++, and runs it on the CPU. Whatever Metal
// forbids or leaves undefined ends the program with a message.
//
// Device 0 is of Apple's family and runs everything backward: threads, SIMD groups, threadgroups, and
// commands that no barrier parts. Device 1 is not, and runs forward.
//
// It cannot show that Apple's compiler accepts the MSL, how exact Metal's `exp` and `log` are, or anything
// about the driver. Small allocations share a buffer, so an overrun from one into the next shows only as
// wrong values.

#include <atomic>
#include <cstddef>
#include <string_view>

namespace stand_in {

inline constexpr std::size_t max_buffer_bytes = std::size_t{1} << 28;

/// Trouble that a test asks for.
struct Faults {
  bool no_devices = false;
  bool no_memory = false;
  /// The most threads that new pipelines allow in a threadgroup.
  std::size_t pipeline_threads = 1024;
  /// If not 0, the `MTLCommandBufferError` that submissions end with.
  long submission_error = 0;
  /// Whether what a kernel changes through one buffer argument reads as NaN through the others. MSL leaves
  /// it undefined. It takes two runs of each dispatch, on copies of all its buffers.
  bool separate_arguments = false;
};

struct Counts {
  std::atomic<int> live_objects{0};
  std::atomic<int> libraries{0};
  std::atomic<int> pipelines{0};
  std::atomic<int> command_buffers{0};
};

inline Faults faults;
inline Counts counts;

[[noreturn]] void reject(std::string_view reason);

/// Rejects any objects beyond `expected`.
void check_for_leaks(int expected = 0);

}  // namespace stand_in
