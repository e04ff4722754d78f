#include "base/error.hpp"

#include <cerrno>
#include <new>
#include <stdexcept>
#include <system_error>

namespace llmcore {
namespace {

/// Short enough to need no allocation.
Error out_of_memory() { return {ErrorCode::out_of_memory, "out of memory"}; }

Error classify_current_exception() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.error();
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::length_error&) {
    return out_of_memory();
  } catch (const std::system_error& error) {
    return {ErrorCode::io, printable(error.what()), error.code().value()};
  } catch (const std::exception& error) {
    return {ErrorCode::invalid_argument, printable(error.what())};
  } catch (...) {
    return {ErrorCode::invalid_argument, "a callback threw an exception"};
  }
}

}  // namespace

void fail(Error error) { throw Failure(std::move(error)); }

void fail_with_arguments(ErrorCode code, fmt::string_view format, fmt::format_args arguments) {
  fail({code, format_arguments(format, arguments)});
}

void fail_system(int error_number, std::string_view action, std::string_view reason) {
  const ErrorCode code = error_number == ENOENT   ? ErrorCode::not_found
                         : error_number == ENOMEM ? ErrorCode::out_of_memory
                                                  : ErrorCode::io;
  fail({code, formatted("{}: {}", action, reason), error_number});
}

Error current_error(std::string_view context) noexcept {
  try {
    Error error = classify_current_exception();
    if (!context.empty()) error.message = formatted("{}: {}", printable(context), error.message);
    return error;
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

std::uint64_t checked_product(std::uint64_t a, std::uint64_t b, std::string_view what) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(ErrorCode::limit_exceeded, "{} is too large: {} x {} does not fit 64 bits", what, a, b);
  }
  return product;
}

std::uint64_t checked_sum(std::uint64_t a, std::uint64_t b, std::string_view what) {
  std::uint64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail(ErrorCode::limit_exceeded, "{} is too large: {} + {} does not fit 64 bits", what, a, b);
  }
  return sum;
}

}  // namespace llmcore
