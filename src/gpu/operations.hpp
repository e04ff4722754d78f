#pragma once

// The operations other than products and transfers, as dispatches.

#include "compute/operations.hpp"
#include "gpu/encoder.hpp"

namespace llmcore::gpu {

void encode(Encoder& encoder, const compute::Decode& operation);
void encode(Encoder& encoder, const compute::Gather& operation);
void encode(Encoder& encoder, const compute::Fold& operation);
void encode(Encoder& encoder, const compute::LayerNorm& operation);
void encode(Encoder& encoder, const compute::CopyRows& operation);
void encode(Encoder& encoder, const compute::Attention& operation);
void encode(Encoder& encoder, const compute::LogSoftmax& operation);
void encode(Encoder& encoder, const compute::ReduceLogits& operation);
void encode(Encoder& encoder, const compute::TargetLogProbabilities& operation);

}  // namespace llmcore::gpu
