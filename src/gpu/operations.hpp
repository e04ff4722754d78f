#pragma once

// The operations other than products and transfers, as dispatches.

#include "compute/operations.hpp"
#include "gpu/encoder.hpp"
#include "gpu/weights.hpp"

namespace llmcore::gpu {

void encode(Encoder& encoder, const compute::Decode& operation);
void encode(Encoder& encoder, const compute::Gather& operation);
void encode(Encoder& encoder, const compute::Fold& operation);
void encode(Encoder& encoder, const Norm& operation);
void encode(Encoder& encoder, const CopyRows& operation);
void encode(Encoder& encoder, const Routing& operation);
void encode(Encoder& encoder, const ExpertSum& operation);

// In attention.cpp.
void encode(Encoder& encoder, const AttentionInputs& operation);
void encode(Encoder& encoder, const Attention& operation);

// In logits.cpp.
void encode(Encoder& encoder, const LogSoftmax& operation);
void encode(Encoder& encoder, const ReduceLogits& operation);
void encode(Encoder& encoder, const TargetLogProbabilities& operation);

/// For the kernels that look rows of `matrix` up.
Constants lookup_constants(const GpuMatrix& matrix);

}  // namespace llmcore::gpu
