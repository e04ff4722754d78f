#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "compute/operations.hpp"
#include "gpu/encoder.hpp"
#include "gpu/weights.hpp"

namespace llmcore::gpu {

/// The column scales of `matrix`, or none.
Vectors column_scales(const Matrix& matrix);

/// The folded copies of an output, with those that are set first.
struct Copies {
  struct Copy {
    Vectors output{};
    Vectors scales{};
  };

  Copies() = default;
  /// For an output whose first value is this column of the readers.
  Copies(std::span<const FoldedCopy, 4> copies, std::size_t first_column);

  /// The greatest of their outputs.
  std::size_t stride() const;
  void add_to(Constants& constants) const;

  std::array<Copy, 4> each{};
  std::size_t count = 0;
};

void encode(Encoder& encoder, const compute::Multiply& operation);

/// The bare product of all of `matrix` with `count` vectors.
void encode_product(Encoder& encoder, const Matrix& matrix, const Vectors& input, const Vectors& output,
                    std::size_t count, Precision precision);

}  // namespace llmcore::gpu
