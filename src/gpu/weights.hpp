#pragma once

// Matrices in device memory. One larger than a binding may be is cut into slabs of rows.

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "compute/device.hpp"
#include "gpu/context.hpp"
#include "gpu/planar_form.hpp"
#include "llmcore/base/executor.hpp"

namespace llmcore::gpu {

struct Slab {
  std::size_t begin = 0;  ///< Its first row, which starts a tile in the planar form.
  std::size_t end = 0;
  /// The planar codes, or the stored blocks.
  Allocation codes{};
  /// The planar scales, or the codebook of stored blocks.
  Allocation scales{};
};

struct PlanarWeights {
  PlanarForm form{};
  std::size_t row_units = 0;
  std::vector<Slab> slabs{};
};

/// Blocks of a `BlockLayout` as they were stored.
struct StoredWeights {
  std::vector<Slab> slabs{};
};

/// Adds the constants of shaders/stored.glsl, from 1 on.
void add_layout(Constants& constants, const BlockLayout& layout);

/// Stored blocks can be decoded as they are, but products need the planar form. So a matrix that starts out
/// stored is regrouped for its first product, and from then on holds only that.
class GpuMatrix final : public compute::DeviceMatrix {
 public:
  /// `keep_stored` has an effect only if the format is a block layout.
  GpuMatrix(std::shared_ptr<const compute::Device> device, Context& context, Executor* executor,
            const MatrixView& view, bool keep_stored);

  std::size_t owned_bytes() const override;

  /// Null if the matrix is planar. Work that reads the blocks has to hold on to them.
  std::shared_ptr<const StoredWeights> stored() const;
  const PlanarWeights& planar() const;

 private:
  Context& context_;
  Executor* executor_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const StoredWeights> stored_;
  mutable PlanarWeights planar_;
};

}  // namespace llmcore::gpu
