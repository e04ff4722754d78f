#pragma once

#include <gtest/gtest.h>

#include <string>

#include "cpu/simd/isa.hpp"

namespace llmcore::test {

/// A suite that runs for each instruction set of this architecture, and says which ones it has to skip.
/// Instantiate it with `INSTANTIATE_TEST_SUITE_P(Isa, Suite, compiled_isas(), isa_name)`.
class EachIsa : public testing::TestWithParam<cpu::Isa> {
 protected:
  void SetUp() override {
    if (!cpu::is_supported(isa())) GTEST_SKIP() << "this processor lacks " << cpu::name_of(isa());
  }

  static cpu::Isa isa() { return GetParam(); }
};

inline auto compiled_isas() {
#if defined(__x86_64__)
  return testing::Values(cpu::Isa::portable, cpu::Isa::avx2, cpu::Isa::avx512);
#elif defined(__aarch64__)
  return testing::Values(cpu::Isa::portable, cpu::Isa::neon);
#else
  return testing::Values(cpu::Isa::portable);
#endif
}

inline std::string isa_name(const testing::TestParamInfo<cpu::Isa>& info) {
  return std::string(cpu::name_of(info.param));
}

}  // namespace llmcore::test
