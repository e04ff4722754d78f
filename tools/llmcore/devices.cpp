#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/backend/backend.hpp"
#include "support/console.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

int run_devices(const Arguments& arguments) {
  Table table({{"name"}, {"description"}});
  for (const DeviceInfo& device : take(Backend::list())) {
    if (arguments.has("--json")) {
      print(json_text({{"name", device.name}, {"description", device.description}}));
    }
    table.add({device.name, device.description});
  }
  if (!arguments.has("--json")) table.print();
  return 0;
}

const Registration devices_command({
    .name = "devices",
    .summary = "List the backends that work on this machine",
    .usage = "[--json]",
    .details = "Plain cpu, vulkan and metal mean the best of their kind, which is listed first.",
    .example = "llmcore devices",
    .options = {json_option},
    .run = run_devices,
});

}  // namespace
}  // namespace llmcore::cli
