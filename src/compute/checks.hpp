#pragma once

#include <cstddef>
#include <string_view>

#include "compute/device.hpp"
#include "compute/operations.hpp"

namespace llmcore::compute {

/// Whether a product reads all its input before it writes anything, so that the two may overlap.
enum class Inputs { read_throughout, read_first };

/// Fails unless `operation` is valid on `device`, and makes its ranges and strides explicit. Returns whether
/// it has anything to write.
bool check(Operation& operation, const Device& device, Inputs inputs = Inputs::read_throughout);

/// `range` with an explicit end. Fails unless it lies within `extent` rows or columns, which `what` names.
Range resolve(Range range, std::size_t extent, std::string_view what);

}  // namespace llmcore::compute
