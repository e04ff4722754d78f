#pragma once

#include <string_view>

/// The release as MAJOR * 10000 + MINOR * 100 + PATCH, for `#if`.
#define LLMCORE_VERSION 10100

namespace llmcore {

/// The release that these headers belong to, as MAJOR.MINOR.PATCH.
inline constexpr std::string_view version = "1.1.0";

}  // namespace llmcore
