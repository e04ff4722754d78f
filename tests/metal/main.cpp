#include <gtest/gtest.h>

#include "backend/backends_under_test.hpp"
#include "base/error.hpp"
#include "metal/stand_in/stand_in.hpp"

namespace llmcore::test {

std::vector<BackendUnderTest> backends_under_test() {
  std::vector<BackendUnderTest> backends;
  for (const std::string name : {"metal:0", "metal:1"}) {
    backends.push_back(
        {name, [name](const BackendOptions& options) { return take(Backend::open(name, options)); }});
  }
  return backends;
}

}  // namespace llmcore::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  stand_in::check_for_leaks();
  return status;
}
