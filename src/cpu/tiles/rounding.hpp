#pragma once

// Codebooks of floats and FP8 reach the integer kernels by rounding their elements to levels. What that costs
// depends on the weights, so each matrix is measured once, and a product rounds only within its bound.

#include <array>
#include <optional>

#include "cpu/simd/isa.hpp"
#include "cpu/tiles/tile.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::cpu {

class Weights;

/// With levels of 8 bits, and of 12.
template <class T>
using ByLevelWidth = std::array<T, 2>;

/// For a format without exact levels: itself with rounded ones, where the kernels have such.
ByLevelWidth<std::optional<TileFormat>> rounded_formats(const TileFormat& format, Isa isa);

/// The relative RMS error that each of those brings to a product, in the band of rows where it is greatest.
/// Infinite without such a format, or if a weight is not finite.
ByLevelWidth<float> measure_rounding(const Weights& weights, Executor* executor);

}  // namespace llmcore::cpu
