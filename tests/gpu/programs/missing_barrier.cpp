// Leaves out a barrier on purpose. Its test passes only if the validation layers object, which shows that
// their silence in the other tests means something.

#include <cstdio>

#include "base/error.hpp"
#include "gpu/vulkan/vulkan.hpp"

int main() {
  using namespace llmcore::gpu;
  const auto done = llmcore::guarded("", [] {
    const auto api = vulkan::open_api(vulkan::system_instance(), 0, true);
    const auto memory = api->allocate(1024, MemoryKind::device);
    const auto commands = api->make_commands();
    commands->begin();
    commands->copy({memory.get(), 0, 256}, {memory.get(), 256, 256});
    commands->copy({memory.get(), 256, 256}, {memory.get(), 512, 256});
  });
  if (!done) std::puts(done.error().message.c_str());
}
