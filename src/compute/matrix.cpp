#include "llmcore/compute/matrix.hpp"

#include "compute/device.hpp"

namespace llmcore {

std::size_t Matrix::rows() const { return weights_->rows(); }
std::size_t Matrix::columns() const { return weights_->columns(); }
const Format& Matrix::format() const { return weights_->format(); }
std::size_t Matrix::owned_bytes() const { return weights_->owned_bytes(); }

}  // namespace llmcore
