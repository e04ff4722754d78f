#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "llmcore/backend/backend.hpp"

namespace llmcore::test {

struct BackendUnderTest {
  std::string name;
  std::function<Backend(const BackendOptions&)> open;
};

inline std::ostream& operator<<(std::ostream& stream, const BackendUnderTest& backend) {
  return stream << backend.name;
}

/// The backends that every test in this folder runs on: all that the machine has, or those whose names
/// start with $LLMCORE_TEST_BACKENDS, which may also name one that is not listed.
/// To test a stand-in device, link the tests with
/// another definition in place of backends_under_test.cpp.
std::vector<BackendUnderTest> backends_under_test();

}  // namespace llmcore::test
