#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "importance_file.hpp"
#include "llmcore/scorer/sentence_model.hpp"

namespace llmcore::cli {

/// Loads copies of a model whose matrices are encoded in memory. So that the formats can be compared, each
/// gets the same matrices: those whose rows fit all of them.
class ModelEncoder {
 public:
  struct Encoded {
    SentenceModel model;
    /// Of the encoded matrices.
    double bits_per_weight = 0;
    /// Their part of the values of all matrices.
    double share = 0;
  };

  /// Borrows the formats, and the importances if there are any.
  ModelEncoder(const TensorFile& file, std::span<const Format> formats, const ImportanceFile* importances,
               std::shared_ptr<Executor> executor);

  Encoded load(const Format& format, SentenceModelOptions options);

  /// For the user, a line for each way in which matrices did not get what was asked for.
  std::vector<std::string> remarks() const;

 private:
  MatrixView encode_matrix(const StoredTensor& tensor, const MatrixView& stored, const Format& format);
  void choose_factors(const MatrixView& stored, std::size_t experts, const Format& format);

  TensorFile file_;
  std::span<const Format> formats_;
  const ImportanceFile* importances_;
  std::shared_ptr<Executor> executor_;
  Backend decoder_;
  /// Of the latest copy.
  std::vector<const StoredTensor*> misfits_;
  std::vector<const StoredTensor*> unweighted_;
  /// Of the latest matrix.
  std::vector<std::byte> bytes_;
  std::vector<float> factors_;
};

}  // namespace llmcore::cli
