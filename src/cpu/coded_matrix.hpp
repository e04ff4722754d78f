#pragma once

#include <cstddef>
#include <vector>

#include "cpu/planar_kernels.hpp"
#include "io/system/aligned_bytes.hpp"
#include "llmcore/base/executor.hpp"
#include "llmcore/quant/matrix_view.hpp"

namespace llmcore::cpu {

/// Builds and owns the memory that a CodedTiles describes.
class CodedMatrix {
 public:
  /// `extractor` is that of the view's format. `executor` may be null.
  CodedMatrix(const MatrixView& view, const PlanarExtractor& extractor, Isa isa, Executor* executor);
  CodedMatrix(const CodedMatrix&) = delete;
  CodedMatrix& operator=(const CodedMatrix&) = delete;

  const CodedTiles& tiles() const { return tiles_; }
  std::size_t bytes() const { return memory_.size(); }

  /// Whether the codes stand for evenly spaced values, as the integer kernels need.
  bool has_integer_codes() const { return has_integer_codes_; }

 private:
  void choose_codes(const PlanarFormat& format);

  CodedTiles tiles_;
  bool has_integer_codes_ = true;
  std::vector<float> codebook_;
  AlignedBytes memory_;
};

}  // namespace llmcore::cpu
