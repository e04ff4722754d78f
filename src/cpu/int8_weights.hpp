#pragma once

#include <memory>

#include "cpu/isa.hpp"
#include "cpu/weights.hpp"

namespace llmcore {

class Executor;
struct MatrixView;

namespace cpu {

/// Copies a valid view of a row-scaled format into panels. `executor` may be null.
std::unique_ptr<Weights> prepare_int8(const MatrixView& view, Isa isa, Executor* executor);

/// Multiplies by the view's bytes where they lie. Only a column field is copied.
std::unique_ptr<Weights> borrow_int8(const MatrixView& view, Isa isa);

}  // namespace cpu
}  // namespace llmcore
