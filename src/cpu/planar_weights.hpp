#pragma once

#include <memory>

#include "cpu/isa.hpp"
#include "cpu/weights.hpp"
#include "llmcore/base/executor.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::cpu {

/// Copies a valid view of blocks or plain numbers, without loss, into the planar form for `isa`.
/// `executor` may be null.
std::unique_ptr<Weights> prepare_planar(const MatrixView& view, Isa isa, Executor* executor);

}  // namespace llmcore::cpu
