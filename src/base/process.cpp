#include "base/process.hpp"

// This layer is below io/system/os.hpp.
#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <new>
#include <thread>

#include "base/arithmetic.hpp"

namespace llmcore {
namespace {

std::atomic<unsigned> forks = 0;

/// The first line of a file, or nothing.
std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

/// The limit of one cgroup. No limit is "max" in version 2, and -1 in version 1.
std::optional<std::size_t> quota_in(const std::string& folder, bool version_2) {
  const std::string text =
      version_2 ? first_line(folder + "/cpu.max")
                : first_line(folder + "/cpu.cfs_quota_us") + ' ' + first_line(folder + "/cpu.cfs_period_us");
  char* rest = nullptr;
  const long long quota = std::strtoll(text.c_str(), &rest, 10);
  const long long period = std::strtoll(rest, nullptr, 10);
  if (quota <= 0 || period <= 0) return std::nullopt;
  return divide_up(static_cast<std::size_t>(quota), static_cast<std::size_t>(period));
}

}  // namespace

ForkWatch::ForkWatch() : forks_before_(forks) {
#ifndef _WIN32
  [[maybe_unused]] static const bool counting = [] {
    if (pthread_atfork(nullptr, nullptr, [] { ++forks; }) != 0) throw std::bad_alloc();
    return true;
  }();
#endif
}

bool ForkWatch::forked() const noexcept { return forks.load(std::memory_order_relaxed) != forks_before_; }

std::optional<std::size_t> processor_quota(const std::string& root) {
  std::optional<std::size_t> least;
  std::ifstream groups(root + "/proc/self/cgroup");
  // A line is "number:controllers:path", with no controllers in version 2.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool version_2 = controllers.empty();
    if (!version_2 && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // Every ancestor's limit holds too. A container may see its own cgroup at the top, whatever the path
    // says.
    for (path += '/'; path.starts_with('/');) {
      path.erase(path.rfind('/'));
      const auto quota = quota_in(mount + path, version_2);
      if (quota && (!least || *quota < *least)) least = quota;
    }
  }
  return least;
}

std::size_t usable_processors() {
  std::size_t count = std::max(1u, std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
  count = std::min(count, processor_quota().value_or(count));
#endif
  return count;
}

}  // namespace llmcore
