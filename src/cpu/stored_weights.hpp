#pragma once

#include <memory>

#include "cpu/isa.hpp"
#include "cpu/weights.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::cpu {

/// Weights that are multiplied where they are stored. `view` is valid, has any format but a row-scaled one,
/// and its bytes must outlive the result.
std::unique_ptr<Weights> borrow_stored(const MatrixView& view, Isa isa);

}  // namespace llmcore::cpu
