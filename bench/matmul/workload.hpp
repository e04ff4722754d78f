#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "ggml/adapter.hpp"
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

/// With the rounding of the input included.
Contender llmcore_product(const Backend& backend, std::shared_ptr<const Rotation> rotation,
                          const Workload& work, Precision precision = Precision::fast);

/// A peer's copies of a matrix, in one of its forms.
struct PeerRotation {
  std::string peer;
  std::string form;
  std::shared_ptr<GgmlProduct> product;

  /// Ends any earlier contender of these copies.
  Contender contender(const Workload& work) const;
};

/// Of those of ggml and ik_llama.cpp that are built and have the form.
std::vector<PeerRotation> peer_copies(const test::StoredMatrix& stored, int threads, bool repack);

/// Only reads as many bytes as the stored matrix has.
Contender read_peer(std::size_t bytes);

}  // namespace llmcore::bench
