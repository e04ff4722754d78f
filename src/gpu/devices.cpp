#include "gpu/devices.hpp"

#include <charconv>
#include <optional>
#include <string>
#include <utility>

#include "base/error.hpp"
#include "gpu/device.hpp"
#include "gpu/metal/metal.hpp"
#include "gpu/vulkan/vulkan.hpp"

namespace llmcore::gpu {
namespace {

/// A GPU API. Its functions are null if this build lacks it.
struct Driver {
  std::string_view name{};
  /// The usable devices, best first. Fails with the cause if there is none.
  std::vector<std::string> (*describe)() = nullptr;
  std::shared_ptr<Api> (*open)(std::size_t index, bool plain) = nullptr;
};

constexpr Driver drivers[] = {
#ifdef LLMCORE_HAS_VULKAN
    {"vulkan", [] { return vulkan::describe_devices(*vulkan::system_instance()); },
     [](std::size_t index, bool plain) { return vulkan::open_api(vulkan::system_instance(), index, plain); }},
#else
    {"vulkan"},
#endif
#ifdef LLMCORE_HAS_METAL
    {"metal", metal::describe_devices,
     [](std::size_t index, bool plain) { return metal::open_api(index, plain); }},
#else
    {"metal"},
#endif
};

struct Choice {
  std::size_t index = 0;
  bool plain = false;
};

/// Reads what follows an API's name: "[:INDEX][:plain]".
std::optional<Choice> parse_choice(std::string_view text) {
  Choice choice;
  if (text.starts_with(':')) {
    const auto [end, error] = std::from_chars(text.data() + 1, text.data() + text.size(), choice.index);
    if (error == std::errc()) text.remove_prefix(end - text.data());
  }
  choice.plain = equal_ignoring_case(text, ":plain");
  return choice.plain || text.empty() ? std::optional(choice) : std::nullopt;
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const Driver& driver : drivers) {
    if (!driver.describe) continue;
    const auto descriptions = guarded("", driver.describe);
    for (std::size_t i = 0; descriptions && i < descriptions->size(); ++i) {
      devices.push_back({formatted("{}:{}", driver.name, i), (*descriptions)[i]});
    }
  }
  return devices;
}

std::shared_ptr<compute::Device> open_device(std::string_view name, std::shared_ptr<Executor> executor,
                                             const std::string& pipeline_file) {
  for (const Driver& driver : drivers) {
    if (!equal_ignoring_case(name.substr(0, driver.name.size()), driver.name)) continue;
    const std::optional<Choice> choice = parse_choice(name.substr(driver.name.size()));
    if (!choice) return nullptr;
    if (!driver.open) fail(ErrorCode::unsupported, "this build has no {} backend", driver.name);
    return make_device(formatted("{}:{}{}", driver.name, choice->index, choice->plain ? ":plain" : ""),
                       driver.open(choice->index, choice->plain), std::move(executor), pipeline_file);
  }
  return nullptr;
}

}  // namespace llmcore::gpu
