#pragma once

// Inside the library a failure is an exception. `guarded` turns it into a `Result` at each public function.

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/float_environment.hpp"
#include "base/text.hpp"
#include "llmcore/base/result.hpp"

namespace llmcore {

class Failure : public std::exception {
 public:
  explicit Failure(Error error) : error_(std::move(error)) {}
  const Error& error() const noexcept { return error_; }
  const char* what() const noexcept override { return error_.message.c_str(); }

 private:
  Error error_;
};

[[noreturn]] void fail(Error error);
[[noreturn]] void fail_with_arguments(ErrorCode code, fmt::string_view format, fmt::format_args arguments);

template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... arguments) {
  fail_with_arguments(code, format_text(format), fmt::make_format_args(arguments...));
}

/// Fails with "`action`: `reason`", and keeps the errno.
[[noreturn]] void fail_system(int error_number, std::string_view action, std::string_view reason);

/// The exception being handled, with "`context`: " before its message unless that is empty.
Error current_error(std::string_view context = {}) noexcept;

/// The value of `result`; throws its error.
template <typename T>
T take(Result<T> result) {
  if (!result) fail(result.error());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

/// Runs `body` in the default floating-point environment, and returns its value or whatever it threw, with
/// `operation` before the message.
template <typename Body>
Result<std::invoke_result_t<Body>> guarded(std::string_view operation, Body&& body) noexcept {
  const DefaultFloatEnvironment environment(&body);
  try {
    if constexpr (std::is_void_v<std::invoke_result_t<Body>>) {
      body();
      return {};
    } else {
      return body();
    }
  } catch (...) {
    return current_error(operation);
  }
}

/// Runs `body`, putting `context` (a file, a tensor, a line) before the message of whatever it throws.
template <typename Body>
decltype(auto) within(std::string_view context, Body&& body) {
  try {
    return body();
  } catch (...) {
    fail(current_error(context));
  }
}

/// Arithmetic on sizes from outside. An overflow fails with `limit_exceeded`, naming `what`.
std::uint64_t checked_product(std::uint64_t a, std::uint64_t b, std::string_view what);
std::uint64_t checked_sum(std::uint64_t a, std::uint64_t b, std::string_view what);

}  // namespace llmcore
