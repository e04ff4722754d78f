#pragma once

// As much of MSL and its standard library as the kernels use. Functions take arguments of one exact type,
// because Metal's overloads make a mixed call ambiguous.
// `metal::fast` is left out, so that no kernel can use it.
// When a kernel starts to use another function, add it here and declare it in address_spaces.clcpp.

#include <utility>

#include "kernel_interface.hpp"
#include "vectors.hpp"

namespace metal {

template <typename T>
concept Scalar = std::is_arithmetic_v<T>;

template <Scalar T>
T min(T a, T b) {
  return b < a || a != a ? b : a;
}
template <Scalar T>
T max(T a, T b) {
  return b > a || a != a ? b : a;
}
template <Scalar T>
T clamp(T value, T least, T most) {
  return min(max(value, least), most);
}
template <Scalar T>
T select(T otherwise, T chosen, bool condition) {
  return condition ? chosen : otherwise;
}

inline uint clz(uint value) { return value == 0 ? 32 : __builtin_clz(value); }
inline float abs(float x) { return __builtin_fabsf(x); }
inline float exp(float x) { return __builtin_expf(x); }
inline float log(float x) { return __builtin_logf(x); }
inline float rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

template <int N>
vec<float, N> fma(vec<float, N> a, vec<float, N> b, vec<float, N> c) {
  return vec<float, N>::from([&](int i) { return fma(a[i], b[i], c[i]); });
}
template <int N>
float dot(vec<float, N> a, vec<float, N> b) {
  float sum = 0;
  for (int i = 0; i < N; ++i) sum += a[i] * b[i];
  return sum;
}
template <typename T, int N>
vec<T, N> select(vec<T, N> otherwise, vec<T, N> chosen, vec<bool, N> condition) {
  return vec<T, N>::from([&](int i) { return select(otherwise[i], chosen[i], condition[i]); });
}

enum class mem_flags { mem_none, mem_device, mem_threadgroup };

inline void threadgroup_barrier(mem_flags) { stand_in::wait_for_threadgroup(); }

template <Scalar T>
T simd_sum(T value) {
  uint all[stand_in::simd_width];
  const uint count = stand_in::exchange_in_simd_group(as_type<uint>(value), all);
  T sum = 0;
  for (uint i = 0; i < count; ++i) sum += as_type<T>(all[i]);
  return sum;
}

}  // namespace metal

namespace stand_in {

/// The source becomes the body of a class derived from this, so that function constants are its members.
struct Specialized {
  FunctionConstants function_constants;
};

template <typename T>
T& shared_by_threadgroup(int line) {
  return *static_cast<T*>(threadgroup_variable(line, sizeof(T)));
}

template <typename Parameter>
using Referent = std::remove_pointer_t<std::remove_reference_t<Parameter>>;

template <typename Parameter>
Parameter argument(void* address) {
  auto* const referent = static_cast<Referent<Parameter>*>(address);
  if constexpr (std::is_pointer_v<Parameter>) {
    return referent;
  } else {
    return *referent;
  }
}

template <typename Source, typename... Parameters>
KernelEntry entry_of(void (Source::*)(Parameters...)) {
  static constexpr size_t sizes[] = {sizeof(Referent<Parameters>)...};
  const auto run = [](void* function, void* const* arguments) {
    [&]<size_t... i>(std::index_sequence<i...>) {
      static_cast<Source*>(function)->main0(argument<Parameters>(arguments[i])...);
    }
    (std::index_sequence_for<Parameters...>{});
  };
  return {[](const FunctionConstants& constants) -> void* { return new Source{{constants}}; },
          [](void* function) { delete static_cast<Source*>(function); }, run, sizes};
}

}  // namespace stand_in

#define is_function_constant_defined(name) name##_is_defined
#define kernel
#define device
#define thread
#define threadgroup
#define constant const
