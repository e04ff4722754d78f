#pragma once

// Between the stand-in and a library that it has compiled.

#include <cstddef>

namespace stand_in {

inline constexpr unsigned simd_width = 32;

struct FunctionConstants {
  static constexpr unsigned capacity = 128;

  bool defined[capacity]{};
  unsigned values[capacity]{};
};

/// What a library exports, as `stand_in_kernel`.
struct KernelEntry {
  void* (*specialize)(const FunctionConstants& constants);
  void (*destroy)(void* function);
  /// Runs one thread. `arguments[i]` points to what parameter `i` holds or refers to.
  void (*run)(void* function, void* const* arguments);
  /// The size of that for each parameter.
  const std::size_t* argument_bytes;
};

// For the running thread of a kernel.

/// Waits until all threads of the threadgroup have called.
void wait_for_threadgroup();
/// Waits until all threads of the SIMD group have called, and gives each thread's `bits`. Returns their
/// number.
unsigned exchange_in_simd_group(unsigned bits, unsigned (&all)[simd_width]);
/// The threadgroup's variable that `line` declares. It starts full of NaN.
void* threadgroup_variable(int line, std::size_t bytes);

}  // namespace stand_in
