#pragma once

// Assertions on results, for `EXPECT_TRUE(fails_with(call(), ErrorCode::not_found, "tensor"))`.
// To unwrap a result that must succeed, use `take`.

#include <gtest/gtest.h>

#include <string_view>

#include "base/error.hpp"

namespace llmcore::test {

inline testing::AssertionResult contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "expected \"" << part << "\" in: " << text;
}

template <typename T>
testing::AssertionResult succeeds(const Result<T>& result) {
  return result ? testing::AssertionSuccess() : testing::AssertionFailure() << result.error().message;
}

template <typename T>
testing::AssertionResult fails_with(const Result<T>& result, ErrorCode code, std::string_view part) {
  if (result) return testing::AssertionFailure() << "the call succeeded";
  const Error& error = result.error();
  if (error.code != code) {
    return testing::AssertionFailure()
           << "error code " << static_cast<int>(error.code) << ": " << error.message;
  }
  return contains(error.message, part);
}

/// The same for internal code, which throws.
template <typename Body>
testing::AssertionResult throws(const Body& body, ErrorCode code, std::string_view part) {
  return fails_with(guarded("", [&] { static_cast<void>(body()); }), code, part);
}

}  // namespace llmcore::test
