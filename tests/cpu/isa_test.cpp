#include "cpu/simd/isa.hpp"

#include <gtest/gtest.h>

namespace llmcore::cpu {
namespace {

TEST(InstructionSets, EndWithThePortableOne) { EXPECT_EQ(supported_isas().back(), Isa::portable); }

#if defined(__x86_64__) && defined(__linux__)
TEST(InstructionSets, AgreeWithTheCompilersDetection) {
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi");
  EXPECT_EQ(is_supported(Isa::avx2), avx2);
  EXPECT_EQ(is_supported(Isa::avx512), avx512);
  EXPECT_FALSE(is_supported(Isa::neon));
}
#endif

}  // namespace
}  // namespace llmcore::cpu
