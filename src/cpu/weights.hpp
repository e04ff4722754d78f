#pragma once

#include <cstddef>

#include "llmcore/compute/precision.hpp"

namespace llmcore::cpu {

/// Every buffer that the device hands to a matrix starts on such a boundary.
inline constexpr std::size_t scratch_alignment = 64;

/// How a matrix wants a product cut up. None of it may change the bits of a sum.
struct Tiling {
  /// A job's first row and row count are multiples of this, so a job may cover padding past the last row.
  std::size_t row_step = 1;
  /// The same for columns. The device pads input vectors with zeros up to these boundaries.
  std::size_t column_step = 1;
  /// The most rows in a job, a multiple of `row_step`. Jobs are also the units that threads share out.
  std::size_t job_rows = 64;
  /// The most vectors in a job. Each group of this many meets all the rows before the next group starts.
  std::size_t job_vectors = 64;
};

/// The space that a product over some number of columns needs.
struct Footprint {
  /// One rounded input vector: a multiple of `scratch_alignment`.
  std::size_t input_bytes = 0;
  /// Working memory of one job, such as a panel of unpacked weights.
  std::size_t scratch_bytes = 0;
};

/// sums[v * sums_stride + r] = the sum over c < columns of weight[first_row + r][first_column + c] * input
/// v[c].
struct ProductJob {
  Precision precision{};
  std::size_t first_row = 0;
  std::size_t rows = 0;
  std::size_t first_column = 0;
  std::size_t columns = 0;
  const std::byte* inputs = nullptr;  ///< From `round_input`, one every `input_stride` bytes.
  std::size_t input_stride = 0;
  std::size_t vectors = 0;  ///< At least one.
  float* sums = nullptr;    ///< Overwritten, with every scale applied.
  std::size_t sums_stride = 0;
  std::byte* scratch = nullptr;  ///< The job's own, with arbitrary contents.
};

/// Weights as the CPU device sees them. The device checks ranges, pads and folds the inputs, shares the work
/// between threads and applies the epilogue; a matrix only does arithmetic. Every method may be called from
/// many threads at once. None allocates or throws, except that a thread's first use of stored blocks too
/// large for the stack allocates the buffer of `Decoder`.
class Weights {
 public:
  virtual ~Weights() = default;

  /// The memory that this object owns, without any that it borrows.
  virtual std::size_t owned_bytes() const = 0;

  /// Writes the exact values of one row, as many as the matrix has columns.
  virtual void decode_row(std::size_t row, float* values) const = 0;

  /// A factor per column that sums leave out, so that inputs must carry it; null if the format has none.
  virtual const float* column_field() const { return nullptr; }

  /// `vectors` is the size of the whole batch.
  virtual Tiling tiling(Precision precision, std::size_t vectors) const = 0;

  /// `columns` is a multiple of the column step, here and below.
  virtual Footprint footprint(Precision precision, std::size_t columns) const = 0;

  /// Converts one vector to the form that `multiply` reads. `values` has any alignment. A NaN or an infinity
  /// among them must make every sum of the vector NaN or infinite.
  virtual void round_input(Precision precision, const float* values, std::size_t columns,
                           std::byte* input) const = 0;

  /// A sum has the same bits whichever other rows and vectors are in its job.
  virtual void multiply(const ProductJob& job) const = 0;
};

}  // namespace llmcore::cpu
