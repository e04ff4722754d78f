#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "llmcore/backend/backend.hpp"
#include "support/contest.hpp"

namespace llmcore::bench {

/// The peer `read`: `dispatches` that each only read the next of some copies of `bytes`, with barriers
/// between them, in the fastest of several shapes of workgroup. Absent where it cannot run.
std::optional<Contender> read_peer(const Backend& backend, std::span<const std::byte> bytes,
                                   std::size_t copies, std::size_t dispatches);

}  // namespace llmcore::bench
