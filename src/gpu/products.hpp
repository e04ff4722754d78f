#pragma once

#include <cstddef>

#include "compute/operations.hpp"
#include "gpu/encoder.hpp"
#include "gpu/weights.hpp"

namespace llmcore::gpu {

/// The column scales of `matrix`, or none.
Vectors column_scales(const Matrix& matrix);

void encode(Encoder& encoder, const compute::Multiply& operation);

/// The bare product of all of `matrix` with `count` vectors.
void encode_product(Encoder& encoder, const Matrix& matrix, const Vectors& input, const Vectors& output,
                    std::size_t count, Precision precision);

}  // namespace llmcore::gpu
