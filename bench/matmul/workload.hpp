#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "llmcore/backend/backend.hpp"
#include "support/contest.hpp"
#include "support/random_matrix.hpp"

namespace llmcore::bench {

/// A stored matrix and a batch of Gaussian input vectors.
struct Workload {
  std::shared_ptr<const test::StoredMatrix> stored;
  std::vector<float> input;

  Workload(std::shared_ptr<const test::StoredMatrix> matrix, std::size_t batch);

  /// Of some rows and vectors from all over `output`, against a float64 sum of the reference walker's values.
  double error_of(const std::vector<float>& output) const;
};

/// Enough copies of a matrix that no cache holds the next one.
struct Rotation {
  std::vector<Matrix> matrices;
  /// What matrices in place borrow.
  std::vector<test::StoredMatrix> borrowed;
};

std::shared_ptr<Rotation> prepare_copies(const Backend& backend, const test::StoredMatrix& stored);
std::shared_ptr<Rotation> copies_in_place(const Backend& backend, const test::StoredMatrix& stored);

/// The median time to allocate and fill one prepared copy.
double seconds_to_prepare(const Backend& backend, const test::StoredMatrix& stored);

/// llmcore at `fast`, with the rounding of the input included.
Contender llmcore_product(const Backend& backend, std::shared_ptr<const Rotation> rotation,
                          const Workload& work);

/// Null if ggml is not built.
std::optional<Contender> ggml_product(const Workload& work, int threads, bool repack);

/// Only reads as many bytes as the stored matrix has.
Contender read_peer(std::size_t bytes);

}  // namespace llmcore::bench
