#pragma once

#include <string_view>

namespace llmcore {

/// The release that these headers belong to, as MAJOR.MINOR.PATCH.
inline constexpr std::string_view version = "0.1.0";

}  // namespace llmcore
