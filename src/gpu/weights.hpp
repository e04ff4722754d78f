#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "compute/device.hpp"
#include "gpu/context.hpp"
#include "gpu/planar_form.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::gpu {

/// As many tiles as one binding holds.
struct RowChunk {
  Range rows{};
  Allocation codes{};
  Allocation scales{};
};

/// A matrix in device memory, in the planar form.
class GpuMatrix final : public compute::DeviceMatrix {
 public:
  GpuMatrix(std::shared_ptr<const compute::Device> device, Context& context, Executor* executor,
            const MatrixView& view, const ColumnMap& map);

  std::size_t owned_bytes() const override;

  const PlanarForm& form() const { return form_; }
  /// The columns with their padding, if the form `has_places`.
  std::size_t sorted_columns() const { return sorted_columns_; }
  shader::Phases phase_arguments() const;
  bool has_subnormal_scales() const { return has_subnormal_scales_; }
  bool has_odd_float8() const { return has_odd_float8_; }
  const std::vector<RowChunk>& row_chunks() const { return row_chunks_; }

 private:
  PlanarForm form_;
  std::size_t sorted_columns_;
  bool has_subnormal_scales_ = false;
  bool has_odd_float8_ = false;
  std::vector<RowChunk> row_chunks_;
};

}  // namespace llmcore::gpu
