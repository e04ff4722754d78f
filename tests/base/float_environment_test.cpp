#include <gtest/gtest.h>

#include <array>
#include <cstdlib>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "support/odd_float_environment.hpp"

namespace llmcore::test {
namespace {

/// Each depends on one setting: rounding, subnormal results, subnormal inputs, and the C library's rounding.
using Probes = std::array<double, 4>;
constexpr Probes default_probes = {1, 0x1p-1030, 0x1p-30, 0.3};

Probes probe() {
  const volatile double one = 1, small = 0x1p-1000, subnormal = 0x1p-1030;
  return {one + small, small * 0x1p-30, subnormal * 0x1p1000, std::strtod("0.3", nullptr)};
}

TEST(FloatEnvironment, GuardedUsesTheDefaultAndRestoresTheHosts) {
  Probes probes{};
  {
    const OddFloatEnvironment odd;
    ASSERT_TRUE(guarded("", [&] { probes = probe(); }));
    ASSERT_TRUE(odd.still_holds());
    ASSERT_FALSE(guarded("", [] { fail(ErrorCode::io, "lost"); }));
    ASSERT_TRUE(odd.still_holds());
  }
  EXPECT_EQ(probes, default_probes);
}

TEST(FloatEnvironment, TasksUseTheDefaultOnAHostsThreads) {
  struct OddExecutor : Executor {
    std::size_t concurrency() const override { return 2; }
    void run(std::size_t count, Task task) override {
      const OddFloatEnvironment odd;
      for (std::size_t i = 0; i < count; ++i) task(i);
      EXPECT_TRUE(odd.still_holds());
    }
  } executor;
  std::array<Probes, 2> probes{};
  parallel_for(&executor, probes.size(), [&](std::size_t i) { probes[i] = probe(); });
  EXPECT_EQ(probes, (std::array{default_probes, default_probes}));
}

}  // namespace
}  // namespace llmcore::test
