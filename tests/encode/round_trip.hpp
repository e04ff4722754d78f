#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "llmcore/quant/encode.hpp"
#include "llmcore/quant/layouts.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::test {

inline Result<StoredMatrix> encoded(const Format& format, std::size_t columns, std::span<const float> values,
                                    const EncodeOptions& options = {}) {
  const std::size_t rows = values.size() / columns;
  StoredMatrix matrix{format, rows, columns,
                      std::vector(*format.matrix_bytes(rows, columns), std::byte{0xFF})};
  if (Result<void> done = encode(format, rows, columns, values, matrix.bytes, options); !done)
    return done.error();
  return matrix;
}

/// The relative RMS error after encoding and decoding. Each column counts as `weights` says, if there are
/// any.
inline double error_of(const Format& format, std::size_t columns, std::span<const float> values,
                       const EncodeOptions& options = {}, std::span<const float> weights = {}) {
  const StoredMatrix matrix = take(encoded(format, columns, values, options));
  const std::vector<float> decoded =
      reference_values({format, matrix.rows, columns, matrix.bytes, options.factors});
  double lost = 0;
  double all = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double weight = weights.empty() ? 1 : weights[i % weights.size()];
    lost += weight * std::pow(double{values[i]} - decoded[i], 2);
    all += weight * std::pow(double{values[i]}, 2);
  }
  return lost == 0 ? 0 : std::sqrt(lost / all);
}

/// Those with scales.
inline std::vector<Format> encodable_formats() {
  std::vector<Format> formats;
  for (const NamedFormat& named : named_formats()) {
    if (named.format.layout() || named.format.row_scaled()) formats.push_back(named.format);
  }
  return formats;
}

/// Spread over a few powers of ten, as real ones are.
inline std::vector<float> random_importances(std::size_t count, std::uint64_t seed) {
  std::vector<float> importances = gaussian_values(count, seed, 2);
  for (float& importance : importances) importance = std::exp(importance);
  return importances;
}

}  // namespace llmcore::test
