#include "backend/backends_under_test.hpp"

#include <cstdlib>

#include "base/error.hpp"

namespace llmcore::test {
namespace {

BackendUnderTest named(const std::string& name) {
  return {name, [name](const BackendOptions& options) { return take(Backend::open(name, options)); }};
}

}  // namespace

std::vector<BackendUnderTest> backends_under_test() {
  const char* wanted = std::getenv("LLMCORE_TEST_BACKENDS");
  std::vector<BackendUnderTest> backends;
  for (const DeviceInfo& device : take(Backend::list())) {
    if (!wanted || device.name.starts_with(wanted)) backends.push_back(named(device.name));
  }
  if (wanted && backends.empty()) backends.push_back(named(wanted));
  return backends;
}

}  // namespace llmcore::test
