#include "llmcore/compute/matrix.hpp"

#include "compute/device.hpp"

namespace llmcore {

std::size_t Matrix::rows() const {
  return !weights_ ? 0 : weights_->phases() ? weights_->phases().rows : weights_->rows();
}

std::size_t Matrix::columns() const {
  return !weights_ ? 0 : weights_->phases() ? weights_->phases().columns : weights_->columns();
}

std::size_t Matrix::owned_bytes() const { return weights_ ? weights_->owned_bytes() : 0; }

const Format& Matrix::format() const {
  static const Format& none = *new Format;  // Never destroyed, so that it serves static destructors too.
  return weights_ ? weights_->format() : none;
}

}  // namespace llmcore
