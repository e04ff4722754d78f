#pragma once

// The operations other than products and transfers, as dispatches.

#include "compute/operations.hpp"
#include "gpu/encoder.hpp"

namespace llmcore::gpu {

void encode(Encoder& encoder, const compute::Decode& operation);
void encode(Encoder& encoder, const compute::Gather& operation);
void encode(Encoder& encoder, const compute::Fold& operation);
void encode(Encoder& encoder, const Norm& operation);
void encode(Encoder& encoder, const CopyRows& operation);
void encode(Encoder& encoder, const AttentionInputs& operation);
void encode(Encoder& encoder, const Routing& operation);
void encode(Encoder& encoder, const ExpertSum& operation);
void encode(Encoder& encoder, const Attention& operation);
void encode(Encoder& encoder, const LogSoftmax& operation);
void encode(Encoder& encoder, const ReduceLogits& operation);
void encode(Encoder& encoder, const TargetLogProbabilities& operation);

}  // namespace llmcore::gpu
