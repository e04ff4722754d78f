#pragma once

#include <poll.h>

#include <cerrno>
#include <cstddef>
#include <string_view>

#include "base/error.hpp"

namespace llmcore {

/// The most that one read or write asks for: macOS refuses more than 2 GiB.
inline constexpr std::size_t max_transfer = std::size_t{1} << 30;

/// Repeats a system call that a signal interrupted.
template <typename Call>
auto retry_interrupted(const Call& call) {
  for (;;) {
    const auto result = call();
    if (result != -1 || errno != EINTR) return result;
  }
}

/// The same for a read or a write, which on a non-blocking descriptor also waits for poll's `event`.
template <typename Call>
auto retry_until_ready(int descriptor, short event, const Call& call) {
  for (;;) {
    const auto result = retry_interrupted(call);
    if (result != -1 || errno != EAGAIN) return result;
    pollfd wanted{.fd = descriptor, .events = event, .revents = 0};
    if (::poll(&wanted, 1, -1) < 0 && errno != EINTR) return result;
  }
}

/// Fails with "cannot `verb` 'path': the system's reason".
[[noreturn]] inline void fail_on_file(int error_number, std::string_view verb, std::string_view path) {
  fail_system(error_number, formatted("cannot {} '{}'", verb, printable(path)));
}

}  // namespace llmcore
