#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace llmcore {

/// Tells an object that it is a copy in a forked child. There its threads are gone, and its mutexes and
/// condition variables may wait for them forever: it must neither use nor destroy any of those.
class ForkWatch {
 public:
  ForkWatch();
  bool forked() const noexcept;

 private:
  unsigned forks_before_;
};

/// How many processors' worth of time the process's cgroups allow, rounded up, if they set a limit. `root`
/// goes before /proc and /sys.
std::optional<std::size_t> processor_quota(const std::string& root = {});

/// How many threads can be busy at once: the processors in the affinity mask, within the quota.
std::size_t usable_processors();

}  // namespace llmcore
