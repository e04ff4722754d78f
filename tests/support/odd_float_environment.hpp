#pragma once

#include <cfenv>
#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace llmcore::test {

/// While it lives, this thread rounds upward, flushes subnormals and, where it can, traps on inexact results.
class OddFloatEnvironment {
 public:
  OddFloatEnvironment() {
    std::fegetenv(&before_);
    std::feclearexcept(FE_ALL_EXCEPT);
    std::fesetround(FE_UPWARD);
#if defined(__x86_64__)
    _mm_setcsr((_mm_getcsr() | flush_bits) & ~_MM_MASK_INEXACT);
#elif defined(__aarch64__)
    asm volatile("msr fpcr, %0" : : "r"(control() | flush_bits) : "memory");
#endif
    installed_ = control();
  }
  ~OddFloatEnvironment() { std::fesetenv(&before_); }

  bool still_holds() const { return std::fegetround() == FE_UPWARD && control() == installed_; }

 private:
#if defined(__x86_64__)
  static constexpr unsigned flush_bits = 0x8040;
  static std::uint64_t control() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }
#elif defined(__aarch64__)
  static constexpr std::uint64_t flush_bits = 1 << 24 | 1 << 19;
  static std::uint64_t control() {
    std::uint64_t fpcr = 0;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
  }
#else
  static std::uint64_t control() { return 0; }
#endif

  std::fenv_t before_{};
  std::uint64_t installed_ = 0;
};

}  // namespace llmcore::test
