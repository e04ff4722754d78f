#pragma once

#include <memory>

#include "cpu/isa.hpp"
#include "cpu/weights.hpp"
#include "llmcore/base/executor.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::cpu {

/// Tiles a valid view as plain numbers: F16 and BF16 as they are, and any other format decoded to F32.
std::unique_ptr<Weights> prepare_dense(const MatrixView& view, Isa isa, Executor* executor);

}  // namespace llmcore::cpu
