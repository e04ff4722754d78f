#pragma once

#include <span>
#include <string>
#include <string_view>

#include "llmcore/backend/backend.hpp"

namespace llmcore::cli {

/// One part of the library, held to the built-in fixtures or to the reference walker.
struct SelfCheck {
  std::string_view name;
  bool needs_cpu;
  /// Says what held, or throws what did not.
  std::string (*run)(const Backend& backend);
};

std::span<const SelfCheck> self_checks();

}  // namespace llmcore::cli
