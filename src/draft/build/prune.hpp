#pragma once

#include <cstdint>
#include <string>

#include "draft/build/table_writer.hpp"

namespace llmcore::drafting {

/// Removes the entries of orders 3 and 2 of an `EMBERDT1` table that predict the same token as the longest
/// stored shorter context. Takes up to `memory` bytes; the rest goes to `directory`.
void prune_ember(TableContents& contents, std::uint64_t memory, const std::string& directory);

}  // namespace llmcore::drafting
