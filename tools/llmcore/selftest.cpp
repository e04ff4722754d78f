#include "base/error.hpp"
#include "io/json.hpp"
#include "llmcore/base/version.hpp"
#include "self_checks.hpp"
#include "support/console.hpp"
#include "support/options.hpp"
#include "support/process.hpp"
#include "support/table.hpp"

namespace llmcore::cli {
namespace {

/// One line a check, as a table or as JSON.
class Report {
 public:
  explicit Report(bool as_json) : as_json_(as_json) {}

  void add(const std::string& backend, std::string_view check, const Result<std::string>& outcome) {
    const std::string& detail = outcome ? *outcome : outcome.error().message;
    failures_ += outcome ? 0 : 1;
    table_.add({backend, std::string(check), outcome ? "ok" : "FAILED", detail});
    if (!as_json_) return;
    print(json_text({{"backend", backend}, {"check", check}, {"ok", outcome.ok()}, {"detail", detail}}));
  }

  void finish(const std::vector<DeviceInfo>& devices) const {
    if (!as_json_) {
      print(formatted("llmcore {} on {}, compiler {}", version, describe_system(), __VERSION__));
      for (const DeviceInfo& device : devices)
        print(formatted("{}: {}", device.name, printable(device.description)));
      print("");
      table_.print();
    }
    if (failures_ > 0) fail(ErrorCode::device, "{} of the checks failed", failures_);
  }

 private:
  bool as_json_;
  Table table_{{{"backend"}, {"check"}, {"result"}, {"detail"}}};
  std::size_t failures_ = 0;
};

int run_selftest(const Arguments& arguments) {
  const auto devices =
      arguments.has("--backend") ? std::vector{open_backend(arguments).info()} : take(Backend::list());
  const BackendOptions options{make_executor(arguments)};
  Report report(arguments.has("--json"));
  Progress progress("Checking");
  std::size_t done = 0;
  for (const DeviceInfo& device : devices) {
    const Result<Backend> backend = Backend::open(device.name, options);
    if (!backend) report.add(device.name, "opening", backend.error());
    for (const SelfCheck& check : self_checks()) {
      progress.update(done++, devices.size() * self_checks().size());
      if (!backend || (check.needs_cpu && !device.name.starts_with("cpu"))) continue;
      report.add(device.name, check.name, guarded("", [&] { return check.run(*backend); }));
    }
  }
  report.finish(devices);
  return 0;
}

const Registration selftest_command({
    .name = "selftest",
    .summary = "Check the library's arithmetic on each backend of this machine",
    .usage = "[--backend NAME]",
    .details = "The table is fit for a bug report. The exit status is 1 if a check fails.",
    .example = "llmcore selftest --backend cpu",
    .options = {{"--backend", "NAME", "Check only this backend (default: all)"}, threads_option, json_option},
    .run = run_selftest,
});

}  // namespace
}  // namespace llmcore::cli
