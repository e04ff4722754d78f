#pragma once

#include <gtest/gtest.h>

namespace llmcore::test {

/// `GTEST_SKIP` for a helper or a fixture's constructor: it also leaves the test.
[[noreturn]] inline void skip_test(const char* reason) {
  [&] { GTEST_SKIP() << reason; }();
  throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, reason});
}

}  // namespace llmcore::test
