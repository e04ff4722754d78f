#pragma once

#include <cfenv>
#include <cstdint>

namespace llmcore {

/// While it lives, this thread rounds to nearest, keeps subnormals and traps on nothing, whatever the host
/// has set. Afterwards the host's settings are back. Where they are the default ones, it only reads them.
///
/// Compilers do not know that arithmetic depends on these settings, but they keep loads and stores between
/// the constructor and the destructor. So numbers must come from memory that other code could reach, and go
/// there. `inputs` makes a local variable such memory, along with all that it points to.
class DefaultFloatEnvironment {
 public:
  explicit DefaultFloatEnvironment(const void* inputs = nullptr) noexcept : hosts_(current()) {
    if (!hosts_.is_default()) [[unlikely]] {
      install(Settings{});
    }
    asm volatile("" : : "r"(inputs) : "memory");
  }

  ~DefaultFloatEnvironment() {
    asm volatile("" : : : "memory");
    if (!hosts_.is_default()) [[unlikely]] {
      install(hosts_);
    }
  }

  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
#if defined(__x86_64__)
  /// Arithmetic obeys MXCSR, but the C library parses and prints numbers in the x87's rounding mode.
  struct Settings {
    std::uint32_t mxcsr = 0x1F80;
    std::uint16_t x87 = 0x037F;

    /// The low six bits of MXCSR only record what has happened.
    bool is_default() const { return mxcsr >> 6 == Settings{}.mxcsr >> 6 && x87 == Settings{}.x87; }
  };

  static Settings current() {
    Settings settings;
    asm volatile("stmxcsr %0; fnstcw %1" : "=m"(settings.mxcsr), "=m"(settings.x87));
    return settings;
  }

  /// An x87 exception that stayed recorded would trap as soon as it was unmasked.
  static void install(Settings settings) {
    asm volatile("ldmxcsr %0; fnclex; fldcw %1" : : "m"(settings.mxcsr), "m"(settings.x87) : "memory");
  }
#elif defined(__aarch64__)
  struct Settings {
    std::uint64_t fpcr = 0;

    bool is_default() const { return fpcr == 0; }
  };

  static Settings current() {
    Settings settings;
    asm volatile("mrs %0, fpcr" : "=r"(settings.fpcr));
    return settings;
  }

  static void install(Settings settings) { asm volatile("msr fpcr, %0" : : "r"(settings.fpcr) : "memory"); }
#else
  struct Settings {
    bool saved = false;
    std::fenv_t environment{};

    bool is_default() const { return !saved; }
  };

  static Settings current() {
    Settings settings{.saved = true};
    std::fegetenv(&settings.environment);
    return settings;
  }

  static void install(const Settings& settings) {
    std::fesetenv(settings.saved ? &settings.environment : FE_DFL_ENV);
  }
#endif

  Settings hosts_;
};

}  // namespace llmcore
