#include "backend/backends_under_test.hpp"

#include "base/error.hpp"

namespace llmcore::test {

std::vector<BackendUnderTest> backends_under_test() {
  std::vector<BackendUnderTest> backends;
  for (const DeviceInfo& device : take(Backend::list())) {
    const auto open = [name = device.name](const BackendOptions& options) {
      return take(Backend::open(name, options));
    };
    backends.push_back({device.name, open});
  }
  return backends;
}

}  // namespace llmcore::test
