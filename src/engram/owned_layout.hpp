#pragma once

#include "io/json.hpp"
#include "llmcore/engram/description.hpp"

namespace llmcore::engram {

/// Fails with `invalid_data` unless the layout is valid.
void check_layout(const OwnedEngramLayout& layout);

/// Reads and validates a layout file. The shape follows from the lengths of `primes` and `multipliers`.
OwnedEngramLayout layout_from_json(const Json& json);

}  // namespace llmcore::engram
